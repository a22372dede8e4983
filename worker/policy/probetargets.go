package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// ProbeTargets lists the probes and DNS lookups that must complete before a serving decision is final.
type ProbeTargets struct {
	Addresses []string // to probe, in priority order
	Names     []string // to resolve
}

// IsEmpty reports whether no probe or lookup remains.
func (t ProbeTargets) IsEmpty() bool { return len(t.Addresses)+len(t.Names) == 0 }

// maxServedCertificateProbes limits the addresses that are probed only to read the certificate that the kubelet serves.
const maxServedCertificateProbes = 3

// ListProbeTargets returns the probes and lookups that could change the decision and whose results are absent from in.
// A result can add further targets. A typical first request or renewal has none. Every target is listed by the Node,
// and is neither reserved nor excluded by p.
func ListProbeTargets(in *events.Inputs, p *Policy) ProbeTargets {
	return listProbeTargets(newEvaluation(in, p))
}

func listProbeTargets(e *evaluation) ProbeTargets {
	var targets ProbeTargets
	if !isServingWithNode(e) || e.facts.Proof == nil || checkAuthorization(e) != "" {
		return targets
	}
	var candidates []string
	needsServedCertificate := e.proof.RecordUnreadable
	for _, name := range e.names {
		if !isProvable(e, name) {
			continue
		}
		needsServedCertificate = needsServedCertificate || dependsOnServedCertificate(e, name)
		switch {
		case isDialable(name):
			if isContested(e, name) || e.needsProof(name) || e.isHeldByMachine(name) {
				candidates = append(candidates, name)
			}
		case e.hasBlockingClaim(name), checkNameRelated(e, name) != "":
			// No DNS lookup can allow name.
		case e.needsProof(name) && e.findResolution(name) == nil:
			targets.Names = append(targets.Names, name)
		case e.needsProof(name):
			candidates = append(candidates, e.findResolution(name).Addresses...)
		}
	}
	dialable := slices.DeleteFunc(slices.Clone(e.names), func(name string) bool {
		return !isDialable(name) || !isProvable(e, name)
	})
	if needsServedCertificate {
		candidates = append(candidates, selectReachableAddresses(dialable)...)
	}
	for _, address := range candidates {
		if containsSorted(dialable, address) && e.proof.getProbeResult(address).Result == "" &&
			!slices.Contains(targets.Addresses, address) {
			targets.Addresses = append(targets.Addresses, address)
		}
	}
	return targets
}

// isContested reports whether a probe of address could override or confirm another Node's listing. On a first request
// the result also determines whether the requester replaces that Node.
func isContested(e *evaluation, address string) bool {
	isOverridable := func(claim events.Claim) bool { return !claim.IsName && canOverrideClaim(e, &claim) }
	return slices.ContainsFunc(e.listCompetingClaims(address), isOverridable) &&
		(!e.isManuallyApproved(address) || e.proof.isFirstRequest())
}

// dependsOnServedCertificate reports whether the certificate that the kubelet serves could change the result for a name
// in the last certificate: by verifying that certificate, or by showing that a kubelet without one is another node's.
func dependsOnServedCertificate(e *evaluation, name string) bool {
	if e.isRenewed(name) {
		return e.proof.getProbeResult(name).Result == events.ProbeNoCertificate && isContested(e, name)
	}
	certificate := e.proof.findUnexpiredCertificate(name)
	return certificate != nil && !certificate.Verified && (e.hasBlockingClaim(name) || checkNameRelated(e, name) != "")
}

// isProvable reports whether any probe result could allow the node to have name.
func isProvable(e *evaluation, name string) bool {
	isExcludedByMachine := e.isHeldByMachine(name) && !e.policy.Machines.AllowProven
	return e.isOnNode(name) && checkNameNotReserved(e, name) == "" && checkNameAllowedByGroup(e, name) == "" &&
		!isExcludedByMachine
}

// selectReachableAddresses prefers private addresses, because a firewall often blocks probes to public ones.
func selectReachableAddresses(addresses []string) []string {
	private := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return !isPrivateIPv4(address) })
	ordered := append(private, slices.DeleteFunc(slices.Clone(addresses), isPrivateIPv4)...)
	return ordered[:min(len(ordered), maxServedCertificateProbes)]
}
