package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// Each invariant is violated deliberately, in the cluster or in a copy of the record.
func TestInvariantCheckerDetectsViolations(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		signer := w.StartControllers("csrsigning")
		service := w.StartService("run")
		w.generateLoad(harness.NewFakeKubelet(w.Cluster, ""), 0, 11, func() {})
		w.waitForInvariants(false)
		service.Stop()
		signer.Kill()
		validRecord := w.readRecord()
		assertViolated := func(record []events.Outcome, violation string) {
			err := harness.CheckInvariants(w.ListCSRs(), record, func(csr *kube.CSR) harness.Expectation {
				return harness.Expectation{Valid: isValidCSR(csr)}
			})
			assertContains(t, fmt.Sprint(err), violation)
		}
		removeOutcome := func(outcomeType events.Type) []events.Outcome {
			return slices.DeleteFunc(slices.Clone(validRecord), func(o events.Outcome) bool {
				return o.Type == outcomeType && o.Data.CSR == "n-1"
			})
		}
		appendModified := func(outcomeType events.Type, modify func(*events.Outcome)) []events.Outcome {
			extra := validRecord[slices.IndexFunc(validRecord,
				func(o events.Outcome) bool { return o.Type == outcomeType && o.Data.CSR == "n-1" })]
			modify(&extra)
			return append(slices.Clone(validRecord), extra)
		}
		assertViolated(removeOutcome(events.Decided), "approved or denied without a decision")
		assertViolated(removeOutcome(events.Issued), "missing outcome")
		assertViolated(removeOutcome(events.Verified), "no final outcome")
		assertViolated(appendModified(events.Verified, func(o *events.Outcome) {
			o.ID += "-again"
		}), "duplicate outcome")
		assertViolated(appendModified(events.Decided, func(o *events.Outcome) {
			o.ID = "late"
			o.Data.Verdict = events.Hold
		}),
			"last decision not applied")
		assertViolated(appendModified(events.Issued, func(o *events.Outcome) { o.ID, o.Data.Serial = "made-up", "1" }),
			"outcome contradicts CSR")
		w.RunCommand(w.NewKubectl("certificate", "approve", "bad-n-10"))
		assertViolated(validRecord, "invalid CSR approved")
		w.SubmitCSR(sample.NewNumberedNode("n", 1).NewRenewalRequest())
		assertViolated(validRecord, "valid CSR not approved")
		assertViolated(validRecord, "pending without a decision")
	})
}
