// Package replication copies outcomes between the SQLite replicas of one installation by origin and sequence number,
// and records a gap for the numbers that no replica has.
package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/events/wait"
)

// Peer is another replica's read-only port. Address is empty while its pod has none.
type Peer struct{ Node, Address string }

// Installation provides peer discovery and the storage of the high-water marks.
type Installation interface {
	ListPeers(context.Context) ([]Peer, error)
	ConnectPeer(context.Context, Peer) (*record.Source, error)
	// UpdateMarks passes the stored marks to update, and stores them if that returns true.
	UpdateMarks(ctx context.Context, update func(record.Origins) (changed bool)) error
	// Created is when the installation started to share its record.
	Created() time.Time
}

// Replicator maintains one replica. It only reads from peers, and no append waits for it.
type Replicator struct {
	store        *sqlite.Store
	appender     *record.Appender
	installation Installation // nil for a record that is not shared
	peerUp       *prometheus.GaugeVec
	log          zerolog.Logger

	// copyMutex serializes copying from peers, so that no row is fetched twice.
	copyMutex sync.Mutex
	// gapCandidates are the sequence numbers that were missing after the previous round, if that round
	// reached every peer.
	gapCandidates map[string]record.Ranges
	// graceRounds is the number of rounds for which gaps are deferred after a pod is removed, because its replacement
	// may have the same disk.
	graceRounds int

	mu    sync.Mutex
	peers map[Peer]*peerState
	// marks has every high-water mark that this process has observed. They are stored one round later, so that an
	// outcome in transit is not reported as missing.
	marks   record.Origins
	markErr error
}

type peerState struct {
	source   *record.Source // nil while disconnected
	cursor   *record.Cursor // for a peer of an earlier release, which has no sequence numbers
	err      error
	copiedAt time.Time
}

// New returns a Replicator. Without an installation it only records gaps.
func New(
	store *sqlite.Store, installation Installation, metrics prometheus.Registerer, log zerolog.Logger,
) *Replicator {
	return &Replicator{
		store: store, appender: record.NewAppender(store, log), installation: installation, log: log,
		peers: map[Peer]*peerState{}, marks: record.Origins{},
		peerUp: promauto.With(metrics).NewGaugeVec(prometheus.GaugeOpts{
			Name: "countersign_peer_up", Help: "1 if this replica can copy the record from the peer.",
		}, []string{"node", "address"}),
	}
}

// Run syncs every second until ctx ends.
func (r *Replicator) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	log := r.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	if r.installation != nil {
		running.Go(func() { r.runMarks(ctx) })
	}
	for ; ctx.Err() == nil; wait.Sleep(ctx, time.Second) {
		if err := r.SyncRound(ctx); err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("replication failed; retrying")
		}
	}
	r.setPeers(nil)
}

// SyncRound copies the missing outcomes from every peer, and then records and closes gaps.
func (r *Replicator) SyncRound(ctx context.Context) error {
	info, err := r.store.GetInfo(ctx)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.marks.MergeMarks(info.Origins)
	due := maps.Clone(r.marks)
	r.mu.Unlock()

	reached, isComplete, listErr := r.copyFromPeers(ctx)
	maps.DeleteFunc(due, func(name string, mark record.Origin) bool { return !new(info.Origins[name]).MergeMark(mark) })
	if len(due) > 0 {
		err = r.store.MergeOrigins(due)
	}
	isSynced := func(s *record.Source) bool { return s.Info.Replication != nil && s.Info.Replication.Synced }
	if err == nil && !r.store.Progress().Synced &&
		(isComplete || slices.ContainsFunc(slices.Collect(maps.Values(reached)), isSynced)) {
		err = r.store.UpdateProgress(func(p *sqlite.Progress) { p.Synced = true })
	}
	if err == nil {
		err = r.updateGaps(ctx, reached, isComplete)
	}
	return errors.Join(listErr, err)
}

// copyFromPeers copies from each peer. reached has the peers that were copied completely, and isComplete
// is true if it has every peer.
func (r *Replicator) copyFromPeers(ctx context.Context) (reached map[Peer]*record.Source, isComplete bool, err error) {
	if r.installation == nil {
		return nil, true, nil
	}
	listCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// While the API server is unavailable, the known peers are still copied from.
	if listed, listErr := r.installation.ListPeers(listCtx); listErr != nil {
		err = fmt.Errorf("list peers: %w", listErr)
	} else {
		r.setPeers(listed)
	}
	reached = map[Peer]*record.Source{}
	var copying sync.WaitGroup
	for peer, state := range r.peers {
		copying.Go(func() {
			err := r.copyFromPeer(ctx, peer, state)
			r.mu.Lock()
			defer r.mu.Unlock()
			if err != nil && state.err == nil && ctx.Err() == nil {
				r.log.Warn().Err(err).Str("node", peer.Node).Str("address", peer.Address).Msg("copy from peer failed")
			}
			up := 0.0
			if state.err = err; err == nil {
				up = 1
				reached[peer] = state.source
				state.copiedAt = time.Now().UTC()
			}
			r.peerUp.WithLabelValues(peer.Node, peer.Address).Set(up)
		})
	}
	copying.Wait()
	return reached, err == nil && len(reached) == len(r.peers), err
}

func (r *Replicator) setPeers(listed []Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for peer, state := range r.peers {
		if !slices.Contains(listed, peer) {
			state.closeConnection()
			delete(r.peers, peer)
			r.peerUp.DeleteLabelValues(peer.Node, peer.Address)
			r.graceRounds = removedPeerGraceRounds
		}
	}
	for _, peer := range listed {
		r.peers[peer] = cmp.Or(r.peers[peer], &peerState{cursor: record.NewCursor()})
	}
}

func (s *peerState) closeConnection() {
	if s.source != nil {
		s.source.Close()
		s.source = nil
	}
}

// IncompleteBefore returns the record's creation time until the replica has copied its peers' earlier outcomes, and
// otherwise the zero time.
func (r *Replicator) IncompleteBefore() time.Time {
	created := r.store.Status().Created
	if r.installation == nil || r.store.Progress().Synced || created.Before(r.installation.Created()) {
		return time.Time{}
	}
	return created
}

// Status returns the replication status, or nil for a record that is not shared.
func (r *Replicator) Status() *record.ReplicationStatus {
	if r.installation == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	status := &record.ReplicationStatus{Synced: r.IncompleteBefore().IsZero(), MarkError: formatError(r.markErr)}
	for peer, state := range r.peers {
		status.Peers = append(status.Peers, record.PeerStatus{
			Node: peer.Node, Address: peer.Address, CopiedAt: state.copiedAt, Error: formatError(state.err),
		})
	}
	slices.SortFunc(status.Peers, func(a, b record.PeerStatus) int { return strings.Compare(a.Node, b.Node) })
	return status
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
