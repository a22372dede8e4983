package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// DecideEachName calls probe, which adds results to in, until no target remains. It then returns the decision and the
// names that a serving rule holds. For speed, it parses the request once and skips its signature check.
func DecideEachName(in *events.Inputs, p *Policy, probe func(ProbeTargets)) (Decision, []string) {
	e := newEvaluation(in, p)
	e.verifySignature = func() error { return nil }
	for targets := listProbeTargets(e); !targets.IsEmpty(); targets = listProbeTargets(e) {
		probe(targets)
		e.proof.certified = nil
	}
	return e.applyRules(func(*Rule, string) {}), slices.DeleteFunc(slices.Clone(e.names), func(name string) bool {
		return !isHeldByAnotherRule(e, name) && !e.needsProof(name)
	})
}
