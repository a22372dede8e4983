package record

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
)

// VisitQueues calls visit with the queue of each source. Unless offline is true, it skips stopped services.
func (r *Record) VisitQueues(ctx context.Context, offline bool, visit func(*queue.Reader) error) error {
	for _, s := range r.Sources {
		if s.OpenQueue == nil {
			continue
		}
		reader, err := s.OpenQueue(ctx, offline)
		if reader != nil {
			err = visit(reader)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ReadKubeletChecks calls visit for each handshake that a running service has made since the given time.
func (r *Record) ReadKubeletChecks(ctx context.Context, since time.Time, visit func(*events.KubeletCheck)) error {
	return r.VisitQueues(ctx, false, func(q *queue.Reader) error { return q.ReadKubeletChecks(ctx, since, visit) })
}

// Backlog is the state of the queues, summed over all sources.
type Backlog struct {
	// Messages have not reached a worker yet.
	Messages uint64 `json:"messages"`
	// Workers counts pending fetch requests, and so excludes workers that are saturated.
	Workers int `json:"workers"`
}

// GetBacklog returns the state of the decide and verify queues.
func (r *Record) GetBacklog(ctx context.Context) (total Backlog, err error) {
	err = r.VisitQueues(ctx, false, func(reader *queue.Reader) error {
		for _, name := range []events.Queue{events.DecideQueue, events.VerifyQueue} {
			backlog, err := reader.GetBacklog(ctx, string(name))
			if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
				return err
			}
			total.Messages += uint64(backlog.Undelivered)
			if name == events.DecideQueue {
				total.Workers += backlog.Workers
			}
		}
		return nil
	})
	return total, err
}
