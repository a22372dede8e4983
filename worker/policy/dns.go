package policy

import (
	"cmp"
	"slices"

	"github.com/countersign/countersign/events"
)

// DNSUnavailable is the reason of a transient hold, which the worker retries with a short backoff.
const DNSUnavailable events.Reason = "DNSUnavailable"

// dnsRules apply to serving requests if the policy has a dns section.
var dnsRules = []Rule{{
	Reason: DNSUnavailable, Effect: events.Hold, applies: usesDNS, check: checkEachName(checkLookupSucceeded),
	skipped:  skipIfViolated(checkEachName(checkNameOnNode)),
	Requires: "the lookup of each DNS name completes",
	Fix:      "check the resolver; the lookup is retried with backoff",
}, {
	Reason: "DNSMismatch", Effect: events.Hold, applies: usesDNS, check: checkEachName(checkResolvesToNode),
	formatValue: formatNames,
	skipped:     skipIfViolated(checkEachName(checkLookupSucceeded), checkEachName(checkNameOnNode)),
	Requires:    "each DNS name resolves, and only to the node's own addresses",
	Fix:         "correct the DNS record, or list the name under dns.except",
}}

func usesDNS(e *evaluation) bool { return e.policy.DNS != nil && isServingWithNode(e) }

// findResolution returns the lookup result for name, or nil if name was not looked up.
func (e *evaluation) findResolution(name string) *events.Resolution {
	index := slices.IndexFunc(e.facts.Resolved, func(r events.Resolution) bool { return r.Name == name })
	if index < 0 {
		return nil
	}
	return &e.facts.Resolved[index]
}

// getRequiredResolution returns the lookup result for name, or nil if the policy does not require name to resolve.
func (e *evaluation) getRequiredResolution(name string) *events.Resolution {
	if !e.policy.DNS.RequiresLookup(name, e.holder.Node, e.findOwnedAddressesIn(name)) || !e.isOnNode(name) {
		return nil
	}
	return cmp.Or(e.findResolution(name), &events.Resolution{Name: name, Error: "not looked up"})
}

func checkLookupSucceeded(e *evaluation, name string) string {
	if resolution := e.getRequiredResolution(name); resolution != nil && resolution.Error != "" {
		return formatValue(name) + ": " + formatValue(resolution.Error)
	}
	return ""
}

func checkResolvesToNode(e *evaluation, name string) string {
	resolution := e.getRequiredResolution(name)
	if resolution == nil || resolution.Error != "" {
		return ""
	}
	if len(resolution.Addresses) == 0 {
		return formatValue(name) + " does not resolve"
	}
	for _, address := range resolution.Addresses {
		if !e.ownsAddress(address) || e.hasBlockingClaim(address) {
			return formatValue(name) + " resolves to " + address
		}
	}
	return ""
}
