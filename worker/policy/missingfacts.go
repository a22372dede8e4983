package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// ListMissingFacts describes the facts that p requires and that are absent from in, for example because in was recorded
// under another policy. Decide treats a missing fact as a violation.
func (p *Policy) ListMissingFacts(in *events.Inputs) []string {
	e := newEvaluation(in, p)
	var missing []string
	addIfMissing := func(fact string, isMissing bool) {
		if isMissing {
			missing = append(missing, fact)
		}
	}
	bootstrapNeedsMachine := p.Machines != nil && e.kind.Kind == events.Bootstrap && hasNodeIdentity(e) &&
		(!p.Machines.FromInventory || !p.Machines.Except.matchName(e.holder.Node)) && checkNodeExpected(e) != ""
	addIfMissing("the node's Machine", (requiresMachine(e) || bootstrapNeedsMachine) && in.Facts.Machines == nil)

	targets := listProbeTargets(e)
	isUnresolved := func(name string) bool {
		return e.getRequiredResolution(name) != nil && e.findResolution(name) == nil
	}
	addIfMissing("DNS answers", len(targets.Names) > 0 || usesDNS(e) && slices.ContainsFunc(e.names, isUnresolved))
	port := e.membership.getKubeletPort()
	isFromOtherPort := func(result events.ProbeResult) bool { return port != 0 && result.Port != port }
	addIfMissing("probe results for the node's addresses",
		len(targets.Addresses) > 0 || slices.ContainsFunc(e.proof.ProbeResults, isFromOtherPort))

	needsLease := func(claim events.Claim) bool {
		return !claim.IsName && claim.Down == nil && !isClaimOverriddenByPolicy(e, claim.Name, &claim)
	}
	addIfMissing("the other Node's Lease", p.ReuseAfter > 0 && slices.ContainsFunc(in.Facts.Claims, needsLease))
	addIfMissing("the ManagedCluster", isExpectedCluster(e) && in.Facts.ManagedCluster == nil)
	return missing
}
