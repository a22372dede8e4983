package policy

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

var (
	hostNameSyntax = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)
	uuidNameSyntax = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.|$)`)
	// sharedAddressSpace is the carrier-grade NAT range of RFC 6598.
	sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")
)

// IsHostName reports whether the canonical DNS name has the syntax of a host name.
func IsHostName(name string) bool { return hostNameSyntax.MatchString(name) }

// IsUUIDName reports whether the first label of the canonical DNS name is a UUID.
func IsUUIDName(name string) bool { return uuidNameSyntax.MatchString(name) }

// GetClaimKey returns the string by which the canonical name is compared with other Nodes' names and listings. A UUID
// identifies one server in every domain, so the key of a UUID name is its first label.
func GetClaimKey(name string) string {
	const uuidLength = 36
	if len(name) > uuidLength && name[uuidLength] == '.' && IsUUIDName(name) {
		return name[:uuidLength]
	}
	return name
}

// ContainsPublicIPv4 reports whether one of the canonical names is a public IPv4 address.
func ContainsPublicIPv4(names []string) bool { return slices.ContainsFunc(names, isPublicIPv4) }

func getFirstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

func isAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

func isPrivateIPv4(name string) bool {
	addr, _ := netip.ParseAddr(name)
	return addr.Is4() && (addr.IsPrivate() || sharedAddressSpace.Contains(addr))
}

func isPublicIPv4(name string) bool {
	addr, _ := netip.ParseAddr(name)
	return addr.Is4() && addr.IsGlobalUnicast() && !isPrivateIPv4(name)
}

func isLinkLocal(name string) bool {
	addr, _ := netip.ParseAddr(name)
	return addr.IsLinkLocalUnicast()
}

// isDialable is false for a DNS name, and for a link-local address, which identifies a different host on each link.
func isDialable(name string) bool { return isAddress(name) && !isLinkLocal(name) }
