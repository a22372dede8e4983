package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
)

// chain is a handler's cursor on one sequence of outcomes. It is not safe for concurrent use.
type chain struct {
	writer *recordWriter
	id     events.Chain
	// baseData has the fields that every outcome of the chain repeats.
	baseData events.Data
	head     record.Head
	// headLoaded is true if head is assumed current. Compare-and-set detects a stale head.
	headLoaded bool
}

func (c *chain) hasEnded() bool { return c.head.State() == events.StateEnded }

func (c *chain) loadHead(ctx context.Context) (err error) {
	if !c.headLoaded {
		c.head, err = c.writer.record.GetHead(ctx, c.id)
		c.headLoaded = err == nil
	}
	return err
}

var conflictBackoff = wait.Backoff{Initial: 2 * time.Millisecond, Max: 200 * time.Millisecond}

// appendOutcome appends the outcome that next returns for the current head, or nothing if that is nil. After a
// compare-and-set conflict it calls next again with the new head.
func (c *chain) appendOutcome(ctx context.Context, next func(head *record.Head) (*events.Outcome, error)) error {
	tryAppend := func() error {
		if err := c.loadHead(ctx); err != nil {
			return err
		}
		outcome, err := next(&c.head)
		if outcome == nil || err != nil {
			return err
		}
		c.head, err = c.writer.record.Append(ctx, c.id, &c.head, *outcome)
		c.headLoaded = err == nil
		if err == nil {
			c.writer.reportOutcome(&c.head.Outcome)
		}
		return err
	}
	return conflictBackoff.Retry(ctx, func() error {
		err := tryAppend()
		if errors.Is(err, record.ErrTooLarge) {
			err = fmt.Errorf("%w: %w", queue.ErrUnprocessable, err)
		}
		if err != nil && !errors.Is(err, record.ErrConflict) {
			return backoff.Permanent(err)
		}
		return err
	})
}

// skipIfReached returns o, or nil if head has already reached the state of o.
func skipIfReached(head *record.Head, o *events.Outcome) *events.Outcome {
	if head.State() >= o.State() {
		return nil
	}
	return o
}

// advanceState appends an outcome unless the chain has reached its state. It fails if the chain has lost outcomes since
// it was read, so that the retry records them again.
func (c *chain) advanceState(ctx context.Context, t events.Type, data events.Data) error {
	reached := c.head.State()
	return c.appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		if head.State() < reached {
			return nil, fmt.Errorf("chain %s regressed from state %s to %s: the record was recreated",
				c.id.ID, reached, head.State())
		}
		return skipIfReached(head, new(events.New(t, data))), nil
	})
}
