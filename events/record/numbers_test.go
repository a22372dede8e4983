package record_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

func TestRangesMatchBitSet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		var sets [2]record.Ranges
		var bits [2]uint64
		for i := range 12 {
			first := 1 + random.Uint64N(55)
			r := record.Range{First: first, Last: first + random.Uint64N(7) - 1}
			sets[i%2].Add(r)
			bits[i%2] |= 1<<(r.Last+1) - 1<<r.First
		}
		difference := sets[0].Subtract(sets[1])
		for sequence := range uint64(64) {
			if expected := (bits[0]&^bits[1])>>sequence&1 == 1; difference.Contains(sequence) != expected {
				t.Fatalf("%v minus %v is %v, which is wrong at %d", sets[0], sets[1], difference, sequence)
			}
		}
		for i := 1; i < len(sets[0]); i++ {
			if sets[0][i].First <= sets[0][i-1].Last+1 {
				t.Fatalf("%v has overlapping or adjacent ranges", sets[0])
			}
		}
	}
}

func TestPrepareImportRejectsInvalidOutcomes(t *testing.T) {
	for expected, change := range map[string]func(*record.Entry){
		`cluster ID "b"`: func(e *record.Entry) { e.Source = "urn:countersign:cluster:b" },
		`id "a.>/x"`:     func(e *record.Entry) { e.ID = "a.>/x" },
		`type "a b"`:     func(e *record.Entry) { e.Type = "a b" },
		"time 0001":      func(e *record.Entry) { e.Time = time.Time{} },
		`origins ":1"`:   func(e *record.Entry) { e.Origins = ":1" },
		`origins "a:0"`:  func(e *record.Entry) { e.Origins = "a:0" },
	} {
		e := newEntry("u/denied", events.New(events.Denied, events.Data{}), 0)
		change(e)
		if err := e.PrepareImport("a"); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got error %v, expected one that names %s", err, expected)
		}
	}
}
