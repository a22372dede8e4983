package policygen

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// suggestedGroup collects the Nodes whose names match one pattern.
type suggestedGroup struct {
	nodes, ranges, names []string
	// excluded describes the names and addresses that the group does not allow.
	excluded []string
}

// SuggestPolicy returns a commented policy file that allows nodes. checkReserved returns the reason that a node may not
// have a name, or "".
func SuggestPolicy(nodes []*kube.Node, checkReserved func(node, name string) string) string {
	groups := map[string]*suggestedGroup{}
	nodesByName := map[string][]string{}
	slices.SortFunc(nodes, func(a, b *kube.Node) int { return strings.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		pattern := generalizeName(node.Name)
		if groups[pattern] == nil {
			groups[pattern] = &suggestedGroup{}
		}
		groups[pattern].addNode(node, checkReserved)
		for _, name := range node.Names() {
			nodesByName[name] = append(nodesByName[name], node.Name)
		}
	}

	var out strings.Builder
	fmt.Fprintf(&out, "# Generated from %d Nodes. Kubelets write their own addresses, so verify these "+
		"values.\nversion: 1\n", len(nodes))
	if len(groups) > 0 {
		out.WriteString("\n# A node in no group gets no serving certificate. Widen the ranges to the subnets that " +
			"new nodes come from.\nnodeGroups:\n")
	}
	for i, pattern := range slices.Sorted(maps.Keys(groups)) {
		groups[pattern].writeYAML(&out, i+1, pattern)
	}
	for _, name := range slices.Sorted(maps.Keys(nodesByName)) {
		if nodes := nodesByName[name]; len(nodes) > 1 {
			fmt.Fprintf(&out, "\n# %d Nodes list %q, including %s. If intended, add it under sharedAddresses.\n",
				len(nodes), name, nodes[0])
		}
	}
	out.WriteString("\n# To approve new nodes' first requests too, list the expected names:\n# bootstrap:\n# - " +
		"nodes: [\"worker-*\"]\n")
	return out.String()
}

func (s *suggestedGroup) addNode(node *kube.Node, checkReserved func(node, name string) string) {
	s.nodes = append(s.nodes, node.Name)
	names := node.Names()
	for _, name := range names {
		addr, err := netip.ParseAddr(name)
		reason := checkReserved(node.Name, name)
		switch {
		case reason == "" && err == nil:
			bits := 64
			if addr.Is4() {
				bits = 24
			}
			s.ranges = append(s.ranges, netip.PrefixFrom(addr, bits).Masked().String())
		case reason == "" && buildNameTemplate(name, node.Name, names) != "":
			s.names = append(s.names, buildNameTemplate(name, node.Name, names))
		case reason == "":
			reason = "unrelated to the node's name"
			fallthrough
		default:
			s.excluded = append(s.excluded, fmt.Sprintf("%q of %s is %s", name, node.Name, reason))
		}
	}
}

func (s *suggestedGroup) writeYAML(out *strings.Builder, number int, pattern string) {
	fmt.Fprintf(out, "- name: group-%d # %d of the Nodes, such as %s\n  nodes: [%q]\n", number, len(s.nodes),
		s.nodes[0], pattern)
	if len(s.ranges) == 0 {
		out.WriteString("  # These Nodes list no usable address, and this range is reserved.\n")
		s.ranges = []string{"0.0.0.0/32"}
	}
	fmt.Fprintf(out, "  ipRanges: %s\n", formatFlowList(s.ranges))
	if len(s.names) > 0 {
		fmt.Fprintf(out, "  dnsNames: %s\n", formatFlowList(s.names))
	}
	out.WriteString("  requireProof: true # remove if Countersign cannot reach these kubelets\n")
	for _, exclusion := range s.excluded[:min(len(s.excluded), 5)] {
		fmt.Fprintf(out, "  # Excluded: %s.\n", exclusion)
	}
}

func formatFlowList(values []string) string {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	for i, value := range values {
		values[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(values, ", ") + "]"
}

var (
	namePartPattern     = regexp.MustCompile(`[a-z0-9]+`)
	numberedPartPattern = regexp.MustCompile(`^([a-z]*)[0-9]{1,4}$`)
)

// generalizeName returns a pattern for name in which the numbers and random parts of the first label are wildcards.
func generalizeName(name string) string {
	host, domain, _ := strings.Cut(name, ".")
	if _, err := netip.ParseAddr(name); err == nil {
		return `/[0-9]+(\.[0-9]+){3}/`
	}
	pattern := namePartPattern.ReplaceAllStringFunc(host, func(part string) string {
		if match := numberedPartPattern.FindStringSubmatch(part); match != nil {
			return match[1] + "[0-9]+"
		}
		if len(part) >= 5 && (strings.ContainsAny(part, "0123456789") || !strings.ContainsAny(part, "aeiouy")) {
			return fmt.Sprintf("[a-z0-9]{%d}", len(part))
		}
		return part
	})
	if pattern == host {
		return name
	}
	if domain != "" {
		pattern += regexp.QuoteMeta("." + domain)
	}
	return "/" + pattern + "/"
}

// buildNameTemplate returns a pattern with a placeholder for the DNS name, or "" if it derives from neither node nor
// addresses.
func buildNameTemplate(name, node string, addresses []string) string {
	label, _, _ := strings.Cut(name, ".")
	host, _, _ := strings.Cut(node, ".")
	switch {
	case !policy.IsHostName(name):
		return ""
	case name == node:
		return "{node}"
	case label == host:
		return "{host}" + name[len(label):]
	case policy.IsUUIDName(name):
		return "????????-????-????-????-????????????" + name[len(label):]
	}
	for _, address := range addresses {
		dashed := "-" + strings.NewReplacer(".", "-", ":", "-").Replace(address) + "-"
		if _, err := netip.ParseAddr(address); err == nil && strings.Contains("-"+label+"-", dashed) {
			return strings.Trim(strings.Replace("-"+label+"-", dashed, "-{ip}-", 1), "-") + name[len(label):]
		}
	}
	return ""
}
