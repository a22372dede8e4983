package events

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// CanonicalizeName returns the canonical form of a DNS name (lower case, no trailing dot) or of an IP address (as netip
// formats it, IPv4 unmapped, no zone).
func CanonicalizeName(name string) string {
	name = strings.TrimSuffix(name, ".")
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Unmap().WithZone("").String()
	}
	return strings.ToLower(name)
}

// QuoteUnprintable returns text unchanged, or quoted if it contains unprintable characters or invalid UTF-8.
func QuoteUnprintable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

var leadingDays = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?d`)

// ParseDuration parses a Go duration, which may start with a number of days, as in 30d or 1d12h.
func ParseDuration(text string) (time.Duration, error) {
	return time.ParseDuration(leadingDays.ReplaceAllStringFunc(strings.ToLower(strings.TrimSpace(text)),
		func(n string) string {
			count, _ := strconv.ParseFloat(strings.TrimSuffix(n, "d"), 64)
			return strconv.FormatFloat(count*24, 'f', -1, 64) + "h"
		}))
}

// TruncateName truncates a request's name, whose length the API server does not limit, to the 253 bytes of other
// objects.
func TruncateName(name string) string { return Truncate(name, 253) }

// Truncate truncates text to limit bytes, on a character boundary, and appends an ellipsis if it was longer.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
