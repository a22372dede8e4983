package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// checkNameProven skips a name that another rule holds, so that each name is reported once and overriding that rule is
// sufficient to approve the name.
func checkNameProven(e *evaluation, name string) string {
	if !e.needsProof(name) || isHeldByAnotherRule(e, name) {
		return ""
	}
	violation := formatValue(name) + " is new"
	if isAddress(name) {
		return violation + e.proof.formatProbeResult(name)
	}
	resolution := e.findResolution(name)
	switch {
	case resolution == nil:
		return violation
	case resolution.Error != "":
		return violation + " and could not be resolved: " + formatValue(resolution.Error)
	case len(resolution.Addresses) == 0:
		return violation + " and does not resolve"
	}
	index := slices.IndexFunc(resolution.Addresses, func(address string) bool { return !e.proof.isProven(address) })
	address := resolution.Addresses[index]
	return violation + " and resolves to " + address + e.proof.formatProbeResult(address)
}

// needsProof reports whether name is missing from one of the node's last certificates, and no evidence allows it yet.
func (e *evaluation) needsProof(name string) bool {
	switch {
	case e.proof.isFirstRequest(), !e.proof.isNew(name), e.isRenewed(name), e.isAllowedWithoutProof(name),
		isReusedAddress(e, name):
		return false
	case isAddress(name):
		return !isLinkLocal(name) && !e.proof.isProven(name) && !isTrustedPublicAddress(e, name)
	}
	return !e.isNodeName(name) && !isOnlyUUIDName(e, name) && !encodesRequestedAddress(e, name) &&
		!resolvesToProvenAddresses(e, name)
}

// isRenewed reports whether name is in the node's unexpired last certificate. The record is not trusted, so that
// certificate must be verified, or the kubelet must serve the name. A name that encodes an address is renewed only
// together with that address.
func (e *evaluation) isRenewed(name string) bool {
	certificate := e.proof.findUnexpiredCertificate(name)
	if certificate == nil || !certificate.Verified && !e.proof.isServed(name) || e.usesVersion1Rules() {
		return false
	}
	return matchesNodeLabelOrAddress(name, e.holder.Node, nil) || encodesRequestedAddress(e, name) ||
		!matchesNodeLabelOrAddress(name, e.holder.Node, e.proof.findCertifiedAddressesIn(name))
}

func isHeldByAnotherRule(e *evaluation, name string) bool {
	return !e.isOnNode(name) || checkNameNotReserved(e, name) != "" || e.hasBlockingClaim(name) ||
		checkNameRelated(e, name) != "" || checkNameAllowedByGroup(e, name) != "" || e.isHeldByMachine(name)
}

func isReusedAddress(e *evaluation, name string) bool {
	return slices.ContainsFunc(e.claims[name], func(claim events.Claim) bool { return e.policy.allowsReuse(&claim) })
}

// isTrustedPublicAddress reports whether address is the only public IPv4 address of a node that was trusted with one. A
// cloud instance's public address can change, and a firewall usually blocks probes to it.
func isTrustedPublicAddress(e *evaluation, address string) bool {
	isOtherPublic := func(name string) bool { return name != address && isPublicIPv4(name) }
	isUntrusted := func(last events.Certificate) bool {
		if e.usesVersion1Rules() {
			return !allowsPublicAddressInVersion1(e, address, last.Names)
		}
		return !last.PublicIPv4
	}
	return isPublicIPv4(address) && !slices.ContainsFunc(e.names, isOtherPublic) &&
		!slices.ContainsFunc(e.proof.listLastCertificates(), isUntrusted)
}

// isOnlyUUIDName reports whether name is the request's only UUID name. Some providers name each server by its ID.
func isOnlyUUIDName(e *evaluation, name string) bool {
	isOtherUUIDName := func(other string) bool { return other != name && IsUUIDName(other) }
	return IsUUIDName(name) && !slices.ContainsFunc(e.names, isOtherUUIDName)
}

func encodesRequestedAddress(e *evaluation, name string) bool {
	return slices.ContainsFunc(e.encoded.findAddressesIn(name), func(address string) bool {
		return containsSorted(e.names, address) && encodesAddress(getFirstLabel(name), address)
	})
}

// resolvesToProvenAddresses reports whether name resolves only to proven addresses. If the policy requires name to
// resolve, any requested address is also accepted, because the rules check each of those separately.
func resolvesToProvenAddresses(e *evaluation, name string) bool {
	resolution := e.findResolution(name)
	isRequired := e.getRequiredResolution(name) != nil
	isUnproven := func(address string) bool {
		return !e.proof.isProven(address) && (!isRequired || !containsSorted(e.names, address))
	}
	return resolution != nil && resolution.Error == "" && len(resolution.Addresses) > 0 &&
		!slices.ContainsFunc(resolution.Addresses, isUnproven)
}
