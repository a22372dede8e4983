package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// LeftToPlatform is the reason of a hold on a request that the platform's own approver is expected to decide.
const LeftToPlatform events.Reason = "LeftToPlatform"

// servingRules restrict the names in a serving certificate. A kubelet writes its own Node's addresses, so a name's
// presence there is necessary but not sufficient.
var servingRules = []Rule{{
	Reason: "NameNotOnNode", Effect: events.Hold, applies: isServingWithNode, check: checkEachName(checkNameOnNode),
	formatValue: formatNodeNames,
	Requires:    "each name is the Node's name or one of its addresses",
	Fix:         "wait for the Node to list it, or correct the kubelet's --node-ip or cloud provider",
}, {
	Reason: "ReservedName", Effect: events.Hold, applies: hasNodeIdentity, check: checkEachName(checkNameNotReserved),
	formatValue: formatNames,
	Requires:    "no name is reserved for the cluster, its services or localhost",
	Fix:         reservedNameFix, formatFix: formatReservedNameFix,
}, {
	Reason: "NameOfAnotherNode", Effect: events.Hold, applies: hasNodeIdentity, check: checkNoBlockingClaims,
	formatValue: formatNames,
	Requires: "no other Node has the name or lists it, " +
		"unless the last certificate or a probe shows it is this node's",
	Fix: "delete the other Node if it is stale, correct the wrong Node, or share the address in the policy",
	formatFix: newNameFix("NameOfAnotherNode",
		"delete the other Node if it is stale, or correct the wrong Node",
		(*evaluation).hasBlockingClaim),
}, {
	Reason: "UnrelatedName", Effect: events.Hold, applies: isServingWithNode, check: checkEachName(checkNameRelated),
	formatValue: formatNames,
	Requires: "each DNS name shares the Node's first label, encodes a requested address, is its only UUID name, " +
		"is in its last certificate, or is allowed by the policy or a Machine",
	Fix: "remove it from the Node's addresses, or allow it in a node group's dnsNames",
	formatFix: newNameFix("UnrelatedName", "remove it from the Node's addresses",
		func(e *evaluation, name string) bool { return checkNameRelated(e, name) != "" }),
}, {
	Reason: "UnprovenName", Effect: events.Hold, applies: isServingWithNode, check: checkEachName(checkNameProven),
	formatValue: formatLastCertificate,
	skipped:     func(e *evaluation) bool { return slices.ContainsFunc(e.names, e.needsProof) },
	Requires:    "a name missing from the node's last certificate is proven, or is allowed by the policy or a Machine",
	Fix:         "open the kubelet's port to Countersign, allow the name in the policy, or approve it with --override",
	formatFix: newNameFix("UnprovenName",
		"open the kubelet's port to Countersign, or remove it from the Node's addresses",
		func(e *evaluation, name string) bool { return checkNameProven(e, name) != "" }),
}, {
	Reason: LeftToPlatform, Effect: events.Hold, applies: hasPlatformApprover, check: checkCoveredByPolicy,
	Requires: "on GKE, EKS and AKS, which have their own approver, the policy covers the node",
	Fix:      "wait for the platform's approver, or add the node to a node group",
}}

func isNodeServingRequest(e *evaluation) bool {
	return e.kind.Kind == events.Serving && hasNodeIdentity(e)
}

// isServingWithNode is false if the Node does not exist, to omit findings that are only a consequence of NodeNotFound.
// If NodeNotFound is overridden, the dependent rules must still apply.
func isServingWithNode(e *evaluation) bool {
	return isNodeServingRequest(e) && (e.facts.Node != nil || e.isOverridden(reasonNodeNotFound))
}

func hasPlatformApprover(e *evaluation) bool {
	return e.facts.Platform.HasServingApprover() && hasNodeIdentity(e)
}

// isShared reports whether sharedAddresses allows the node to have name.
func (e *evaluation) isShared(name string) bool {
	return e.policy.AllowsSharing(e.holder.Node, name, e.encoded.findAddressesIn(name))
}

// isAllowedWithoutProof reports whether the policy or a Machine assigns name to the node. Such a name needs no proof,
// and need not resemble the node's name.
func (e *evaluation) isAllowedWithoutProof(name string) bool {
	return e.isOnMachine(name) || e.isShared(name) ||
		e.membership.excludeProofGroups().allowsName(name, e.findOwnedAddressesIn(name))
}

func checkCoveredByPolicy(e *evaluation) string {
	if e.facts.Named || len(e.membership.groups) > 0 || requiresMachine(e) {
		return ""
	}
	return "the cluster is " + formatValue(string(e.facts.Platform))
}

func checkNameOnNode(e *evaluation, name string) string {
	if !e.isOnNode(name) {
		return formatValue(name)
	}
	return ""
}

func checkNameNotReserved(e *evaluation, name string) string {
	if reason := e.policy.CheckNameReserved(name, e.holder.Node, e.facts); reason != "" {
		return formatValue(name) + " is " + reason
	}
	return ""
}

// ContainsUnlistedReservedName reports whether one of the canonical names is reserved, and is not listed by facts.Node.
func (p *Policy) ContainsUnlistedReservedName(names []string, node string, facts *events.Facts) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		isListed := name == node || facts.Node != nil && slices.Contains(facts.Node.Addresses, name)
		return !isListed && p.CheckNameReserved(name, node, facts) != ""
	})
}

func checkNameRelated(e *evaluation, name string) string {
	if isAddress(name) {
		return ""
	}
	isRelated := matchesNodeLabelOrAddress(name, e.holder.Node, e.findOwnedAddressesIn(name)) || isOnlyUUIDName(e, name)
	if IsHostName(name) && (isRelated || e.isAllowedWithoutProof(name) || e.isRenewed(name) ||
		isServedInVersion1(e, name)) {
		return ""
	}
	return formatValue(name)
}
