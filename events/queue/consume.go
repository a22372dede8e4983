package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/wait"
)

// Delivery is an observation that is delivered to a worker.
type Delivery struct {
	events.Observation
	Attempt   int // starts at 1
	Published time.Time
}

// Result is a handler's instruction for its message. The zero Result acknowledges the message.
type Result struct {
	// RequeueAfter, if set, redelivers the message after this delay.
	RequeueAfter time.Duration
}

// Handler processes one delivery. An error redelivers the message with backoff, unless it is ErrUnprocessable.
type Handler func(context.Context, *Delivery) (Result, error)

// Consumer processes one queue's messages, which it shares with the other consumers of its Group.
type Consumer struct {
	Queue events.Queue
	// Group is empty for workers that change the cluster. Each other group receives every message.
	Group string
	// Concurrency is the maximum number of handlers that run at once.
	Concurrency int
	Handle      Handler
	// Ready pauses fetching while it returns an error, which leaves the messages to other workers.
	Ready func() error
	// Handled is called with each message's disposition.
	Handled func(Disposition)
}

const (
	// ackWait is the redelivery delay for a killed worker's messages. A running worker extends it.
	ackWait      = 3 * time.Second
	fetchTimeout = time.Second
	maxFetchSize = 64
)

// Consume handles messages until ctx ends, and then waits for the handlers in flight.
func (q *Queue) Consume(ctx context.Context, c Consumer) {
	var (
		running      sync.WaitGroup
		consumer     jetstream.Consumer
		failureCount int
		// Only messages that can start immediately are fetched, so that none waits while another worker is idle.
		slots     = semaphore.NewWeighted(int64(c.Concurrency))
		fetchSize = max(1, min(maxFetchSize, c.Concurrency/4))
	)
	defer running.Wait()
	for slots.Acquire(ctx, int64(fetchSize)) == nil {
		if c.Ready() != nil {
			slots.Release(int64(fetchSize))
			wait.Sleep(ctx, 50*time.Millisecond)
			continue
		}
		var err error
		if consumer == nil {
			consumer, err = q.ensureConsumer(ctx, &c)
		}
		fetchedCount := 0
		if err == nil {
			generation := q.getStreamGeneration()
			err = fetchMessages(ctx, consumer, fetchSize, func(m jetstream.Msg) {
				fetchedCount++
				running.Go(func() {
					defer slots.Release(1)
					q.handleMessage(context.WithoutCancel(ctx), &c, m, generation)
				})
			})
		}
		slots.Release(int64(fetchSize - fetchedCount))
		if fetchedCount == 0 {
			consumer = nil // a deleted consumer or stream may cause an empty fetch and no error
		}
		if err == nil || ctx.Err() != nil {
			failureCount = 0
			continue
		}
		if failureCount++; failureCount == 3 {
			q.config.Log.Error().Err(err).Str("queue", string(c.Queue)).Msg("fetch failed; retrying")
		}
		wait.Sleep(ctx, wait.Backoff{Initial: 50 * time.Millisecond, Max: time.Second}.Delay(failureCount))
	}
}

// fetchMessages returns when ctx ends. A message in transit at that time is redelivered after ackWait.
func fetchMessages(ctx context.Context, consumer jetstream.Consumer, size int, start func(jetstream.Msg)) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	batch, err := consumer.Fetch(size, jetstream.FetchContext(ctx))
	if err != nil {
		return err
	}
	for m := range batch.Messages() {
		start(m)
	}
	return batch.Error()
}

func (q *Queue) getConsumerName(c *Consumer) string {
	name := string(c.Queue)
	if q.config.Partition != events.ServicePartition {
		name += "-" + string(q.config.Partition)
	}
	if c.Group != "" {
		name += "-" + c.Group
	}
	return name
}

func (q *Queue) ensureConsumer(ctx context.Context, c *Consumer) (jetstream.Consumer, error) {
	name := q.getConsumerName(c)
	names := q.client.Names
	consumer, err := q.client.Consumer(ctx, names.ObservedStream(), name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		config := jetstream.ConsumerConfig{
			Durable: name, FilterSubject: names.Observed(string(q.config.Partition), string(c.Queue), ">"),
			// A delayed message counts as pending, and a delivery limit would drop messages silently.
			AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: -1, MaxDeliver: -1,
		}
		if name != string(c.Queue) {
			config.InactiveThreshold = time.Minute
		}
		consumer, err = q.client.CreateConsumer(ctx, names.ObservedStream(), config)
	}
	if err != nil {
		return nil, fmt.Errorf("get or create consumer %s: %w", name, err)
	}
	return consumer, nil
}

// Backlog is the state of one queue.
type Backlog struct {
	// Undelivered messages have not reached a worker. Unacknowledged ones are in flight or delayed.
	Undelivered, Unacknowledged int
	// Workers is the number of pending fetch requests.
	Workers int
}

// GetBacklog returns the state of c's queue.
func (q *Queue) GetBacklog(ctx context.Context, c *Consumer) (Backlog, error) {
	return Reader{q.client}.GetBacklog(ctx, q.getConsumerName(c))
}

// NewPartition returns a unique partition for one command.
func NewPartition() events.Partition {
	return events.Partition("command-" + events.ComputeDigest(rand.Text()))
}
