package replication

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
)

// copyFromPeer returns nil once this replica has every sequence number that peer had at the time of the call.
func (r *Replicator) copyFromPeer(ctx context.Context, peer Peer, state *peerState) (err error) {
	if state.source == nil {
		state.source, err = r.installation.ConnectPeer(ctx, peer)
	} else {
		err = state.source.Refresh(ctx)
	}
	if err == nil {
		err = r.copyRows(ctx, state)
	}
	if err != nil {
		state.closeConnection()
	}
	return err
}

func (r *Replicator) copyRows(ctx context.Context, state *peerState) error {
	r.copyMutex.Lock()
	defer r.copyMutex.Unlock()
	remote := state.source.Info
	local, err := r.store.GetInfo(ctx)
	if err != nil {
		return err
	} else if remote.Cluster != local.Cluster {
		return fmt.Errorf("peer's record has cluster ID %s, expected %s", remote.Cluster, local.Cluster)
	}
	batch := &copyBatch{store: r.store, source: remote.ID}
	pager, isNumbered := state.source.Reader.(sqlite.Pager)
	if !isNumbered {
		tail := record.Tail{Cursor: state.cursor, Output: batch, SlowOutput: true, Warn: func(error) {}}
		view := &record.Record{Sources: []*record.Source{state.source}}
		err = tail.ReadToEnd(ctx, view)
		if err != nil {
			state.cursor = record.NewCursor() // the cursor may be past outcomes that were not stored
		}
		return err
	}
	r.mu.Lock()
	r.marks.MergeMarks(remote.Origins)
	r.mu.Unlock()

	var rejected error
	// Copy older origins first, so that the feed is approximately in time order.
	for _, name := range slices.SortedFunc(maps.Keys(remote.Origins), func(a, b string) int {
		return cmp.Or(remote.Origins[a].Started.Compare(remote.Origins[b].Started), cmp.Compare(a, b))
	}) {
		origin := remote.Origins[name]
		missing := origin.Accounted.Subtract(local.Origins[name].Accounted)
		if len(missing) == 0 {
			continue
		}
		for _, sequences := range missing {
			err = cmp.Or(err, sqlite.ScanPages(ctx, pager, sqlite.KeyQuery{Origin: name, Sequences: sequences},
				func(row *record.Row) error {
					outcome, err := events.ParseOutcome(row.Body)
					if err != nil {
						// The row's sequence number stays missing, and the other rows are still copied.
						rejected = fmt.Errorf("outcome %s: %w", row.ID, err)
						return nil
					}
					return batch.Write(&record.Entry{Outcome: outcome, Raw: row.Body, Provenance: row.Provenance})
				}))
		}
		// The peer returns no row for an expired sequence number.
		expired := missing.Subtract(record.Ranges{{First: origin.ExpiredThrough + 1, Last: 1 << 62}})
		if err = cmp.Or(err, batch.Flush()); err == nil && rejected == nil && len(expired) > 0 {
			err = r.store.MergeOrigins(
				record.Origins{name: {ExpiredThrough: origin.ExpiredThrough, Accounted: expired}})
		}
		if err == nil {
			// The copied rows may also have sequence numbers of other origins.
			local, err = r.store.GetInfo(ctx)
		}
		if err != nil {
			return err
		}
	}
	return rejected
}

// maxBatchBytes bounds how long an append waits for a copy. The pages of one batch fit in the writer's cache.
const maxBatchBytes = 512 << 10

// copyBatch is a record.Writer that stores each batch of entries while the next is being fetched and parsed.
type copyBatch struct {
	store   *sqlite.Store
	source  string
	entries []*record.Entry
	bytes   int
	storing errgroup.Group // has at most one goroutine, and retains the first error
}

func (b *copyBatch) Write(e *record.Entry) error {
	b.entries = append(b.entries, e)
	if b.bytes += len(e.Raw); b.bytes < maxBatchBytes {
		return nil
	}
	return b.startCommit()
}

// startCommit waits for the previous commit, and then starts to store the collected entries.
func (b *copyBatch) startCommit() error {
	if err := b.storing.Wait(); err != nil || len(b.entries) == 0 {
		return err
	}
	entries := b.entries
	b.entries = nil
	b.bytes = 0
	b.storing.Go(func() error { return b.store.Replicate(b.source, entries) })
	return nil
}

func (b *copyBatch) Flush() error { return cmp.Or(b.startCommit(), b.storing.Wait()) }
