package record_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/jetstream"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/sample"
)

const limitBytes = 2 << 20

// runConformance runs test on each implementation of record.Store. openStore returns an empty one.
func runConformance(t *testing.T, test func(t *testing.T, openStore func() record.Store)) {
	t.Run("sqlite", func(t *testing.T) {
		test(t, func() record.Store {
			store := sample.Must(sqlite.Open(sqlite.Config{
				Path: filepath.Join(t.TempDir(), "record.db"), Cluster: "a", Retention: 48 * time.Hour,
				LimitBytes: limitBytes,
			}))
			t.Cleanup(store.Close)
			return store
		})
	})
	t.Run("jetstream", func(t *testing.T) {
		test(t, func() record.Store {
			conn := sample.Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(sample.StartNATS(t))))
			t.Cleanup(conn.Close)
			client := natsclient.NewClient(conn, events.Names{})
			client.Cluster = "a"
			config := jetstream.Config{Retention: 48 * time.Hour, LimitBytes: limitBytes}
			return sample.Must(jetstream.Open(t.Context(), client, config))
		})
	})
}

func newHold(reason events.Reason) events.Outcome {
	return events.New(events.Decided, events.Data{Verdict: events.Hold, Reasons: []events.Reason{reason}})
}

func appendOutcome(t *testing.T, store record.Store, uid string, o events.Outcome) record.Head {
	t.Helper()
	o.Data.UID = uid
	chain := events.Chain{Holder: o.Data.Holder, Name: o.Data.CSR, ID: uid}
	head := sample.Must(store.GetHead(t.Context(), chain))
	return sample.Must(store.Append(t.Context(), chain, &head, o))
}

func newRecord(t *testing.T, stores ...record.Store) *record.Record {
	t.Helper()
	r := &record.Record{}
	for _, store := range stores {
		r.Sources = append(r.Sources, &record.Source{Reader: store, Info: sample.Must(store.GetInfo(t.Context()))})
	}
	return r
}

// exportEntries returns the matching entries as an import would parse them.
func exportEntries(t *testing.T, store record.Store, q record.Query) (entries []*record.Entry) {
	t.Helper()
	err := newRecord(t, store).Read(t.Context(), q, func(e *record.Entry) error {
		entries = append(entries, e)
		return e.PrepareImport("a")
	})
	return sample.Must(entries, err)
}

func joinIDs(entries []*record.Entry) string {
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return strings.Join(ids, " ")
}

func newEntry(id string, o events.Outcome, age time.Duration) *record.Entry {
	o.ID = id
	o.Source = "urn:countersign:cluster:a"
	o.Time = o.Time.Add(-age)
	return &record.Entry{Outcome: o, Raw: sample.Must(json.Marshal(o))}
}

func assertEqual[T comparable](t *testing.T, label string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %v, expected %v", label, actual, expected)
	}
}

func TestConcurrentAppendsStoreOneOutcomePerChain(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		const chainCount, writerCount = 200, 3
		store := openStore()
		var successCount atomic.Int32
		var running sync.WaitGroup
		for i := range chainCount * writerCount {
			running.Go(func() {
				chain := events.Chain{ID: fmt.Sprint(i / writerCount)}
				head, err := store.Append(t.Context(), chain, &record.Head{}, newHold("A"))
				if err == nil {
					successCount.Add(1)
					assertEqual(t, "version", sample.Must(store.GetHead(t.Context(), chain)).Version, head.Version)
				} else if !errors.Is(err, record.ErrConflict) {
					t.Error(err)
				}
			})
		}
		running.Wait()
		assertEqual(t, "successful appends", successCount.Load(), chainCount)
		assertEqual(t, "stored outcomes", sample.Must(store.GetInfo(t.Context())).Count, chainCount)
	})
}

func TestHeadAndIDsIgnoreClockAndArrivalOrder(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		approved := events.New(events.Approved, events.Data{})
		source := openStore()
		var ids []string
		// The decisions after the approval follow an etcd restore. The clock steps back before each outcome.
		for i, o := range []events.Outcome{
			newHold("A"), newHold("B"), newHold("A"), approved, newHold("B"), newHold("A"), approved,
		} {
			o.Time = o.Time.Add(-time.Duration(i) * time.Hour)
			head := appendOutcome(t, source, "u", o)
			ids = append(ids, strings.NewReplacer(newKey("A"), "A", newKey("B"), "B").Replace(head.ID))

			entries := exportEntries(t, source, record.Query{})
			rand.New(rand.NewPCG(uint64(i), 0)).Shuffle(len(entries), func(a, b int) {
				entries[a], entries[b] = entries[b], entries[a]
			})
			replica := openStore()
			sample.Must(replica.Import(t.Context(), "test", entries))
			for _, store := range []record.Store{source, replica} {
				actual := sample.Must(store.GetHead(t.Context(), events.Chain{ID: "u"}))
				assertEqual(t, "head", actual.ID+" "+actual.Counts, head.ID+" "+head.Counts)
			}
		}
		assertEqual(t, "ids", strings.Join(ids, " "), "u/A/1 u/B/1 u/A/2 u/approved u/B/2 u/A/3 u/approved/2")
		last := sample.Must(record.NewAppender(source, zerolog.Nop()).FindLastDecision(
			t.Context(), events.Chain{ID: "u"}, events.Hold))
		assertEqual(t, "last decision", last.ID, "u/"+newKey("A")+"/3")
	})
}

func newKey(reason events.Reason) string { return new(newHold(reason)).DeduplicationKey() }

func TestImportOfEarlierStateKeepsHead(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		store := openStore()
		appendOutcome(t, store, "u", events.New(events.Approved, events.Data{}))
		late := newEntry("u/"+newKey("A")+"/2", newHold("A"), -time.Second)
		sample.Must(store.Import(t.Context(), "test", []*record.Entry{late}))
		assertEqual(t, "head", sample.Must(store.GetHead(t.Context(), events.Chain{ID: "u"})).ID, "u/approved")
		assertEqual(t, "next id", appendOutcome(t, store, "u", newHold("A")).ID, "u/"+newKey("A")+"/3")
	})
}

func TestConcurrentImportsAddEachOutcomeOnce(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		store := openStore()
		var addedCount atomic.Int64
		var importing sync.WaitGroup
		for range 3 {
			importing.Go(func() {
				var entries []*record.Entry
				for i := range 101 {
					for _, outcomeType := range []events.Type{events.Approved, events.Issued} {
						id := fmt.Sprint(i%100, "/", outcomeType.ShortName())
						entries = append(entries, newEntry(id, events.New(outcomeType, events.Data{}), 0))
					}
				}
				addedCount.Add(int64(sample.Must(store.Import(t.Context(), "test", entries)).Added))
			})
		}
		importing.Wait()
		assertEqual(t, "added", addedCount.Load(), 200)
		assertEqual(t, "stored", sample.Must(store.GetInfo(t.Context())).Count, 200)
	})
}

func TestImportAppliesRetentionAndSizeLimit(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		store := openStore()
		denied := events.New(events.Denied, events.Data{})
		dryRun := newEntry("dry/denied", denied, 0)
		dryRun.DryRun = true
		valid := events.New(events.Issued, events.Data{NotAfter: time.Now().Add(time.Hour)})
		counts := sample.Must(store.Import(t.Context(), "test", []*record.Entry{
			dryRun, newEntry("old/denied", denied, 49*time.Hour), newEntry("old/issued", valid, 49*time.Hour),
			newEntry("future/denied", denied, -1000*time.Hour),
		}))
		assertEqual(t, "counts", counts, record.ImportCounts{Added: 2, DryRuns: 1, Expired: 1})

		denied.Data.Message = strings.Repeat("x", limitBytes*46/100)
		large := []*record.Entry{newEntry("a/denied", denied, 0), newEntry("b/denied", denied, 0)}
		_, err := store.Import(t.Context(), "test", large)
		assertEqual(t, "rejected for size", strings.Contains(fmt.Sprint(err), "90%"), true)

		denied.Data.Message = strings.Repeat("x", 1<<20)
		_, err = store.Append(t.Context(), events.Chain{ID: "c"}, &record.Head{}, denied)
		assertEqual(t, "rejected as too large", errors.Is(err, record.ErrTooLarge), true)
	})
}

func TestQueriesSelectMatchingOutcomesInTimeOrder(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		const uid = "00000000-0000-0000-0000-000000000001"
		const name = `a'"; DROP TABLE outcomes -- *.>`
		store := openStore()
		now := time.Now()
		first := events.Data{Node: "n1", CSR: name, UID: uid}
		newIssued := func(data events.Data, serial string, notBefore, notAfter time.Duration) events.Outcome {
			data.Serial = serial
			data.NotBefore = now.Add(notBefore)
			data.NotAfter = now.Add(notAfter)
			return events.New(events.Issued, data)
		}
		sample.Must(store.Import(t.Context(), "test", []*record.Entry{
			newEntry("b/issued", newIssued(events.Data{Node: "n1", UID: "b"}, "b", -time.Hour, -time.Minute),
				2*time.Hour),
			newEntry(uid+"/issued", newIssued(first, "a", -time.Minute, time.Hour), 4*time.Hour),
			newEntry(uid+"/approved", events.New(events.Approved, first), 5*time.Hour),
			newEntry("c/denied", events.New(events.Denied, events.Data{Node: "n2"}), 3*time.Hour),
			newEntry("d/issued", newIssued(events.Data{Cluster: "c1"}, "d", 0, time.Hour), time.Hour),
		}))
		for _, test := range []struct {
			query    record.Query
			expected string
		}{
			{record.Query{}, "a/approved a/issued c/denied b/issued d/issued"},
			{record.Query{Node: "n1"}, "a/approved a/issued b/issued"},
			{record.Query{Holders: []events.Holder{{Node: "n2"}, {Cluster: "c1"}}}, "c/denied d/issued"},
			{record.Query{Holders: []events.Holder{}}, ""},
			{record.Query{CSR: name}, "a/approved a/issued"},
			{record.Query{CSR: uid}, "a/approved a/issued"},
			{record.Query{Serial: "a"}, "a/approved a/issued"},
			{record.Query{Serial: "f"}, ""},
			{record.Query{Types: []events.Type{events.Denied}}, "c/denied"},
			{record.Query{Types: []events.Type{events.Denied, events.Approved}}, "a/approved c/denied"},
			{record.Query{Since: now.Add(-210 * time.Minute), Until: now.Add(-90 * time.Minute)}, "c/denied b/issued"},
			{record.Query{ValidAt: now}, "a/issued d/issued"},
			{record.Query{Clusters: true}, "d/issued"},
		} {
			actual := strings.ReplaceAll(joinIDs(exportEntries(t, store, test.query)), uid, "a")
			assertEqual(t, fmt.Sprintf("%+v", test.query), actual, test.expected)
		}
		assertEqual(t, "valid certificates", sample.Must(store.CountValidCertificates(t.Context(), now)), 1)
		var serials []string
		for o, err := range store.Issued(t.Context(), "n1") {
			serials = append(serials, sample.Must(o, err).Data.Serial)
		}
		assertEqual(t, "certificates of n1, newest first", strings.Join(serials, " "), "a b")
	})
}

func TestDurableCursorResumesAcrossReplicas(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		path := filepath.Join(t.TempDir(), "cursor.json")
		readNew := func(stores ...record.Store) string {
			var output bytes.Buffer
			tail := record.Tail{
				Cursor: sample.Must(record.LoadCursor(path)), Output: record.NewWriter(&output, "json"),
				RawOutput: true,
				Warn:      func(err error) { t.Error(err) },
			}
			if err := tail.ReadToEnd(t.Context(), newRecord(t, stores...)); err != nil {
				t.Fatal(err)
			}
			var uids []string
			for line := range bytes.Lines(output.Bytes()) {
				uids = append(uids, sample.Must(events.ParseOutcome(line)).Data.UID)
			}
			slices.Sort(uids)
			return strings.Join(uids, " ")
		}
		first := openStore()
		second := openStore()
		appendOutcome(t, first, "a", newHold("A"))
		appendOutcome(t, second, "a", newHold("A"))
		appendOutcome(t, second, "b", newHold("A"))
		assertEqual(t, "first run", readNew(first, second), "a b")
		assertEqual(t, "second run", readNew(first, second), "")
		old := newEntry("c/denied", events.New(events.Denied, events.Data{UID: "c"}), 40*time.Hour)
		sample.Must(first.Import(t.Context(), "test", []*record.Entry{old}))
		assertEqual(t, "after the import of an old outcome", readNew(first, second), "c")
	})
}

// countingReader counts the rows that scans visit.
type countingReader struct {
	record.Reader
	rowCount int
}

func (r *countingReader) Scan(ctx context.Context, request record.ScanRequest, visit func(*record.Row) error) error {
	return r.Reader.Scan(ctx, request, func(row *record.Row) error { r.rowCount++; return visit(row) })
}

func TestTailLastEqualsEndOfFullRead(t *testing.T) {
	runConformance(t, func(t *testing.T, openStore func() record.Store) {
		const entryCount = 1000
		store := openStore()
		random := rand.New(rand.NewPCG(1, 2))
		var entries []*record.Entry
		for i := range entryCount {
			age := time.Duration(entryCount-i) * time.Minute
			if random.IntN(10) == 0 { // copied late from a peer, or recorded with a clock that is ahead
				age += time.Duration(random.IntN(600)-100) * time.Minute
			}
			data := events.Data{UID: fmt.Sprint(i), Node: fmt.Sprint("n", i%7)}
			entries = append(entries, newEntry(data.UID+"/denied", events.New(events.Denied, data), age))
		}
		sample.Must(store.Import(t.Context(), "test", entries))
		readLines := func(query record.Query, last int) (lines []string, rowCount int) {
			var output bytes.Buffer
			r := newRecord(t, store)
			reader := &countingReader{Reader: store}
			r.Sources[0].Reader = reader
			tail := record.Tail{
				Query: query, Last: last, Cursor: record.NewCursor(), Output: record.NewWriter(&output, "json"),
			}
			if err := tail.ReadToEnd(t.Context(), r); err != nil {
				t.Fatal(err)
			}
			return slices.Collect(strings.Lines(output.String())), reader.rowCount
		}
		for _, query := range []record.Query{{}, {Node: "n3"}, {Until: time.Now().Add(-5 * time.Hour)}} {
			all, _ := readLines(query, 0)
			for _, last := range []int{1, 2, 20, 125, 2 * entryCount} {
				actual, _ := readLines(query, last)
				if !slices.Equal(actual, all[max(0, len(all)-last):]) {
					t.Errorf("query %+v: the last %d outcomes differ from the end of a full read", query, last)
				}
			}
		}
		// A stream seeks by storage time, and the import gave every entry the same storage time.
		if _, isIndexed := store.(*sqlite.Store); isIndexed {
			if _, rowCount := readLines(record.Query{}, 2); rowCount > entryCount/2 {
				t.Errorf("read %d of %d rows for the last 2", rowCount, entryCount)
			}
		}
	})
}
