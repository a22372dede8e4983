package replication

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
)

const (
	markInterval = 500 * time.Millisecond
	// markRefreshInterval is how often an idle replica reads the high-water marks, and restores those that
	// etcd has lost.
	markRefreshInterval = 5 * time.Second
	// maxPublishedMarks bounds the object in the API server. Replicas exchange the marks of older origins directly.
	maxPublishedMarks = 1000
)

func (r *Replicator) runMarks(ctx context.Context) {
	var syncedAt time.Time
	var syncedPosition uint64
	for ; ctx.Err() == nil; wait.Sleep(ctx, markInterval) {
		position := r.store.LastPosition()
		if position != syncedPosition || time.Since(syncedAt) > markRefreshInterval {
			syncedAt = time.Now()
			syncedPosition = position
			_ = r.SyncMarks(ctx) // logged, reported by Status, and retried at the next refresh
		}
	}
}

// SyncMarks merges this replica's high-water marks with those stored in the API server, in both directions.
func (r *Replicator) SyncMarks(ctx context.Context) error {
	if r.installation == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	info, err := r.store.GetInfo(ctx)
	if err == nil {
		err = r.installation.UpdateMarks(ctx, func(stored record.Origins) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.marks.MergeMarks(info.Origins)
			r.marks.MergeMarks(stored)
			desired := selectPublishedMarks(r.marks)
			isSame := func(a, b record.Origin) bool { return a.Mark == b.Mark && a.ExpiredThrough == b.ExpiredThrough }
			changed := !maps.EqualFunc(stored, desired, isSame)
			clear(stored)
			maps.Copy(stored, desired)
			return changed
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.markErr == nil && context.Cause(ctx) != context.Canceled { //nolint:errorlint // Not wrapped.
		r.log.Warn().Err(err).Msg("high-water marks are not stored in the API server")
	}
	r.markErr = err
	return err
}

// selectPublishedMarks returns the marks of the newest origins that have not fully expired.
func selectPublishedMarks(marks record.Origins) record.Origins {
	published := maps.Clone(marks)
	maps.DeleteFunc(published, func(_ string, o record.Origin) bool { return o.ExpiredThrough >= o.Mark })
	newestFirst := slices.SortedFunc(maps.Keys(published), func(a, b string) int {
		return published[b].MarkTime.Compare(published[a].MarkTime)
	})
	for _, name := range newestFirst[min(len(newestFirst), maxPublishedMarks):] {
		delete(published, name)
	}
	return published
}
