package queue

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/test/sample"
)

func openQueue(t *testing.T, provider nats.InProcessConnProvider) *Queue {
	t.Helper()
	conn := sample.Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(provider)))
	t.Cleanup(conn.Close)
	config := Config{Partition: events.ServicePartition, GetRecordCreated: func() time.Time { return time.Time{} }}
	client := natsclient.NewClient(conn, events.Names{})
	client.Cluster = "a"
	return sample.Must(Open(t.Context(), client, config))
}

func publishPendingCSR(t *testing.T, q *Queue, name string) {
	t.Helper()
	sample.Must(q.Publish(t.Context(),
		&events.Observation{Change: events.CSRPending, CSR: events.Ref{Name: name, UID: name}}))
}

func TestConsumeMapsResultsToDispositions(t *testing.T) {
	q := openQueue(t, sample.StartNATS(t))
	ctx, stop := context.WithCancel(t.Context())
	for _, name := range []string{"fails-once", "waits-once", "unprocessable", "in-flight-at-stop"} {
		publishPendingCSR(t, q, name)
	}
	var mu sync.Mutex
	counts := map[Disposition]int{}
	q.Consume(ctx, Consumer{
		Queue: events.DecideQueue, Concurrency: 4, Ready: func() error { return nil },
		Handle: func(handlerCtx context.Context, d *Delivery) (Result, error) {
			switch {
			case d.CSR.Name == "unprocessable":
				return Result{}, ErrUnprocessable
			case d.CSR.Name == "in-flight-at-stop":
				<-ctx.Done()
				return Result{}, handlerCtx.Err()
			case d.Attempt > 1:
				return Result{}, nil
			case d.CSR.Name == "fails-once":
				return Result{}, errors.New("temporary failure")
			}
			return Result{RequeueAfter: time.Millisecond}, nil
		},
		Handled: func(disposition Disposition) {
			mu.Lock()
			defer mu.Unlock()
			if counts[disposition]++; counts[Finished] == 2 && counts[DeadLettered] == 1 {
				stop()
			}
		},
	})
	const expected = "map[finished:3 retried:1 set_aside:1 waiting:1]"
	if actual := fmt.Sprint(counts); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestAckFromBeforeReconnectIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The second server simulates a restart that has lost the unsynced messages.
		first := sample.StartNATS(t)
		second := sample.StartNATS(t)
		var current atomic.Pointer[server.Server]
		current.Store(first)
		q := openQueue(t, natsclient.DialerFunc(func() (net.Conn, error) { return current.Load().InProcessConn() }))
		publishPendingCSR(t, q, "lost")

		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		newDelivered := make(chan struct{})
		var attemptCount atomic.Int32
		var consuming sync.WaitGroup
		consuming.Go(func() {
			q.Consume(ctx, Consumer{
				Queue: events.DecideQueue, Concurrency: 2, Ready: q.Err, Handled: func(Disposition) {},
				Handle: func(_ context.Context, d *Delivery) (Result, error) {
					if d.CSR.Name == "lost" {
						<-newDelivered
						time.Sleep(time.Second)
					} else if attemptCount.Add(1) == 1 {
						close(newDelivered)
						return Result{RequeueAfter: 5 * time.Second}, nil
					}
					return Result{}, nil
				},
			})
		})
		time.Sleep(time.Second)
		publishPendingCSR(t, openQueue(t, second), "reuses-the-sequence")
		current.Store(second)
		first.Shutdown()
		consuming.Wait()
		if count := attemptCount.Load(); count != 2 {
			t.Errorf("the new message was delivered %d times, expected 2", count)
		}
	})
}
