package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// matchesNodeLabelOrAddress reports whether the first label of the DNS name equals that of node, or encodes one of
// addresses.
func matchesNodeLabelOrAddress(name, node string, addresses []string) bool {
	label := getFirstLabel(name)
	return !isAddress(node) && label == getFirstLabel(node) ||
		slices.ContainsFunc(addresses, func(address string) bool { return encodesAddress(label, address) })
}

var dashReplacer = strings.NewReplacer(".", "-", ":", "-")

// encodesAddress reports whether label contains address as complete dash-separated parts, as in ip-192-0-2-4.
func encodesAddress(label, address string) bool {
	return slices.ContainsFunc(listDashedForms(address), func(form string) bool {
		return strings.Contains("-"+label+"-", "-"+form+"-")
	})
}

// listDashedForms returns the short and expanded forms of address with dashes as separators, or nil for a DNS name.
func listDashedForms(address string) []string {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return nil
	}
	return slices.Compact([]string{dashReplacer.Replace(addr.String()), dashReplacer.Replace(addr.StringExpanded())})
}

// encodedAddressIndex finds the addresses that appear in a DNS name. A request may have hundreds of names and of
// addresses, so the index is built on first use and caches each result.
type encodedAddressIndex struct {
	addresses []string
	forms     []dashedAddress
	cache     map[string][]string // by DNS name
}

type dashedAddress struct{ address, dashed string }

// findAddressesIn returns the addresses whose dashed form is a substring of name. No other address can make name
// resemble the node or match an {ip} placeholder. The caller may modify the result.
func (x *encodedAddressIndex) findAddressesIn(name string) []string {
	if !strings.Contains(name, "-") {
		return nil
	}
	if x.cache == nil {
		x.cache = map[string][]string{}
		for _, address := range x.addresses {
			for _, dashed := range listDashedForms(address) {
				x.forms = append(x.forms, dashedAddress{address, dashed})
			}
		}
	}
	found, isCached := x.cache[name]
	if !isCached {
		for _, form := range x.forms {
			if strings.Contains(name, form.dashed) {
				found = append(found, form.address)
			}
		}
		x.cache[name] = found
	}
	return slices.Clone(found)
}

// ownsAddress reports whether the Node lists address, and neither its groups nor its Machine exclude it.
func (e *evaluation) ownsAddress(address string) bool {
	isExcluded := len(e.policy.Groups) > 0 && !e.membership.allowsName(address, nil) ||
		requiresMachine(e) && !e.isOnMachine(address) && !e.isAllowedOffMachine(address)
	return e.isOnNode(address) && (!isExcluded || e.policy.AllowsSharing(e.holder.Node, address, nil))
}

// findOwnedAddressesIn returns the addresses that appear in name, that the node owns, and that it requests. An address
// that is only listed has passed no rule.
func (e *evaluation) findOwnedAddressesIn(name string) []string {
	return slices.DeleteFunc(e.encoded.findAddressesIn(name), func(address string) bool {
		return !e.ownsAddress(address) || !containsSorted(e.names, address) && !e.usesVersion1Rules()
	})
}

// ContainsUnrelatedName reports whether one of the canonical names is a DNS name that resembles neither node nor one of
// the addresses among names.
func ContainsUnrelatedName(node string, names []string) bool {
	index := encodedAddressIndex{addresses: names}
	return slices.ContainsFunc(names, func(name string) bool {
		return !isAddress(name) && !matchesNodeLabelOrAddress(name, node, nil) &&
			!matchesNodeLabelOrAddress(name, node, index.findAddressesIn(name))
	})
}
