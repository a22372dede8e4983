package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

const defaultBootstrapWindow = 2 * time.Hour

func (c *compiler) compileFile(f *File) *policy.Policy {
	p := &policy.Policy{}
	linesByName := map[string]int{}
	for _, g := range f.NodeGroups {
		if line, isDuplicate := linesByName[g.Name.Value]; isDuplicate && g.Name.Value != "" {
			c.addError(g.Name.Line, fmt.Sprintf("duplicate group name %q: first used on line %d", g.Name.Value, line))
		}
		linesByName[g.Name.Value] = g.Name.Line
		p.Groups = append(p.Groups, policy.Group{
			Name: g.Name.Value, Nodes: c.compilePatterns(g.Nodes, false), Labels: parseValues(c, g.Labels, parseLabel),
			Allowed: c.compileNameSet(g.DNSNames, g.IPRanges), MustResemble: g.MustResemble,
			MaxLifetime: c.compileDuration(g.MaxLifetime), RequireProof: g.RequireProof,
			KubeletPort: int(g.KubeletPort), Requesters: parseValues(c, g.Requesters, parseServiceAccount),
		})
	}
	p.IndexGroups()
	for _, s := range f.SharedAddresses {
		if len(s.DNSNames)+len(s.IPRanges) == 0 && len(s.Nodes) > 0 {
			c.addError(s.Nodes[0].Line, "an entry of sharedAddresses requires ipRanges or dnsNames")
		}
		p.Shared = append(p.Shared, policy.Shared{
			Nodes: c.compilePatterns(s.Nodes, false), NameSet: c.compileNameSet(s.DNSNames, s.IPRanges),
		})
	}
	if f.ReusedAddresses != nil {
		p.ReuseAfter = c.compileDuration(f.ReusedAddresses.DownFor)
	}
	if f.Reserved != nil {
		p.Reserve = policy.NameSet{
			Names:  c.compilePatterns(f.Reserved.DNSNames, false),
			Ranges: parseValues(c, f.Reserved.IPRanges, parseIPRange),
		}
	}
	if f.DNS != nil {
		p.DNS = &policy.DNS{
			Server: parseOptionalValue(c, f.DNS.Server, parseResolver), Except: c.compilePatterns(f.DNS.Except, true),
		}
	}
	if f.Machines != nil {
		p.Machines = c.compileMachines(f.Machines)
	}
	if f.Inventory != nil {
		if f.Machines != nil {
			c.addError(f.Inventory.URL.Line, "inventory and machines are mutually exclusive: remove one")
		}
		p.Machines = c.compileInventory(f.Inventory)
	}
	for _, b := range f.Bootstrap {
		p.Bootstrap = append(p.Bootstrap, c.compileAdmission(b))
	}
	for _, cl := range f.Clusters {
		if len(cl.Users)+len(cl.Groups) == 0 && len(cl.Names) > 0 {
			c.addError(cl.Names[0].Line, "an entry of clusters requires users or groups")
		}
		p.Clusters = append(p.Clusters, c.compileAdmission(Bootstrap{cl.Names, cl.Users, cl.Groups, cl.Rejoin}))
	}
	return p
}

func (c *compiler) compileMachines(m *Machines) *policy.Machines {
	source := policy.MachineSource{
		APIGroup: strings.ToLower(m.API.Value), Namespace: parseOptionalValue(c, m.Namespace, parseObjectName),
		ClusterName: parseOptionalValue(c, m.ClusterName, parseObjectName),
	}
	switch {
	case source.APIGroup == policy.ClusterAPI && m.ClusterName.Value == "":
		c.addError(m.API.Line, "clusterName is required, because a namespace can contain several clusters' Machines")
	case source.APIGroup == policy.OpenShiftMachineAPI && m.ClusterName.Value != "":
		c.addError(m.ClusterName.Line, "clusterName is not valid for OpenShift Machines: remove it")
	case source.APIGroup != policy.ClusterAPI && source.APIGroup != policy.OpenShiftMachineAPI && source.APIGroup != "":
		c.addError(m.API.Line, fmt.Sprintf("invalid api %q: expected %s or %s, without a version",
			m.API.Value, policy.ClusterAPI, policy.OpenShiftMachineAPI))
	}
	return &policy.Machines{
		MachineSource: source, BootstrapWindow: cmp.Or(c.compileDuration(m.BootstrapWindow), defaultBootstrapWindow),
		Except: c.compilePatterns(m.Except, false), AllowProven: m.AllowProven, Rejoin: m.Rejoin,
	}
}

func (c *compiler) compileAdmission(b Bootstrap) policy.Admission {
	parseExactName := func(name string) (string, error) {
		if strings.Contains(name, "*") {
			return "", errPatternNotAllowed
		}
		return name, nil
	}
	return policy.Admission{
		Names: c.compilePatterns(b.Nodes, false), Users: parseValues(c, b.Users, parseExactName),
		Groups: parseValues(c, b.Groups, parseExactName),
		Rejoin: b.Rejoin,
	}
}

func (c *compiler) compileNameSet(names, ranges []Text) policy.NameSet {
	return policy.NameSet{Names: c.compilePatterns(names, true), Ranges: parseValues(c, ranges, parseIPRange)}
}

func (c *compiler) compilePatterns(texts []Text, allowPlaceholders bool) policy.Patterns {
	return parseValues(c, texts, func(text string) (policy.Pattern, error) {
		if _, err := netip.ParseAddr(text); err == nil && allowPlaceholders {
			return policy.Pattern{}, errAddressAsName
		}
		return policy.ParsePattern(text, allowPlaceholders)
	})
}

func (c *compiler) compileDuration(t Text) time.Duration {
	return parseOptionalValue(c, t, func(text string) (time.Duration, error) {
		if d, err := events.ParseDuration(text); err == nil && d >= time.Second {
			return d, nil
		}
		return 0, errDuration
	})
}

// parseOptionalValue returns the zero value if t is absent, and adds a validation error if parse fails.
func parseOptionalValue[T any](c *compiler, t Text, parse func(string) (T, error)) (value T) {
	if t.Value != "" {
		var err error
		if value, err = parse(t.Value); err != nil {
			c.addError(t.Line, fmt.Sprintf("%q: %v", events.Truncate(t.Value, 128), err))
		}
	}
	return value
}

func parseValues[T any](c *compiler, texts []Text, parse func(string) (T, error)) []T {
	var values []T
	for _, t := range texts {
		values = append(values, parseOptionalValue(c, t, parse))
	}
	return values
}

var (
	errPatternNotAllowed = errors.New("users and groups must be exact names, not patterns: use a group")
	errAddressAsName     = errors.New("expected a DNS name: IP addresses are valid only in ipRanges")
	errDuration          = errors.New("expected a duration of at least 1s, such as 5m, 720h or 30d")
)

func parseIPRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap().WithZone("")
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch prefix, err := netip.ParsePrefix(text); {
	case err != nil || prefix.Addr().Is4In6():
		return prefix, errors.New("expected an IP address, or a CIDR range such as 10.0.0.0/24")
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("host bits are set: use %s for the range, or %s for the single address",
			prefix.Masked(), prefix.Addr())
	default:
		return prefix, nil
	}
}

func parseLabel(text string) (string, error) {
	key, value, _ := strings.Cut(text, "=")
	if !kube.IsTrustedLabel(key) || len(content.IsLabelKey(key))+len(content.IsLabelValue(value)) > 0 {
		return "", errors.New("expected a label that a kubelet cannot set, under node-role.kubernetes.io or " +
			"node-restriction.kubernetes.io")
	}
	return key + "=" + value, nil
}

func parseObjectName(text string) (string, error) {
	text = strings.ToLower(text)
	if !events.IsValidNodeName(text) {
		return "", errors.New("expected a DNS subdomain name")
	}
	return text, nil
}

func parseServiceAccount(text string) (string, error) {
	qualifiedName, hasPrefix := strings.CutPrefix(text, "system:serviceaccount:")
	namespace, name, _ := strings.Cut(qualifiedName, ":")
	if !hasPrefix || len(content.IsDNS1123Label(namespace))+len(content.IsDNS1123Subdomain(name)) > 0 {
		return "", errors.New("expected system:serviceaccount:NAMESPACE:NAME, in lowercase and without wildcards")
	}
	return text, nil
}

func parseResolver(text string) (string, error) {
	if strings.EqualFold(text, "system") {
		return "", nil
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr, 53).String(), nil
	}
	if _, err := netip.ParseAddrPort(text); err != nil {
		return "", errors.New("expected system, or an address such as 10.0.0.2:53")
	}
	return text, nil
}
