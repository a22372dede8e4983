package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

// newNameFix returns the Rule.formatFix of a rule that holds the names for which isHeld is true. The fix is advice,
// then the command that approves this request, then the policy entry that allows those names permanently.
func newNameFix(reason events.Reason, advice string, isHeld func(*evaluation, string) bool) func(*evaluation) string {
	return func(e *evaluation) string {
		// The requester controls the request's name, so it appears in a shell command only if it is a DNS subdomain.
		target := "node/" + e.holder.Node
		if events.IsValidNodeName(e.Name) {
			target = "csr/" + e.Name
		}
		fix := fmt.Sprintf("%s; if it is this node's, run countersign approve %s --override %s --why REASON",
			advice, target, reason)
		names := slices.DeleteFunc(slices.Clone(e.names), func(name string) bool { return !isHeld(e, name) })
		isUnshareable := func(name string) bool {
			isNodeName := func(claim events.Claim) bool { return claim.IsName }
			return !isAddress(name) && !IsHostName(name) || slices.ContainsFunc(e.claims[name], isNodeName)
		}
		if len(names) > maxListedValues || slices.ContainsFunc(names, isUnshareable) {
			return fix
		}
		return fix + ", or add to the policy sharedAddresses: [{" + formatSharedEntry(e.holder.Node, names) + "}]"
	}
}

func formatSharedEntry(node string, names []string) string {
	entry := fmt.Sprintf("nodes: [%q]", node)
	addList := func(key string, values []string) {
		if len(values) > 0 {
			entry += fmt.Sprintf(`, %s: ["%s"]`, key, strings.Join(values, `", "`))
		}
	}
	addList("ipRanges", slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isAddress(name) }))
	addList("dnsNames", slices.DeleteFunc(slices.Clone(names), isAddress))
	return entry
}
