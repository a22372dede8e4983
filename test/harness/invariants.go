package harness

import (
	"errors"
	"fmt"
	"slices"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

// Expectation describes the expected handling of one CSR.
type Expectation struct {
	// Valid is true if the CSR must be approved, and false if it must not be.
	Valid bool
	// DecisionLost allows a missing decision, for a CSR that may have been decided before the record was deleted.
	DecisionLost bool
	// Merged allows duplicate and reordered outcomes, as caused by independent replicas or an etcd restore.
	Merged bool
}

// CheckInvariants compares the CSRs with the record, and returns up to ten invariant violations. Both inputs must be
// quiescent. It shares no logic with the worker.
func CheckInvariants(csrs []*kube.CSR, record []events.Outcome, expect func(*kube.CSR) Expectation) error {
	var violations []error
	ids := map[string]bool{}
	histories := map[string][]events.Outcome{}
	for _, o := range record {
		if ids[o.ID] {
			violations = append(violations, fmt.Errorf("duplicate outcome: %s", o.ID))
		}
		ids[o.ID] = true
		if !o.DryRun && o.Type != events.Reviewed && o.Data.UID != "" {
			histories[o.Data.UID] = append(histories[o.Data.UID], o)
		}
	}
	merged := false
	for _, csr := range csrs {
		history := histories[string(csr.UID)]
		delete(histories, string(csr.UID))
		expected := expect(csr)
		if expected.Merged {
			merged = true
			history = selectEffectiveOutcomes(csr, history)
		}
		for _, violation := range findViolations(csr, history, expected) {
			violations = append(violations, fmt.Errorf("%s: CSR %q is %s with history %q", violation, csr.Name,
				GetCSRState(csr), sample.FormatHistory(history, csr.Name)))
		}
	}
	for uid, history := range histories {
		last := history[len(history)-1]
		if !isFinal(last) && (!merged || !slices.ContainsFunc(history, isFinal)) {
			violations = append(violations, fmt.Errorf("no final outcome: deleted CSR with UID %s has history %q",
				uid, sample.FormatHistory(history, last.Data.CSR)))
		}
	}
	return errors.Join(violations[:min(len(violations), 10)]...)
}

func isFinal(o events.Outcome) bool {
	return o.Type == events.Verified || o.Type == events.Failed || o.Type == events.Denied
}

// selectEffectiveOutcomes selects from a merged history one outcome for each step that led to the current state of csr.
func selectEffectiveOutcomes(csr *kube.CSR, history []events.Outcome) (selected []events.Outcome) {
	issued, parseErr := csr.ParseCertificate()
	for _, step := range []func(events.Outcome) bool{
		func(o events.Outcome) bool { return o.Data.Verdict == verdictByState[GetCSRState(csr)] },
		func(o events.Outcome) bool { return o.Type == events.Approved },
		func(o events.Outcome) bool {
			return o.Type == events.Issued && parseErr == nil && o.Data.Serial == issued.SerialNumber.Text(16)
		},
		isFinal,
	} {
		if index := slices.IndexFunc(history, step); index >= 0 {
			selected = append(selected, history[index])
		}
	}
	return selected
}

var verdictByState = map[string]events.Verdict{
	"approved": events.Approve, "denied": events.Deny, "pending": events.Hold,
}

func findViolations(csr *kube.CSR, history []events.Outcome, expected Expectation) []string {
	state := GetCSRState(csr)
	counts := map[events.Type]int{}
	var verdict events.Verdict
	var repeated, decidedAfterCondition, wrongSerial bool
	for i, o := range history {
		counts[o.Type]++
		switch o.Type {
		case events.Decided:
			repeated = repeated || i > 0 && history[i-1].Data.Verdict == o.Data.Verdict &&
				slices.Equal(history[i-1].Data.Reasons, o.Data.Reasons)
			decidedAfterCondition = decidedAfterCondition || counts[events.Approved]+counts[events.Denied] > 0
			verdict = o.Data.Verdict
		case events.Issued:
			issued, err := csr.ParseCertificate()
			wrongSerial = err != nil || issued.SerialNumber.Text(16) != o.Data.Serial
		}
	}
	decidedByCountersign := csr.ApprovalCondition() != nil &&
		slices.Contains([]string{events.ApprovedReason, events.DeniedReason}, csr.ApprovalCondition().Reason)
	appliedVerdict := verdictByState[state]
	var found []string
	for violation, present := range map[string]bool{
		"invalid CSR approved":                  state == "approved" && !expected.Valid,
		"valid CSR not approved":                state != "approved" && expected.Valid,
		"approved or denied without a decision": decidedByCountersign && verdict == "" && !expected.DecisionLost,
		"pending without a decision":            state == "pending" && verdict == "",
		"last decision not applied": (decidedByCountersign || state == "pending") && verdict != "" &&
			verdict != appliedVerdict ||
			decidedAfterCondition,
		"duplicate outcome": repeated ||
			max(counts[events.Approved], counts[events.Denied], counts[events.Issued], counts[events.Verified]) > 1,
		"outcome contradicts CSR": wrongSerial || counts[events.Approved] > 0 && state != "approved" ||
			counts[events.Denied] > 0 && state != "denied",
		"missing outcome": state == "approved" && counts[events.Approved] == 0 ||
			len(csr.Status.Certificate) > 0 && counts[events.Issued] == 0,
		"no final outcome": state != "pending" &&
			(len(history) == 0 || !isFinal(history[len(history)-1])),
	} {
		if present {
			found = append(found, violation)
		}
	}
	slices.Sort(found)
	return found
}
