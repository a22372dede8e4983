package sqlite

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/test/sample"
)

var damageSeeds = flag.Uint64("damage-seeds", 60, "number of seeds for TestDamageIsSalvagedOrReported")

func openStore(t *testing.T, config Config) *Store {
	t.Helper()
	if config.Path == "" {
		config.Path = filepath.Join(t.TempDir(), "state", "record.db")
	}
	store := sample.Must(Open(config))
	t.Cleanup(store.Close)
	return store
}

func appendOutcome(t *testing.T, store *Store, uid string, outcomeType events.Type, data events.Data) {
	t.Helper()
	o := events.New(outcomeType, data)
	o.Time = store.config.Now()
	sample.Must(store.Append(t.Context(), events.Chain{ID: uid}, &record.Head{}, o))
}

// readChainIDs returns the chains of all outcomes, and the reason why they may be incomplete.
func readChainIDs(t *testing.T, reader record.Reader) (ids []string, _ error) {
	t.Helper()
	source := &record.Source{Reader: reader}
	r := &record.Record{Sources: []*record.Source{source}}
	err := source.Refresh(t.Context())
	if err == nil {
		err = r.Read(t.Context(), record.Query{}, func(e *record.Entry) error {
			ids = append(ids, record.GetChain(&e.Outcome).ID)
			return nil
		})
	}
	if err != nil {
		return ids, err
	}
	return ids, r.CheckCompleteness(t.Context())
}

func readFiles(directory string) map[string]string {
	files := map[string]string{}
	for _, entry := range sample.Must(os.ReadDir(directory)) {
		files[entry.Name()] = string(sample.Must(os.ReadFile(filepath.Join(directory, entry.Name()))))
	}
	return files
}

func writeFiles(t *testing.T, files map[string]string) (path string) {
	t.Helper()
	directory := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(directory, "record.db")
}

func TestReaderOpensCopiesWithoutModifyingThem(t *testing.T) {
	store := openStore(t, Config{})
	appendOutcome(t, store, "a", events.Denied, events.Data{})
	killed := readFiles(filepath.Dir(store.path))
	withoutIndex := maps.Clone(killed)
	delete(withoutIndex, "record.db-shm")
	store.Close()
	stopped := readFiles(filepath.Dir(store.path))
	for name, files := range map[string]map[string]string{
		"killed": killed, "without the WAL index": withoutIndex, "stopped": stopped,
		"only the database": {"record.db": stopped["record.db"]},
	} {
		path := writeFiles(t, files)
		reader := sample.Must(OpenFileReader(path))
		ids, err := readChainIDs(t, reader)
		reader.Close()
		if len(ids) != 1 || err != nil || !maps.Equal(readFiles(filepath.Dir(path)), files) {
			t.Errorf("%s: read %v with error %v, expected one outcome and unchanged files", name, ids, err)
		}
	}
}

func TestDamageIsSalvagedOrReported(t *testing.T) {
	original := openStore(t, Config{})
	var expected []string
	for i := range 120 {
		expected = append(expected, fmt.Sprint(i))
		appendOutcome(t, original, expected[i], events.Denied, events.Data{Message: strings.Repeat("x", 300+i%3*2000)})
	}
	original.Close()
	content := readFiles(filepath.Dir(original.path))["record.db"]
	seedCount := *damageSeeds
	if testing.Short() {
		seedCount = 6
	}
	for seed := range seedCount {
		random := rand.New(rand.NewPCG(seed, 0))
		damaged := []byte(content)
		offset := random.IntN(len(damaged))
		if seed%2 == 0 { // the first pages have the schema, the indexes and the state
			offset = 100 + random.IntN(10*4096)
		}
		minCount := 0
		switch seed % 3 {
		case 0:
			damaged[offset] ^= 1 << random.IntN(8)
			if offset > 10*4096 {
				minCount = len(expected) - 10
			}
		case 1:
			clear(damaged[offset:min(offset+512, len(damaged))])
		default:
			damaged = damaged[:offset]
		}
		path := writeFiles(t, map[string]string{"record.db": string(damaged)})
		reader := sample.Must(OpenFileReader(path))
		readIDs, readErr := readChainIDs(t, reader)
		reader.Close()

		store := sample.Must(Open(Config{Path: path}))
		verifyErr := store.Verify(t.Context())
		maintainErr := store.Maintain(t.Context())
		servedIDs, servedErr := readChainIDs(t, store)
		appendOutcome(t, store, "new", events.Denied, events.Data{})
		err := errors.Join(maintainErr, store.Verify(t.Context()))
		store.Close()
		damagedFiles, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "damaged-*record.db"))
		if err != nil || readErr == nil && !slices.Equal(readIDs, expected) || len(servedIDs) < minCount ||
			servedErr == nil && !slices.Equal(servedIDs, expected) || verifyErr != nil && len(damagedFiles) != 1 {
			t.Errorf("seed %d, offset %d: reader has %d outcomes (%v), store has %d (%v), damaged files %v, error %v",
				seed, offset, len(readIDs), readErr, len(servedIDs), servedErr, damagedFiles, err)
		}
	}
}

func TestRemovedFileFailsUntilItIsRecreated(t *testing.T) {
	store := openStore(t, Config{})
	appendOutcome(t, store, "before", events.Denied, events.Data{})
	if err := os.RemoveAll(filepath.Dir(store.path)); err != nil {
		t.Fatal(err)
	}
	_, appendErr := store.Append(t.Context(), events.Chain{ID: "late"}, &record.Head{},
		events.New(events.Denied, events.Data{}))
	_, headErr := store.GetHead(t.Context(), events.Chain{ID: "before"})
	if !errors.Is(appendErr, errFileReplaced) || !errors.Is(headErr, errFileReplaced) {
		t.Errorf("append: %v; head: %v; expected both to fail", appendErr, headErr)
	}
	if err := store.Maintain(t.Context()); err != nil {
		t.Fatal(err)
	}
	appendOutcome(t, store, "after", events.Denied, events.Data{})
	if ids, err := readChainIDs(t, store); len(ids) != 1 || err == nil || store.LossCause() != events.GapRemoved {
		t.Errorf("read %v with error %v, expected one outcome and one missing number", ids, err)
	}
}

func TestRetentionKeepsCertificatesAndIgnoresWrongClock(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	store := openStore(t, Config{Retention: 10 * day, Now: func() time.Time { return now }})
	appendCertificate := func(uid, node string, start, end time.Duration) {
		appendOutcome(t, store, uid, events.Issued,
			events.Data{Node: node, Kind: events.Serving, NotBefore: now.Add(start), NotAfter: now.Add(end)})
	}
	appendOutcome(t, store, "denied", events.Denied, events.Data{})
	appendCertificate("superseded", "existing", -2*day, day)
	appendCertificate("last", "existing", -day, day)
	appendCertificate("expired", "deleted", -day, day)
	appendCertificate("valid", "deleted", -2*day, 365*day)
	assertAfter := func(elapsed time.Duration, expected string) {
		t.Helper()
		err := errors.Join(store.AdvanceClock(elapsed),
			store.DeleteExpiredOutcomes(t.Context(), func(name string) bool { return name == "existing" }))
		if ids, readErr := readChainIDs(t, store); strings.Join(ids, " ") != expected || err != nil || readErr != nil {
			t.Errorf("after %s: read %v, expected %s: %v, %v", elapsed, ids, expected, err, readErr)
		}
	}
	now = now.Add(1100 * day)
	assertAfter(4*day, "denied superseded last expired valid")
	assertAfter(2*day, "last valid")
}

func TestLimitsRejectUnexpectedDeletion(t *testing.T) {
	now := time.Now()
	store := openStore(t, Config{Now: func() time.Time { return now }})
	appendOutcome(t, store, "a", events.Denied, events.Data{})
	now = now.Add(3 * time.Hour)
	if err := store.AdvanceClock(3 * time.Hour); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		limits   Limits
		expected string
	}{
		{Limits{Retention: new(time.Hour)}, "--erase-expired"},
		{Limits{LimitBytes: 10}, "--record-size"},
		{Limits{Retention: new(4 * time.Hour), LimitBytes: 20 << 30}, "<nil>"},
		{Limits{Retention: new(time.Hour), EraseExpired: true}, "<nil>"},
	} {
		if actual := fmt.Sprint(store.SetLimits(test.limits)); !strings.Contains(actual, test.expected) {
			t.Errorf("%+v: got %s, expected %s", test.limits, actual, test.expected)
		}
	}
	meta := openStore(t, Config{Path: store.path}).meta.Load()
	if meta.Retention != time.Hour || meta.LimitBytes != 20<<30 {
		t.Errorf("reopened with retention %s and limit %d, expected the stored limits", meta.Retention, meta.LimitBytes)
	}
}

func TestScanPagesThroughEveryIndex(t *testing.T) {
	if testing.Short() {
		t.Skip("stores more than one page of keys")
	}
	store := openStore(t, Config{})
	entries := make([]*record.Entry, maxPageKeys+10)
	for i := range entries {
		o := events.New(events.Denied, events.Data{Node: "n"})
		o.ID = fmt.Sprint(i, "/denied")
		o.Time = time.Unix(1<<31-int64(i/7), 0) // in reverse order, with ties across the page boundary
		entries[i] = &record.Entry{Outcome: o, Raw: []byte("{}")}
	}
	sample.Must(store.Import(t.Context(), "test", entries))
	for _, request := range []record.ScanRequest{
		{}, {ByTime: true}, {ByTime: true, Types: []events.Type{events.Denied}, Since: time.Unix(1, 0)},
		{ByTime: true, Holders: []events.Holder{{Node: "n"}}},
	} {
		request.Through = math.MaxUint64
		seen := map[uint64]bool{}
		var previous time.Time
		err := store.Scan(t.Context(), request, func(row *record.Row) error {
			if seen[row.Position] || request.ByTime && row.Time.Before(previous) {
				return fmt.Errorf("position %d is repeated or out of order", row.Position)
			}
			seen[row.Position] = true
			previous = row.Time
			return nil
		})
		if err != nil || len(seen) != len(entries) {
			t.Errorf("%+v: read %d of %d rows: %v", request, len(seen), len(entries), err)
		}
	}
}

// An auditor chooses the query, and an SQL error would count as damage.
func TestEveryKeyQueryIsValidSQL(t *testing.T) {
	store := openStore(t, Config{})
	options := []func(*KeyQuery){
		func(q *KeyQuery) { q.Origin = "a" },
		func(q *KeyQuery) { q.Serial = "a" },
		func(q *KeyQuery) { q.Name = "'" },
		func(q *KeyQuery) { q.UID = "'" },
		func(q *KeyQuery) { q.Holders = []events.Holder{} },
		func(q *KeyQuery) { q.Clusters = true },
		func(q *KeyQuery) { q.Types = []events.Type{"'"} },
		func(q *KeyQuery) { q.Since = time.Unix(1<<40, 0) },
		func(q *KeyQuery) { q.After = math.MaxUint64 },
		func(q *KeyQuery) { q.ByTime = true },
		func(q *KeyQuery) { q.AfterKey = &Key{} },
	}
	for combination := range 1 << len(options) {
		var query KeyQuery
		for i, apply := range options {
			if combination>>i&1 == 1 {
				apply(&query)
			}
		}
		if _, err := store.ListKeys(t.Context(), query); err != nil {
			t.Fatalf("%+v: %v", query, err)
		}
	}
}
