package policy_test

import (
	"slices"
	"strings"
	"time"
)

// entitlement is a host's complete history, as the invariants in docs/rules.md define it. It shares no code with the
// history package.
type entitlement struct {
	certificates []*certificate
	bootstrapped time.Time
	// isCertified is true if the host has had any certificate since bootstrapped, and isInitialized if it has had one
	// while its Node did not have the uninitialized taint.
	isCertified, isInitialized bool
	isTrustedWithPublic        bool
	manualNames                []string
}

func (h *host) getLastCertificate() *certificate {
	if len(h.certificates) == 0 {
		return &certificate{}
	}
	return h.certificates[len(h.certificates)-1]
}

func (h *host) isTrusted() bool { return !h.isCertified || !h.isInitialized && !h.isUninitialized }

func isPublicAddress(name string) bool { return slices.Contains(publicAddresses, name) }

// addCertificate updates the entitlement of h. contested are the names that a manual approval granted despite a
// listing.
func (h *host) addCertificate(c *certificate, isManual bool, contested []string) {
	if (isManual || h.isTrusted()) && slices.ContainsFunc(c.names, isPublicAddress) {
		h.isTrustedWithPublic = true
	}
	h.isCertified = true
	h.isInitialized = h.isInitialized || !h.isUninitialized
	h.manualNames = slices.DeleteFunc(slices.Concat(h.manualNames, contested), func(name string) bool {
		return !slices.Contains(c.names, name)
	})
	h.certificates = append(h.certificates, c)
}

// expectation is the result that an invariant requires for one name. The zero value allows either result.
type expectation struct {
	invariant string
	isHeld    bool
	// isContested is true if another Node's listing is a reason for the hold.
	isContested bool
}

func expectHold(invariant string) expectation { return expectation{invariant: invariant, isHeld: true} }
func expectPass(invariant string) expectation { return expectation{invariant: invariant} }

func expectContestedHold(invariant string) expectation {
	return expectation{invariant: invariant, isHeld: true, isContested: true}
}

// oracle computes the expectations for one request.
type oracle struct {
	*model
	requester *host
	names     []string
}

func (o oracle) getExpectation(name string) expectation {
	claimants := slices.DeleteFunc(slices.Clone(o.hosts),
		func(h *host) bool { return h == o.requester || !h.listsName(name) })
	last := o.requester.getLastCertificate()
	isNew := !slices.Contains(last.names, name)
	address, isAlias := aliasedAddresses[name]
	switch {
	case name == o.requester.name:
		return expectPass("own name")
	case name == reservedAddress:
		return expectHold("reserved name")
	case slices.ContainsFunc(claimants, func(h *host) bool { return h.name == name }):
		return expectHold("another Node's name")
	case isAlias && !slices.Contains(o.names, address) && (isNew || slices.Contains(last.names, address)):
		return expectHold("B: alias without its address")
	case !isNew && !o.isExpired(last):
		return o.getRenewalExpectation(name, claimants)
	case !isIPAddress(name) && !o.isRelated(name):
		return expectHold("unrelated name")
	case len(claimants) > 0 && isNew:
		return o.getContestedExpectation(name, claimants)
	case len(claimants) > 0:
		if !o.mayRespondAt(name) && !claimants[0].isDown {
			return expectContestedHold("A: expired certificate")
		}
		return expectation{}
	case !isNew:
		return expectPass("name in an expired certificate")
	}
	return o.getNewNameExpectation(name)
}

func (o oracle) isRelated(name string) bool {
	isOtherUUID := func(other string) bool { return other != name && slices.Contains(uuidNames, other) }
	return strings.HasPrefix(name, o.requester.name+".") || slices.Contains(o.names, aliasedAddresses[name]) ||
		slices.Contains(uuidNames, name) && !slices.ContainsFunc(o.names, isOtherUUID)
}

// respondsAt reports whether a probe reaches the requester at address.
func (o oracle) respondsAt(address string) bool {
	return o.responders[address] == o.requester && !o.requester.isQuotaExceeded
}

// mayRespondAt is like respondsAt, but also accepts another kubelet without a certificate, which a probe cannot
// distinguish from the requester's.
func (o oracle) mayRespondAt(address string) bool {
	responder := o.responders[address]
	return o.respondsAt(address) || responder != nil && responder.served == nil && !o.requester.isQuotaExceeded
}

func (o oracle) getRenewalExpectation(name string, claimants []*host) expectation {
	last := o.requester.getLastCertificate()
	responder := o.responders[name]
	isProbed := !o.requester.isQuotaExceeded && responder != nil && responder != o.requester
	isIssuedLater := func(h *host) bool {
		return containsAlias(h.getLastCertificate().names, name) && h.getLastCertificate().issuedAt.After(last.issuedAt)
	}
	isLiveAndIssuedLater := func(h *host) bool { return !h.isDown && isIssuedLater(h) }
	switch {
	case slices.Contains(o.requester.manualNames, name):
		return expectPass("D: manual approval")
	case len(claimants) == 0 && !isIPAddress(name) && !o.isRelated(name):
		return expectPass("D: unrelated name")
	case len(claimants) == 0:
		return expectPass("A: no listing")
	case o.hasControlPlaneClaim(claimants):
		return expectContestedHold("A: control-plane listing")
	case isProbed && responder.served != nil:
		return expectContestedHold("A: another kubelet's certificate")
	case slices.ContainsFunc(claimants, isLiveAndIssuedLater) && !o.respondsAt(name):
		return expectContestedHold("A: issued later")
	case isProbed && !claimants[0].isDown && o.requester.served != nil && o.isFirstAddressReachable():
		return expectContestedHold("A: another kubelet without a certificate")
	case isProbed || slices.ContainsFunc(claimants, isIssuedLater):
		return expectation{}
	}
	return expectPass("A: listing alone")
}

func (o oracle) isFirstAddressReachable() bool {
	return slices.Contains(privateAddresses, o.names[0]) && o.respondsAt(o.names[0])
}

func (o oracle) hasControlPlaneClaim(claimants []*host) bool {
	return !o.requester.isControlPlane && slices.ContainsFunc(claimants, func(h *host) bool { return h.isControlPlane })
}

// getContestedExpectation returns the expectation for a new name that claimants list.
func (o oracle) getContestedExpectation(name string, claimants []*host) expectation {
	isLive := func(h *host) bool { return !h.isDown }
	isLiveHolder := func(h *host) bool { return isLive(h) && containsAlias(h.getLastCertificate().names, name) }
	presentsCertificate := o.respondsAt(name) && o.requester.served != nil
	switch {
	case slices.ContainsFunc(claimants, isLiveHolder):
		return expectContestedHold("B: a live Node's name")
	case slices.ContainsFunc(claimants, isLive):
		return expectContestedHold("a live Node's listing")
	case o.hasControlPlaneClaim(claimants):
		return expectContestedHold("a control-plane Node's listing")
	case presentsCertificate:
		return expectPass("proof at a down Node's address")
	case slices.ContainsFunc(claimants, func(h *host) bool { return !o.mayReplace(h) }):
		return expectContestedHold("a down Node that is not replaced")
	case len(claimants) == 1 && (o.responders[name] == nil || o.respondsAt(name)) && o.isSoleSuccessor(claimants[0]):
		return expectPass("replacement")
	}
	return expectation{}
}

func (o oracle) mayReplace(down *host) bool {
	h := o.requester
	return h.isTrusted() && (h.created.After(down.created) || h.bootstrapped.After(down.created)) &&
		slices.ContainsFunc(o.names, func(name string) bool { return down.listsName(name) && o.mayRespondAt(name) })
}

// isSoleSuccessor reports whether the requester responds at a requested address that down lists and no third host does.
func (o oracle) isSoleSuccessor(down *host) bool {
	return slices.ContainsFunc(o.names, func(name string) bool {
		isThirdClaimant := func(h *host) bool { return h != down && h != o.requester && h.listsName(name) }
		return down.listsName(name) && o.respondsAt(name) && !slices.ContainsFunc(o.hosts, isThirdClaimant)
	})
}

// getNewNameExpectation returns the expectation for a new, related name that no other Node lists.
func (o oracle) getNewNameExpectation(name string) expectation {
	isOtherPublic := func(other string) bool { return other != name && isPublicAddress(other) }
	switch {
	case o.requester.isTrusted():
		return expectPass("C: first request")
	case strings.HasPrefix(name, o.requester.name+"."):
		return expectHold("C: unresolved DNS name")
	case !isIPAddress(name), name == linkLocalAddress:
		return expectPass("C: needs no proof")
	case o.respondsAt(name):
		return expectPass("C: proof")
	case o.mayRespondAt(name):
		return expectation{}
	case !isPublicAddress(name) || slices.ContainsFunc(o.names, isOtherPublic):
		return expectHold("C: no proof")
	case !o.requester.isTrustedWithPublic:
		return expectHold("C: not trusted with a public address")
	case len(o.requester.inCluster) > 0 && !o.isClusterHistoryComplete():
		// The record cannot allow a name that the cluster's remaining CSRs do not allow.
		return expectation{}
	}
	return expectPass("C: public address")
}

// isClusterHistoryComplete reports whether the cluster still has every CSR since the requester's bootstrap.
func (o oracle) isClusterHistoryComplete() bool {
	return !o.requester.inCluster[0].Time.After(o.requester.bootstrapped)
}
