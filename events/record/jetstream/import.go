package jetstream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
)

// Import implements record.Store. Each entry is added to its own chain by compare-and-set, so that neither a worker nor
// another import can store it again.
func (s *Store) Import(ctx context.Context, source string, entries []*record.Entry) (record.ImportCounts, error) {
	var counts record.ImportCounts
	info, err := s.getStreamInfo(ctx)
	if err != nil {
		return counts, err
	}
	var cutoff time.Time
	if info.Config.MaxAge > 0 {
		cutoff = time.Now().Add(-info.Config.MaxAge)
	}
	byChain := map[events.Chain][]*record.Entry{}
	size := int64(info.State.Bytes)
	for _, e := range entries {
		if counts.AdmitEntry(e, cutoff, time.Now()) {
			chain := record.GetChain(&e.Outcome)
			byChain[chain] = append(byChain[chain], e)
			size += int64(len(e.Raw))
		}
	}
	if err := record.CheckImportSize(size, info.Config.MaxBytes); err != nil {
		return counts, err
	}
	if err := s.Client.EnsureMetadata(ctx, info, copiesKey, "true"); err != nil {
		return counts, err
	}
	var addedCount atomic.Int64
	var group errgroup.Group
	group.SetLimit(maxBatchSize)
	for chain, pending := range byChain {
		group.Go(func() error { return s.importChain(ctx, source, chain, pending, &addedCount) })
	}
	err = group.Wait()
	counts.Added = int(addedCount.Load())
	if err == nil {
		counts.Duplicates = len(entries) - counts.Added - counts.DryRuns - counts.Expired
	}
	return counts, err
}

// importChain assumes an empty chain, and reads it only after a conflict.
func (s *Store) importChain(
	ctx context.Context, source string, chain events.Chain, pending []*record.Entry, addedCount *atomic.Int64,
) error {
	filter := s.Client.Names.Chain(chain)
	for version := uint64(0); len(pending) > 0; {
		m := s.newMessage(chain, &pending[0].Outcome, pending[0].Raw, version)
		m.Header.Set(record.CopiedHeader, source)
		stored := slices.Clone(pending[:1])
		sequence, err := s.writeMessage(ctx, m)
		if err == nil {
			version = sequence
			addedCount.Add(1)
		} else if errors.Is(err, record.ErrConflict) {
			var last *natsclient.Message
			if last, err = s.getMessage(ctx, natsclient.GetRequest{Last: filter}); last != nil {
				version = last.Sequence
			}
			if err == nil {
				stored, err = s.listOutcomes(ctx, filter, 0, version)
			}
		}
		if err != nil {
			return err
		}
		pending = slices.DeleteFunc(pending, func(e *record.Entry) bool {
			return slices.ContainsFunc(stored, func(other *record.Entry) bool { return other.ID == e.ID })
		})
	}
	return nil
}
