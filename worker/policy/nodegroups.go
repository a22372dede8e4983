package policy

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
)

// nodeGroupRules apply to serving requests if the policy has node groups.
var nodeGroupRules = []Rule{{
	Reason: "NoNodeGroup", Effect: events.Hold, applies: usesNodeGroups, check: checkInNodeGroup,
	formatValue: formatGroups,
	Requires:    "the node is in one of the policy's node groups",
	Fix:         "add the node to a node group",
}, {
	Reason: "NotAllowedByGroup", Effect: events.Hold, applies: usesNodeGroups,
	check: checkEachName(checkNameAllowedByGroup), formatValue: formatNames, skipped: skipIfViolated(checkInNodeGroup),
	Requires: "each name and address is allowed by one of the node's groups, or by sharedAddresses",
	Fix:      "remove it from the Node's addresses, or widen the group's dnsNames or ipRanges",
}}

var lifetimeRule = Rule{
	Reason: "LifetimeTooLong", Effect: events.Hold, applies: hasLimitedLifetime, check: checkLifetime,
	formatValue: formatLifetime,
	Requires:    "a requested lifetime is at most the group's maxLifetime",
	Fix:         "request a shorter lifetime, or raise maxLifetime",
}

func usesNodeGroups(e *evaluation) bool { return len(e.policy.Groups) > 0 && isServingWithNode(e) }

func hasLimitedLifetime(e *evaluation) bool {
	return len(e.policy.Groups) > 0 && e.ExpirationSeconds > 0 && hasNodeIdentity(e)
}

func checkInNodeGroup(e *evaluation) string {
	if len(e.membership.groups) == 0 {
		return e.holder.Node
	}
	return ""
}

func checkNameAllowedByGroup(e *evaluation, name string) string {
	if len(e.membership.groups) == 0 || e.isShared(name) ||
		e.membership.allowsName(name, e.findOwnedAddressesIn(name)) {
		return ""
	}
	return formatValue(name)
}

func checkLifetime(e *evaluation) string {
	// A node in no group gets the strictest limit, so that leaving a group never raises its limit.
	limit := e.policy.findStrictestGroup().getLifetimeLimit()
	for _, group := range e.membership.groups {
		limit = max(limit, group.getLifetimeLimit())
	}
	if time.Duration(e.ExpirationSeconds)*time.Second > limit {
		return formatLifetime(e) + " exceeds " + limit.String()
	}
	return ""
}

func (g Group) getLifetimeLimit() time.Duration {
	if g.MaxLifetime == 0 {
		return math.MaxInt64
	}
	return g.MaxLifetime
}

// findStrictestGroup returns the group with the shortest lifetime limit. p.Groups must not be empty.
func (p *Policy) findStrictestGroup() Group {
	return slices.MinFunc(p.Groups, func(a, b Group) int {
		return cmp.Compare(a.getLifetimeLimit(), b.getLifetimeLimit())
	})
}

// membership is a node and the node groups that it belongs to.
type membership struct {
	node   string
	groups []*Group
}

func (p *Policy) getMembership(node string, labels []string) membership {
	m := membership{node: node}
	isMissing := func(label string) bool { return !slices.Contains(labels, label) }
	for _, i := range p.listCandidateGroups(node) {
		if group := &p.Groups[i]; group.Nodes.matchName(node) && !slices.ContainsFunc(group.Labels, isMissing) {
			m.groups = append(m.groups, group)
		}
	}
	return m
}

// GetKubeletPort returns the kubeletPort of the first of node's groups that has one, or 0.
func (p *Policy) GetKubeletPort(node string, labels []string) int {
	return p.getMembership(node, labels).getKubeletPort()
}

func (m membership) getKubeletPort() int {
	for _, group := range m.groups {
		if group.KubeletPort != 0 {
			return group.KubeletPort
		}
	}
	return 0
}

// IsGroupRequester reports whether one of node's groups allows user to request node's serving certificate.
func (p *Policy) IsGroupRequester(user, node string, facts *events.Facts) bool {
	return p.getMembership(node, cmp.Or(facts.Node, &events.Node{}).Labels).listsRequester(user)
}

func (m membership) listsRequester(user string) bool {
	return slices.ContainsFunc(m.groups, func(group *Group) bool { return slices.Contains(group.Requesters, user) })
}

// excludeProofGroups returns m without the groups that set RequireProof.
func (m membership) excludeProofGroups() membership {
	m.groups = slices.DeleteFunc(slices.Clone(m.groups), func(g *Group) bool { return g.RequireProof })
	return m
}

// allowsName reports whether one of the node's groups allows name. addresses are the node's own IP addresses.
func (m membership) allowsName(name string, addresses []string) bool {
	return slices.ContainsFunc(m.groups, func(group *Group) bool {
		hasPatterns := len(group.Allowed.Names) > 0
		switch {
		case isAddress(name):
			return group.Allowed.containsName(name, m.node, nil)
		case (!hasPatterns || group.MustResemble) && !matchesNodeLabelOrAddress(name, m.node, addresses):
			return false
		}
		return !hasPatterns || group.Allowed.containsName(name, m.node, addresses)
	})
}
