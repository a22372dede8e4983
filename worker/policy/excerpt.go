package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/countersign/countersign/events"
)

// BuildExcerpt returns a subset of p that decides one request exactly as p does. It is recorded with the decision, so
// that replay does not need the policy file. requestedNames are the request's canonical DNS names and IP addresses.
//
// Every struct is copied and then narrowed, so a field that this function does not mention is recorded in full.
func (p *Policy) BuildExcerpt(in *events.Inputs, holder events.Holder, kind events.Kind,
	requestedNames []string) *Policy {
	node := cmp.Or(in.Facts.Node, &events.Node{})
	names := events.CanonicalizeNames(slices.Concat(requestedNames, node.Addresses, []string{holder.Node}), nil)
	memberships := []membership{p.getMembership(holder.Node, node.Labels)}
	for _, claim := range in.Facts.Claims {
		memberships = append(memberships, p.getMembership(claim.Node, claim.Labels))
	}

	excerpt := *p
	excerpt.Groups = nil
	excerpt.index = nil
	if kind == events.Serving || in.Request.ExpirationSeconds > 0 {
		excerpt.Groups = p.narrowGroups(memberships, names)
	}
	excerpt.Shared = narrowSharedEntries(p.Shared, memberships, names)
	excerpt.Reserve = p.Reserve.narrowRanges(names)
	excerpt.Reserve.Names = slices.DeleteFunc(slices.Clone(p.Reserve.Names), func(pattern Pattern) bool {
		return !slices.ContainsFunc(names, Patterns{pattern}.matchName)
	})
	if p.Machines != nil {
		excerpt.Machines = new(*p.Machines)
		excerpt.Machines.Except = p.Machines.Except.narrowToName(holder.Node)
	}
	excerpt.Bootstrap = narrowAdmissions(p.Bootstrap, holder.Node, &in.Request)
	excerpt.Clusters = narrowAdmissions(p.Clusters, *cmp.Or(in.Request.ClusterLabel, new("")), &in.Request)
	return &excerpt
}

// narrowToName returns a pattern that matches only name, or nil if ps does not match name.
func (ps Patterns) narrowToName(name string) Patterns {
	if name == "" || !ps.matchName(name) {
		return nil
	}
	return Patterns{newLiteralPattern(name)}
}

// narrowRanges returns a copy of s without the ranges that contain none of names.
func (s *NameSet) narrowRanges(names []string) NameSet {
	narrowed := *s
	narrowed.Ranges = slices.DeleteFunc(slices.Clone(s.Ranges), func(prefix netip.Prefix) bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			addr, err := netip.ParseAddr(name)
			return err == nil && prefix.Contains(addr)
		})
	})
	return narrowed
}

// narrowGroups returns a copy of each group in memberships, restricted to that node. memberships[0] is the requester's.
func (p *Policy) narrowGroups(memberships []membership, names []string) []Group {
	var groups []Group
	for _, m := range memberships {
		for _, group := range m.groups {
			narrowed := *group
			narrowed.Nodes = group.Nodes.narrowToName(m.node)
			narrowed.Allowed = group.Allowed.narrowRanges(names)
			groups = append(groups, narrowed)
		}
	}
	// A group without nodes preserves the NoNodeGroup hold and the lifetime limit of a requester in no group.
	if len(p.Groups) > 0 && len(memberships[0].groups) == 0 {
		strictest := p.findStrictestGroup()
		strictest.Nodes = nil
		strictest.Allowed = NameSet{}
		groups = append(groups, strictest)
	}
	return groups
}

func narrowSharedEntries(entries []Shared, memberships []membership, names []string) []Shared {
	var narrowed []Shared
	for _, entry := range entries {
		var nodes Patterns
		for _, m := range memberships {
			nodes = append(nodes, entry.Nodes.narrowToName(m.node)...)
		}
		if nodes != nil {
			entry.Nodes = nodes
			entry.NameSet = entry.narrowRanges(names)
			narrowed = append(narrowed, entry)
		}
	}
	return narrowed
}

func narrowAdmissions(admissions []Admission, name string, r *events.Request) []Admission {
	var narrowed []Admission
	for _, admission := range admissions {
		if !admission.admitsRequest(name, r) {
			continue
		}
		admission.Names = Patterns{newLiteralPattern(name)}
		if admission.listsRequester(r) {
			admission.Users = []string{r.Username}
			admission.Groups = nil
		}
		narrowed = append(narrowed, admission)
	}
	return narrowed
}
