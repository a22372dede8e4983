package policy

import (
	"slices"
	"time"

	"github.com/countersign/countersign/events"
)

func checkNoBlockingClaims(e *evaluation) string {
	var violations []string
	for _, name := range e.names {
		for _, claim := range e.listBlockingClaims(name) {
			if claim.IsName {
				violations = append(violations, name+" is the name of Node "+claim.Node)
			} else {
				violations = append(violations, name+" is listed by Node "+claim.Node+formatEvidence(e, name, &claim))
			}
		}
	}
	return formatList(violations)
}

func formatEvidence(e *evaluation, name string, claim *events.Claim) string {
	if claim.IssuedLater {
		return ", which was issued it later" + e.proof.formatProbeResult(name)
	}
	return e.proof.formatProbeResult(name)
}

// ListContestedNames returns the requested names that another Node's listing blocks.
func ListContestedNames(in *events.Inputs, p *Policy) []string {
	e := newEvaluation(in, p)
	return slices.DeleteFunc(slices.Clone(e.names), func(name string) bool {
		return !slices.ContainsFunc(e.listBlockingClaims(name), func(claim events.Claim) bool { return !claim.IsName })
	})
}

// listCompetingClaims returns the other Nodes' claims on name that the policy does not override. A claim on a Node's
// own name always competes. An address listing never competes with the requester's own Node name.
func (e *evaluation) listCompetingClaims(name string) []events.Claim {
	return slices.DeleteFunc(slices.Clone(e.claims[name]), func(claim events.Claim) bool {
		return !claim.IsName && (e.isNodeName(name) || isClaimOverriddenByPolicy(e, name, &claim))
	})
}

// listBlockingClaims returns the competing claims on name that no evidence overrides.
func (e *evaluation) listBlockingClaims(name string) []events.Claim {
	return slices.DeleteFunc(e.listCompetingClaims(name), func(claim events.Claim) bool {
		return !claim.IsName &&
			(isClaimOverriddenByRenewal(e, name, &claim) || isClaimOverriddenByProof(e, name, &claim))
	})
}

func (e *evaluation) hasBlockingClaim(name string) bool { return len(e.listBlockingClaims(name)) > 0 }

func isClaimOverriddenByPolicy(e *evaluation, name string, claim *events.Claim) bool {
	switch {
	case e.isShared(name):
		return true
	case claim.More: // no facts were gathered about the remaining Nodes
		return false
	case e.isOnMachine(name) && claim.OnMachine != nil && !*claim.OnMachine, e.policy.allowsReuse(claim):
		return true
	}
	// The policy does not constrain a Node that is in no group, so that Node may be the owner.
	claimant := e.policy.getMembership(claim.Node, claim.Labels)
	if len(claimant.groups) == 0 || e.policy.AllowsSharing(claim.Node, name, e.encoded.findAddressesIn(name)) {
		return false
	}
	claimantAddresses := slices.DeleteFunc(e.encoded.findAddressesIn(name), func(address string) bool {
		return !claimant.allowsName(address, nil)
	})
	return !claimant.allowsName(name, claimantAddresses)
}

// allowsReuse reports whether reusedAddresses allows the requester to use the address in claim.
func (p *Policy) allowsReuse(claim *events.Claim) bool {
	down := claim.Down
	return p.ReuseAfter > 0 && down != nil && down.Older && time.Duration(down.Seconds)*time.Second >= p.ReuseAfter
}

// isClaimOverriddenByRenewal implements invariants A and D in docs/rules.md. Without a probe result it reports true, so
// the caller of Decide must first probe the targets of ListProbeTargets.
func isClaimOverriddenByRenewal(e *evaluation, name string, claim *events.Claim) bool {
	return e.isManuallyApproved(name) ||
		e.isRenewed(name) && canOverrideClaim(e, claim) && !claim.IssuedLater && !e.proof.isFromAnotherKubelet(name)
}

// isManuallyApproved reports whether the node renews a name that an operator approved despite another Node's listing.
func (e *evaluation) isManuallyApproved(name string) bool {
	return e.isRenewed(name) && slices.Contains(e.proof.findUnexpiredCertificate(name).ManualNames, name)
}

// isClaimOverriddenByProof implements the table under "Another Node's listing" in docs/rules.md.
func isClaimOverriddenByProof(e *evaluation, name string, claim *events.Claim) bool {
	result := e.proof.getProbeResult(name)
	switch {
	case !canOverrideClaim(e, claim):
		return false
	case e.proof.certifiesName(result, name) && (e.isRenewed(name) || !e.proof.isNew(name)),
		isServedInVersion1(e, name):
		return true
	case !isClaimantDown(claim) || claim.More:
		return false
	case e.proof.isFromRequester(result):
		return true
	}
	return replacesClaimant(e, claim) &&
		(!isDialable(name) || result.Result == events.ProbeNoResponse || e.proof.isProven(name))
}

// canOverrideClaim reports whether any proof could override claim. Control-plane Nodes are sorted first among a name's
// claims, so the result also holds for the Nodes that claim.More represents.
func canOverrideClaim(e *evaluation, claim *events.Claim) bool {
	return !IsControlPlane(claim.Labels) || e.facts.Node != nil && IsControlPlane(e.facts.Node.Labels)
}

// replacesClaimant reports whether the requester is a new or reinstalled machine that replaces the down Node in claim.
func replacesClaimant(e *evaluation, claim *events.Claim) bool {
	isFromClaimant := func(other events.Claim) bool { return other.Node == claim.Node }
	return (claim.Down.Older || claim.Down.BeforeBootstrap) && e.proof.isFirstRequest() &&
		slices.ContainsFunc(e.proof.ProbeResults, func(result events.ProbeResult) bool {
			return slices.ContainsFunc(e.claims[result.Address], isFromClaimant) && e.proof.isProven(result.Address)
		})
}

func isClaimantDown(claim *events.Claim) bool { return claim.Down != nil && claim.Down.Seconds > 0 }
