package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

const (
	inAPIServerCertificate = "in the API server's certificate"
	reservedNameFix        = "remove it from the Node's addresses, or add the control-plane label to a " +
		"control-plane Node"
)

// formatReservedNameFix is the Rule.formatFix of ReservedName.
func formatReservedNameFix(e *evaluation) string {
	isInCertificate := func(name string) bool {
		return e.policy.CheckNameReserved(name, e.holder.Node, e.facts) == inAPIServerCertificate
	}
	if slices.ContainsFunc(e.names, isInCertificate) {
		return reservedNameFix + "; if the API server does not use the name, remove it from certSANs and reissue the " +
			"API server's certificate"
	}
	return reservedNameFix
}

// CheckNameReserved returns the reason that node may not have the canonical name, or "" if name is not reserved.
func (p *Policy) CheckNameReserved(name, node string, facts *events.Facts) string {
	return cmp.Or(p.checkKnownReservations(name, node, facts), p.checkInferredServiceRange(name, node, facts))
}

// CheckNameDialable returns the reason that probes must not dial name, which node lists, or "" if they may.
func (p *Policy) CheckNameDialable(name, node string, facts *events.Facts) string {
	if isLinkLocal(name) {
		return "a link-local address"
	}
	return p.checkKnownReservations(name, node, facts)
}

// checkInferredServiceRange reserves the addresses in facts.LikelyServiceCIDRs. It exempts an address that is on node's
// Machine, or in a range of node's groups that excludes the kubernetes Service.
func (p *Policy) checkInferredServiceRange(name, node string, facts *events.Facts) string {
	addr, _ := netip.ParseAddr(name)
	for _, cidr := range facts.LikelyServiceCIDRs {
		inferred, _ := netip.ParsePrefix(cidr)
		isNodeRange := func(r netip.Prefix) bool { return r.Contains(addr) && !r.Contains(inferred.Addr().Next()) }
		isInGroup := func(g *Group) bool { return slices.ContainsFunc(g.Allowed.Ranges, isNodeRange) }
		isOnMachine := func(m events.Machine) bool { return p.Machines != nil && slices.Contains(m.Addresses, name) }
		if inferred.Contains(addr) &&
			!slices.ContainsFunc(p.getMembership(node, cmp.Or(facts.Node, &events.Node{}).Labels).groups, isInGroup) &&
			!slices.ContainsFunc(cmp.Or(facts.Machines, &events.Machines{}).Found, isOnMachine) {
			return "in " + cidr + ", which may be the service range: if nodes use this range, add a node group for " +
				"them to the policy"
		}
	}
	return ""
}

func (p *Policy) checkKnownReservations(name, node string, facts *events.Facts) string {
	if p.Reserve.containsName(name, node, nil) {
		return "reserved by the policy"
	}
	var reason string
	if addr, err := netip.ParseAddr(name); err == nil {
		reason = checkReservedAddress(addr, facts.ServiceCIDRs)
	} else {
		reason = checkReservedDNSName(name)
	}
	if reason == "" && isAPIServerName(name, facts.APIServerNames) && !isOnControlPlaneNode(name, node, facts.Node) {
		return inAPIServerCertificate
	}
	return reason
}

func checkReservedAddress(addr netip.Addr, serviceCIDRs []string) string {
	switch {
	case addr.IsLoopback():
		return "a loopback address"
	case addr.IsMulticast():
		return "a multicast address"
	case addr.IsLinkLocalUnicast() && addr.Is4(): // cloud metadata services use this range
		return "a link-local address"
	case addr.IsUnspecified():
		return "the unspecified address"
	}
	for _, cidr := range serviceCIDRs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil && prefix.Contains(addr) {
			return "in the service range " + cidr
		}
	}
	return ""
}

func checkReservedDNSName(name string) string {
	dotted := "." + name + "."
	switch {
	case strings.Contains(name, "*"):
		return "a wildcard"
	case strings.HasPrefix(dotted, ".localhost."), strings.HasSuffix(dotted, ".localhost."):
		return "a localhost name"
	case name == "kubernetes", strings.HasPrefix(dotted, ".kubernetes.default."),
		strings.HasSuffix(dotted, ".kubernetes.default."):
		return "the API server's service"
	case strings.Contains(dotted, ".svc."):
		return "a service's name"
	}
	return ""
}

// isAPIServerName reports whether name matches one of serverNames, exactly or by wildcard.
func isAPIServerName(name string, serverNames []string) bool {
	_, parent, _ := strings.Cut(name, ".")
	return slices.ContainsFunc(serverNames, func(serverName string) bool {
		serverName = events.CanonicalizeName(serverName)
		return serverName == name || serverName == "*."+parent
	})
}

// isOnControlPlaneNode reports whether node is a control-plane Node that has name as its name or as an address.
func isOnControlPlaneNode(name, nodeName string, node *events.Node) bool {
	equalsName := func(address string) bool { return events.CanonicalizeName(address) == name }
	return node != nil && IsControlPlane(node.Labels) &&
		(equalsName(nodeName) || slices.ContainsFunc(node.Addresses, equalsName))
}

// IsControlPlane reports whether labels, which are key=value pairs, mark a control-plane Node.
func IsControlPlane(labels []string) bool {
	return slices.ContainsFunc(labels, func(label string) bool {
		return strings.HasPrefix(label, "node-role.kubernetes.io/control-plane=")
	})
}
