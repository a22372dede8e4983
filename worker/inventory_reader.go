package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/certificates"
)

const inventorySyncInterval = 5 * time.Second

// inventoryReader synchronizes a certificates.Inventory with the record. It loads only the managed clusters and the
// nodes that have a Node or a recent CSR, so its size does not depend on the record's.
type inventoryReader struct {
	store  record.Store
	cache  *cache.Cache
	client *kube.Client
	log    zerolog.Logger

	current    atomic.Pointer[certificates.Inventory] // nil until the first sync
	validCount atomic.Int64
	// nextCount is the earliest time of the next count of valid certificates.
	nextCount time.Time

	mu         sync.Mutex
	generation string
	position   uint64
	loaded     map[events.Holder]bool
}

// Err returns an error until the first sync completes.
func (r *inventoryReader) Err() error {
	if r.current.Load() == nil {
		return errors.New("certificate inventory has not synced")
	}
	return nil
}

// Run syncs the inventory until ctx ends.
func (r *inventoryReader) Run(ctx context.Context) {
	for ; ctx.Err() == nil; wait.Sleep(ctx, inventorySyncInterval) {
		if err := r.syncAllNodes(ctx); err != nil && ctx.Err() == nil {
			r.log.Warn().Err(err).Msg("certificate inventory sync failed; retrying")
		}
	}
}

func (r *inventoryReader) syncAllNodes(ctx context.Context) error {
	if start := time.Now(); !start.Before(r.nextCount) {
		count, err := r.store.CountValidCertificates(ctx, r.client.Now())
		if err != nil {
			return err
		}
		r.validCount.Store(int64(count))
		// The cost of counting grows with the record, so the interval is proportional to it.
		r.nextCount = start.Add(min(200*time.Since(start), 5*time.Minute))
	}
	snapshot := &certificates.Snapshot{Now: r.client.Now(), Nodes: r.cache.Nodes.List(), CSRs: r.cache.CSRs.List()}
	desired := map[events.Holder]bool{}
	for _, holder := range snapshot.ListHolders() {
		desired[holder] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.syncLocked(ctx, desired); err != nil {
		return err
	}
	inventory := r.current.Load()
	for holder := range r.loaded {
		if !desired[holder] {
			inventory.RemoveHolder(holder)
			delete(r.loaded, holder)
		}
	}
	inventory.PruneHistory(snapshot.Nodes, snapshot.Now)
	return r.loadDecisions(ctx, inventory, snapshot.ListOrphanedCSRs())
}

// loadDecisions adds the decided outcomes of csrs. Only these are loaded, because decisions are large and frequent.
func (r *inventoryReader) loadDecisions(ctx context.Context, inventory *certificates.Inventory,
	csrs []*kube.CSR) error {
	for _, csr := range csrs {
		request := record.ScanRequest{
			Holders: []events.Holder{csr.Holder}, Name: csr.TruncatedName(), Types: []events.Type{events.Decided},
			Through: r.position,
		}
		err := r.store.Scan(ctx, request, func(row *record.Row) error {
			if o, err := events.ParseOutcome(row.Body); err == nil {
				inventory.AddOutcome(&o)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// syncNode adds the new outcomes, and the history of node if it is not loaded yet.
func (r *inventoryReader) syncNode(ctx context.Context, node string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.syncLocked(ctx, map[events.Holder]bool{{Node: node}: true})
}

func (r *inventoryReader) syncLocked(ctx context.Context, desired map[events.Holder]bool) error {
	generation := r.store.Status().Generation
	info, err := r.store.GetInfo(ctx)
	if err != nil {
		return err
	}
	inventory := r.current.Load()
	var requests []record.ScanRequest
	if generation != r.generation {
		inventory = certificates.NewInventory(info.Begins)
		maps.Copy(desired, r.loaded)
		holders := slices.AppendSeq([]events.Holder{}, maps.Keys(desired))
		requests = []record.ScanRequest{{Holders: holders}, {Clusters: true}}
	} else {
		for holder := range desired {
			if !r.loaded[holder] {
				requests = append(requests, record.ScanRequest{Holders: []events.Holder{holder}})
			}
		}
		requests = append(requests, record.ScanRequest{After: r.position})
	}
	addRow := func(row *record.Row) error {
		o, err := events.ParseOutcome(row.Body)
		if holder := o.Data.Holder; err == nil && (holder.Cluster != "" || desired[holder] || r.loaded[holder]) {
			inventory.AddOutcome(&o)
		}
		return nil
	}
	for _, request := range requests {
		request.Through = info.LastPosition
		for _, outcomeType := range certificates.ListOutcomeTypes() {
			request.Types = []events.Type{outcomeType}
			if request.After < request.Through {
				if err := r.store.Scan(ctx, request, addRow); err != nil {
					return err
				}
			}
		}
	}
	maps.Copy(r.loaded, desired)
	r.generation = generation
	r.position = info.LastPosition
	r.current.Store(inventory)
	return nil
}
