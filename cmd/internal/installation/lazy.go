package installation

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/evidence/history"
)

// openTimeout is short, because the node under diagnosis may be the reason why the record is unreachable.
const openTimeout = 5 * time.Second

// LazyRecord is a record that a command opens only if it needs it, and at most once.
type LazyRecord struct {
	open   func()
	stop   context.CancelFunc
	opened chan struct{}
	record *record.Record
	err    error

	// deadline returns the time at which evaluations stop waiting for the record to open.
	deadline func() time.Time
	warn     func(error)
	warned   sync.Once
}

// NewLazyRecord opens a record on first use. warn is called once if an evaluation cannot read it.
func NewLazyRecord(ctx context.Context, open func(context.Context) (*record.Record, error),
	warn func(error)) *LazyRecord {
	ctx, stop := context.WithCancel(ctx)
	l := &LazyRecord{stop: stop, opened: make(chan struct{}), warn: warn}
	l.deadline = sync.OnceValue(func() time.Time { return time.Now().Add(openTimeout) })
	l.open = sync.OnceFunc(func() {
		go func() {
			defer close(l.opened)
			l.err = ctx.Err()
			if l.err == nil {
				l.record, l.err = open(ctx)
			}
		}()
	})
	return l
}

// Open returns the record, which the caller must not close.
func (l *LazyRecord) Open(ctx context.Context) (*record.Record, error) {
	l.open()
	select {
	case <-l.opened:
	case <-ctx.Done():
	}
	select {
	case <-l.opened:
		return l.record, l.err
	default:
		return nil, fmt.Errorf("open the record: %w", context.Cause(ctx))
	}
}

// Close releases the record. It cancels and waits for an Open in progress.
func (l *LazyRecord) Close() {
	l.stop()
	l.open()
	if <-l.opened; l.record != nil {
		l.record.Close()
	}
}

// Issued implements history.Record.
func (l *LazyRecord) Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		opening, cancel := context.WithDeadline(ctx, l.deadline())
		defer cancel()
		r, err := l.Open(opening)
		if err == nil && len(r.Sources) > 0 {
			for issued, failure := range r.Issued(ctx, node) {
				if err = failure; err != nil || !yield(issued, nil) {
					break
				}
			}
		}
		if err != nil {
			l.warned.Do(func() {
				l.warn(fmt.Errorf("record is unreadable; using the certificate that each kubelet serves "+
					"as its last certificate: %w", err))
			})
			yield(nil, errors.Join(history.ErrRecordUnreadable, err))
		}
	}
}
