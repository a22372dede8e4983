package history_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evidence/history"
)

// memoryRecord is the record of one node in a cluster that has no CSRs.
type memoryRecord struct {
	outcomes  []*events.Outcome
	readCount int
}

func (*memoryRecord) ListIssuances(string) []*history.Issuance { return nil }
func (*memoryRecord) GetCreationTime(string) time.Time         { return time.Time{} }
func (*memoryRecord) Now() time.Time                           { return time.Time{} }

func (*memoryRecord) VerifyCertificate(context.Context, string, *events.Data) (bool, error) {
	return true, nil
}

func (r *memoryRecord) Issued(context.Context, string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		for _, outcome := range slices.Backward(r.outcomes) {
			r.readCount++
			if !yield(outcome, nil) {
				return
			}
		}
	}
}

func (r *memoryRecord) newReader() history.Reader {
	return history.Reader{Cluster: r, Records: []history.Record{r}}
}

func (r *memoryRecord) recordCertificate(t *testing.T, notBefore int64, contested []string, names ...string) {
	t.Helper()
	issuance := &history.Issuance{
		Kind: events.Serving, Node: "n", Serial: fmt.Sprint(notBefore), NotBefore: time.Unix(notBefore, 0),
		Names: append([]string{"system:node:n"}, names...), ContestedNames: contested,
	}
	data := issuance.Data
	data.Lineage = sample.Must(r.newReader().ComputeLineage(t.Context(), issuance))
	r.outcomes = append(r.outcomes, &events.Outcome{Type: events.Issued, Data: data})
}

func (r *memoryRecord) readLastCertificate(t *testing.T, requested ...string) events.Certificate {
	t.Helper()
	facts := &events.Facts{Node: &events.Node{}}
	if err := r.newReader().AddFacts(t.Context(), "n", requested, facts); err != nil {
		t.Fatal(err)
	}
	return facts.Proof.LastCertificates[0]
}

func TestRenewalReadsOneOutcome(t *testing.T) {
	record := &memoryRecord{}
	record.recordCertificate(t, 1, []string{"10.0.0.1"}, "10.0.0.1", "203.0.113.1")
	for notBefore := range int64(100) {
		record.recordCertificate(t, 2+notBefore, nil, "10.0.0.1")
	}
	last := record.readLastCertificate(t, "10.0.0.1")
	if expected := 100 + 1; record.readCount != expected {
		t.Errorf("read %d outcomes, expected %d", record.readCount, expected)
	}
	if !last.PublicIPv4 || !slices.Equal(last.ManualNames, []string{"10.0.0.1"}) {
		t.Errorf("trust is %+v, expected that of the first certificate", last.Trust)
	}
}

func TestLateOutcomeDoesNotRestoreDroppedName(t *testing.T) {
	record := &memoryRecord{}
	record.recordCertificate(t, 2, nil, "10.0.0.1")
	record.recordCertificate(t, 1, nil, "10.0.0.1", "10.0.0.2")
	if last := record.readLastCertificate(t, "10.0.0.1", "10.0.0.2"); last.Serial != "2" {
		t.Errorf("last certificate has serial %s, expected 2", last.Serial)
	}
}
