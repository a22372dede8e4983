package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/evidence/block"
)

var blockBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 10 * time.Second}

// blockRecorder appends an outcome for each block and unblock that is stored in the API server, including those made
// while no worker was running. Each outcome has its own chain, named after the block's ID, so workers deduplicate.
type blockRecorder struct {
	source *block.Source
	writer *recordWriter
	log    zerolog.Logger
	// recorded has the entries as of the last successful recordChanges.
	recorded block.Entries
}

// Run records changes until ctx ends.
func (r *blockRecorder) Run(ctx context.Context) {
	if _, err := r.source.ListEntries(); errors.Is(err, block.ErrUnavailable) {
		r.log.Warn().Err(err).Msg("CSRs for blocked nodes are not held")
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.source.Changed():
		}
		_ = blockBackoff.Retry(ctx, func() error { // fails only if ctx ends
			err := r.recordChanges(ctx)
			if err != nil && ctx.Err() == nil {
				r.log.Warn().Err(err).Msg("failed to record node blocks; retrying")
			}
			return err
		})
	}
}

func (r *blockRecorder) recordChanges(ctx context.Context) error {
	entries, err := r.source.ListEntries()
	if err != nil {
		return err
	}
	for _, entry := range slices.Concat(listDroppedBlocks(r.recorded, entries), entries) {
		if slices.ContainsFunc(r.recorded, func(recorded block.Entry) bool {
			return recorded.ID == entry.ID && recorded.IsActive() == entry.IsActive()
		}) {
			continue
		}
		err := r.recordAction(ctx, events.Blocked, entry, &entry.Blocked)
		if err == nil && !entry.IsActive() {
			err = r.recordAction(ctx, events.Unblocked, entry, entry.Unblocked)
		}
		if err != nil {
			return err
		}
	}
	r.recorded = entries
	return nil
}

// listDroppedBlocks returns the active blocks in before that have no entry in after, marked as unblocked by no user.
func listDroppedBlocks(before, after block.Entries) (dropped block.Entries) {
	for _, entry := range before.ListActiveBlocks() {
		if !slices.ContainsFunc(after, func(other block.Entry) bool { return other.ID == entry.ID }) {
			entry.Unblocked = &events.BlockAction{
				Why: "ValidatingAdmissionPolicy " + block.PolicyName +
					" was deleted, edited or restored from a backup",
				Time: time.Now().UTC(),
			}
			dropped = append(dropped, entry)
		}
	}
	return dropped
}

func (r *blockRecorder) recordAction(
	ctx context.Context, t events.Type, entry block.Entry, action *events.BlockAction,
) error {
	outcome := events.New(t, events.Data{Node: entry.Node, Action: action})
	id := events.Chain{Holder: outcome.Data.Holder, ID: t.ShortName() + "-" + entry.ID}
	return r.writer.openChain(id).appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		return skipIfReached(head, &outcome), nil
	})
}
