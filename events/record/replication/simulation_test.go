package replication_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/replication"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/sample"
)

var (
	seedCount = flag.Uint64("seeds", 200, "number of seeds for TestSimulation")
	firstSeed = flag.Uint64("first-seed", 0, "first seed for TestSimulation")
)

const retention = 48 * time.Hour

// simulation runs three real replicas on a simulated clock, network and API server, one step at a time.
type simulation struct {
	t        *testing.T
	random   *rand.Rand
	now      time.Time
	replicas [3]*replica
	// marks is the Lease, and marksBackup its state in the last etcd snapshot.
	marks, marksBackup record.Origins
	steps              []string

	// appended is the oracle: every sequence number that was assigned to an append.
	appended        map[record.Number]appendedOutcome
	hasClockStepped bool
}

type appendedOutcome struct {
	id   string
	time time.Time
}

type replica struct {
	*simulation
	name, directory, backup string
	clockOffset             time.Duration
	isPartitioned           bool
	store                   *sqlite.Store // nil while stopped
	replicator              *replication.Replicator
}

func (r *replica) Created() time.Time { return time.Time{} }

func (r *replica) ListPeers(context.Context) (peers []replication.Peer, _ error) {
	for _, other := range r.replicas {
		if other != r {
			peers = append(peers, replication.Peer{Node: other.name})
		}
	}
	return peers, nil
}

func (r *replica) ConnectPeer(ctx context.Context, peer replication.Peer) (*record.Source, error) {
	other := r.replicas[slices.IndexFunc(r.replicas[:], func(other *replica) bool { return other.name == peer.Node })]
	source := &record.Source{Reader: connection{other.store, r, other}}
	return source, source.Refresh(ctx)
}

func (r *replica) UpdateMarks(_ context.Context, update func(record.Origins) bool) error {
	if r.isPartitioned {
		return io.ErrClosedPipe
	}
	if stored := maps.Clone(r.marks); update(stored) {
		r.marks = stored
	}
	return nil
}

// connection fails once either end is partitioned, or the server has stopped.
type connection struct {
	*sqlite.Store
	client, server *replica
}

func (c connection) GetInfo(ctx context.Context) (*record.Info, error) {
	if c.Store == nil || c.Store != c.server.store || c.client.isPartitioned || c.server.isPartitioned {
		return nil, io.ErrClosedPipe
	}
	return c.Store.GetInfo(ctx)
}

func (s *simulation) requireNoError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v\nsteps: %q", err, s.steps)
	}
}

func (r *replica) startReplica() {
	if r.store != nil {
		return
	}
	var err error
	r.store, err = sqlite.Open(sqlite.Config{
		Path: filepath.Join(r.directory, "record.db"), Retention: retention,
		Now: func() time.Time { return r.now.Add(r.clockOffset) },
	})
	r.requireNoError(err)
	if r.store.Verify(r.t.Context()) != nil {
		r.requireNoError(r.store.Maintain(r.t.Context()))
	}
	r.replicator = replication.New(r.store, r, nil, zerolog.Nop())
}

func (r *replica) stopReplica() {
	if r.store != nil {
		r.store.Close()
		r.store = nil
	}
}

func (r *replica) getInfo() *record.Info { return sample.Must(r.store.GetInfo(r.t.Context())) }

func (r *replica) scanRows(after uint64, visit func(*record.Row)) {
	r.requireNoError(r.store.Scan(r.t.Context(), record.ScanRequest{After: after, Through: math.MaxInt64},
		func(row *record.Row) error { visit(row); return nil }))
}

// appendFact appends an outcome for uid, which other replicas may also append.
func (r *replica) appendFact(uid string) {
	o := events.New(events.Denied, events.Data{})
	o.Time = r.now.Add(r.clockOffset)
	head, err := r.store.Append(r.t.Context(), events.Chain{ID: uid}, &record.Head{}, o)
	r.requireNoError(err)
	r.scanRows(head.Version-1, func(row *record.Row) { r.appended[row.Numbers[0]] = appendedOutcome{row.ID, r.now} })
}

// syncRound runs one replication round, and fails the test if r records a gap for a sequence number that
// any replica has.
func (r *replica) syncRound() {
	position := r.store.LastPosition()
	r.requireNoError(r.replicator.SyncRound(r.t.Context()))
	r.scanRows(position, func(row *record.Row) {
		gap := sample.Must(events.ParseOutcome(row.Body)).Data.Gap
		if gap == nil || gap.FilledFrom != "" || row.CopiedFrom != "" || gap.Origin == "" {
			return
		}
		for _, other := range r.replicas {
			if other.store == nil || other.isPartitioned {
				r.requireNoError(fmt.Errorf("%s recorded gap %s while %s was unreachable", r.name, gap, other.name))
			}
			other.scanRows(0, func(row *record.Row) {
				if slices.ContainsFunc(row.Numbers, func(n record.Number) bool {
					return n.Origin == gap.Origin && n.Sequence >= gap.First && n.Sequence <= gap.Last
				}) {
					r.requireNoError(fmt.Errorf("%s recorded gap %s, but %s has %s", r.name, gap, other.name,
						row.Numbers))
				}
			})
		}
	})
}

func (r *replica) damageFile() {
	path := filepath.Join(r.directory, "record.db")
	content, err := os.ReadFile(path)
	// Skip the header: a corrupt format version is indistinguishable from that of a later release.
	const headerSize = 100
	if err != nil || len(content) <= headerSize {
		return
	}
	offset := headerSize + r.random.IntN(len(content)-headerSize)
	if r.random.IntN(3) == 0 {
		content = content[:offset]
	} else {
		clear(content[offset:min(offset+1+r.random.IntN(2000), len(content))])
	}
	r.requireNoError(os.WriteFile(path, content, 0o600))
}

// runFault applies one random fault, and returns its name.
func (r *replica) runFault() string {
	switch r.random.IntN(10) {
	case 0:
		r.stopReplica()
		return "stop"
	case 1:
		r.stopReplica()
		r.requireNoError(os.RemoveAll(r.directory))
		return "wipe"
	case 2:
		r.backup = filepath.Join(r.t.TempDir(), "backup")
		r.startReplica()
		// Copy the WAL too, which a killed process leaves on disk.
		r.requireNoError(os.CopyFS(r.backup, os.DirFS(r.directory)))
		r.marksBackup = r.marks
		return "back up"
	case 3:
		if r.backup != "" {
			r.stopReplica()
			r.requireNoError(errors.Join(os.RemoveAll(r.directory), os.CopyFS(r.directory, os.DirFS(r.backup))))
		}
		return "roll back"
	case 4:
		r.stopReplica()
		r.damageFile()
		return "damage"
	case 5:
		r.isPartitioned = !r.isPartitioned
		return "toggle partition"
	case 6:
		r.clockOffset = []time.Duration{0, 0, 48, -48, 26000, -26000}[r.random.IntN(6)] * time.Hour
		r.hasClockStepped = true
		return fmt.Sprint("set clock offset ", r.clockOffset)
	case 7:
		r.stopReplica()
		r.name += "+"
		r.requireNoError(os.RemoveAll(r.directory))
		r.backup = ""
		return "replace"
	case 8:
		r.marks = r.marksBackup
		return "restore etcd"
	}
	elapsed := time.Duration(r.random.IntN(40)) * time.Hour
	r.now = r.now.Add(elapsed)
	for _, other := range r.replicas {
		if other.store != nil {
			r.requireNoError(other.store.AdvanceClock(elapsed))
			r.requireNoError(other.store.DeleteExpiredOutcomes(r.t.Context(), func(string) bool { return false }))
		}
	}
	return fmt.Sprint("expire after ", elapsed)
}

func (s *simulation) runStep(index int) {
	s.now = s.now.Add(time.Second)
	r := s.replicas[s.random.IntN(len(s.replicas))]
	var name string
	switch choice := s.random.IntN(10); {
	case choice < 3:
		name = r.runFault()
	case choice < 6:
		name = "append"
		r.startReplica()
		for _, other := range s.replicas {
			if other == r || other.store != nil && s.random.IntN(3) == 0 {
				other.appendFact(fmt.Sprint(index))
			}
		}
	case choice < 7:
		name = "sync marks"
		r.startReplica()
		_ = r.replicator.SyncMarks(s.t.Context()) // fails during a network partition
	default:
		name = "sync"
		r.startReplica()
		r.syncRound()
	}
	s.steps = append(s.steps, r.name+" "+name)
}

// verifyConvergence reconnects the replicas, and checks each against the oracle.
func (s *simulation) verifyConvergence() (gapCount int) {
	survivingMarks := maps.Clone(s.marks)
	survivingIDs := map[string]bool{}
	for _, r := range s.replicas {
		r.stopReplica()
		r.isPartitioned = false
		r.startReplica()
		survivingMarks.MergeMarks(r.getInfo().Origins)
		r.scanRows(0, func(row *record.Row) { survivingIDs[row.ID] = true })
	}
	for range 4 {
		for _, r := range s.replicas {
			s.requireNoError(r.replicator.SyncMarks(s.t.Context()))
			r.syncRound()
		}
	}
	for _, r := range s.replicas {
		ids := map[string]bool{}
		r.scanRows(0, func(row *record.Row) { ids[row.ID] = true })
		view := &record.Record{Sources: []*record.Source{{Reader: r.store, Info: r.getInfo()}}}
		s.requireNoError(view.CheckCompleteness(s.t.Context()))
		gaps := sample.Must(view.FindGaps(s.t.Context()))
		gapCount = len(gaps.Open)
		for number, outcome := range s.appended {
			isInGap := slices.ContainsFunc(gaps.Open, func(o events.Outcome) bool {
				gap := o.Data.Gap
				return gap.Origin == number.Origin && gap.First <= number.Sequence && number.Sequence <= gap.Last &&
					(s.hasClockStepped || gap.Overlaps(outcome.time, outcome.time))
			})
			minRetention := retention
			if s.hasClockStepped {
				minRetention /= 2
			}
			switch {
			case ids[outcome.id], s.now.Sub(outcome.time) >= minRetention:
			case survivingIDs[outcome.id]:
				s.requireNoError(fmt.Errorf("replica %s is missing outcome %s", r.name, outcome.id))
			case number.Sequence <= survivingMarks[number.Origin].Mark && !isInGap:
				s.requireNoError(fmt.Errorf("%s has neither %s (%v) nor a gap: %+v", r.name, outcome.id, number,
					gaps.Origins))
			}
		}
	}
	return gapCount
}

func TestSimulation(t *testing.T) {
	count := *seedCount
	if testing.Short() {
		count = 10
	}
	// Seed 445 has a mark without a time, and seed 2938 loses the retention clock while the wall clock is ahead.
	seeds := []uint64{445, 2938}
	for seed := range count {
		seeds = append(seeds, *firstSeed+seed)
	}
	gapCount := 0
	for _, seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &simulation{
				t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Now(), marks: record.Origins{},
				marksBackup: record.Origins{}, appended: map[record.Number]appendedOutcome{},
			}
			for i := range s.replicas {
				s.replicas[i] = &replica{simulation: s, name: string(rune('a' + i)), directory: t.TempDir()}
				defer s.replicas[i].stopReplica()
			}
			for index := range 50 {
				s.runStep(index)
			}
			gapCount += s.verifyConvergence()
		})
	}
	t.Logf("%d seeds ended with %d open gaps", len(seeds), gapCount)
}
