package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/wait"
)

// ErrUnprocessable marks a message that fails on every retry, and so becomes a dead letter.
var ErrUnprocessable = errors.New("unprocessable message")

// Disposition is the result of handling a message. It is a label of countersign_messages_total.
type Disposition string

// The dispositions.
const (
	Finished     Disposition = "finished"
	Waiting      Disposition = "waiting"
	Retried      Disposition = "retried"
	DeadLettered Disposition = "set_aside"
)

const handlerTimeout = 20 * time.Second

var (
	retryBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second}
	// An outage fails every message with the same error. The metrics count all of them.
	errorSampler = &zerolog.BurstSampler{Burst: 5, Period: 5 * time.Second}
)

// handleMessage runs the handler, and is the only function that acks or naks a message.
func (q *Queue) handleMessage(ctx context.Context, c *Consumer, m jetstream.Msg, generation streamGeneration) {
	meta, err := m.Metadata()
	if err != nil {
		return // published directly to the inbox, not delivered by the stream
	}
	// An ack identifies a message by sequence number. In a later generation, that may be another message.
	isCurrent := func() bool { return q.getStreamGeneration() == generation }
	ctx, cancel := context.WithTimeout(ctx, handlerTimeout)
	defer cancel()
	stopExtending := extendAckWait(m, isCurrent)
	result, err := callHandler(ctx, c.Handle, m, meta)
	disposition := Finished
	if errors.Is(err, ErrUnprocessable) {
		disposition = DeadLettered
		result = Result{}
		err = q.publishDeadLetter(ctx, m, meta, err)
	}
	stopExtending()

	delay := roundDelay(result.RequeueAfter)
	if err != nil {
		log := q.config.Log.Sample(errorSampler)
		log.Error().Err(err).Str("subject", m.Subject()).Uint64("attempt", meta.NumDelivered).
			Msg("handler failed; retrying")
		disposition = Retried
		delay = retryBackoff.Delay(int(meta.NumDelivered))
	} else if delay > 0 {
		disposition = Waiting
	}
	// A lost or omitted ack or nak only causes a redelivery.
	switch {
	case !isCurrent():
	case delay > 0:
		_ = m.NakWithDelay(delay)
	default:
		_ = m.Ack()
	}
	c.Handled(disposition)
}

func callHandler(ctx context.Context, handle Handler, m jetstream.Msg, meta *jetstream.MsgMetadata) (Result, error) {
	observation, err := events.ParseObservation(m.Data())
	if err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrUnprocessable, err)
	}
	return handle(ctx, &Delivery{Observation: observation, Attempt: int(meta.NumDelivered), Published: meta.Timestamp})
}

// extendAckWait prevents the redelivery of m until stop is called.
func extendAckWait(m jetstream.Msg, isCurrent func() bool) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer // nil once stopped
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(ackWait/3, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil && isCurrent() {
			_ = m.InProgress()
			timer.Reset(ackWait / 3)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// roundDelay makes a long delay end on a whole second. The server scans all pending messages whenever one is due, so
// thousands of distinct deadlines would keep it scanning.
func roundDelay(delay time.Duration) time.Duration {
	if delay < 3*time.Second {
		return delay
	}
	return time.Until(time.Now().Add(delay).Round(time.Second))
}

// DeadLetter is a message that could not be processed.
type DeadLetter struct {
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	Error   string    `json:"error"`
	Body    []byte    `json:"body"` // the first 64 KiB
}

func (q *Queue) publishDeadLetter(ctx context.Context, m jetstream.Msg, meta *jetstream.MsgMetadata,
	cause error) error {
	const codeStoreFailed jetstream.ErrorCode = 10077
	body, err := json.Marshal(DeadLetter{
		Time: meta.Timestamp.UTC(), Subject: m.Subject(), Error: events.Truncate(cause.Error(), 1024),
		Body: m.Data()[:min(len(m.Data()), 64<<10)],
	})
	if err != nil {
		return err
	}
	subject := q.client.Names.Unhandled(fmt.Sprint(meta.Sequence.Stream, "-", meta.Timestamp.UnixNano()))
	_, err = q.client.Publish(ctx, subject, body, jetstream.WithExpectLastSequencePerSubject(0))
	streamFull := natsclient.HasErrorCode(err, codeStoreFailed)
	if err != nil && !streamFull && !natsclient.HasErrorCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
		return fmt.Errorf("publish dead letter: %w", err)
	}
	q.config.Log.Error().Err(cause).Str("subject", m.Subject()).Uint64("sequence", meta.Sequence.Stream).
		Bool("stored", !streamFull).Msg("dead letter")
	return nil
}
