package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
)

// RecoveryGroup is the group of every recovery token.
const RecoveryGroup = "system:bootstrappers:countersign:recovery"

// nodeUIDGroupPrefix precedes the UID of the Node that a recovery token belongs to.
const nodeUIDGroupPrefix = RecoveryGroup + ":"

// ListRecoveryGroups returns the groups of the recovery token of the Node with this name and UID.
func ListRecoveryGroups(node, uid string) []string {
	return []string{RecoveryGroup, FormatTokenGroup(node), nodeUIDGroupPrefix + uid}
}

// matchRecoveryRequest matches any requester with a recovery group, so that the bootstrap rules, which would accept a
// token that never expires as a new machine, cannot apply to it.
func matchRecoveryRequest(r *events.Request, _ string) bool {
	return slices.ContainsFunc(r.Groups, func(group string) bool {
		return group == RecoveryGroup || strings.HasPrefix(group, nodeUIDGroupPrefix)
	})
}

// ReasonCertificateNotExpired is the reason of the rule that reads events.Facts.Recovery's certificate.
const ReasonCertificateNotExpired events.Reason = "CertificateNotExpired"

// recoveryRules apply to a request made with a recovery token. The token never expires, so it must be useless unless
// its own Node has lost its client certificate. Neither the policy nor naming the node satisfies these rules.
var recoveryRules = []Rule{{
	Reason: "RecoveryTokenMismatch", Effect: events.Hold, notOverridable: true, applies: hasNodeIdentity,
	check: checkRecoveryToken, formatValue: formatRequester,
	Requires: "the recovery token belongs to the requested Node, which exists and is not being deleted",
	Fix:      "if the machine is yours, join it with countersign bootstrap --node; otherwise delete the token",
}, nodeIsLiveRule, {
	Reason: ReasonCertificateNotExpired, Effect: events.Hold, applies: hasNodeIdentity, check: checkCertificateExpired,
	Requires: "every known client certificate of a recovering node has expired",
	Fix: "if the node lost its certificate, run countersign approve with its name and --override " +
		string(ReasonCertificateNotExpired) + "; otherwise delete the token",
}, supersededRule}

func checkRecoveryToken(e *evaluation) string {
	switch recovery := e.facts.Recovery; {
	case getCredentialNode(e) != e.holder.Node:
		return "not the recovery token of " + e.holder.Node
	case recovery == nil:
		return "no Node " + e.holder.Node
	case !slices.Contains(e.Groups, nodeUIDGroupPrefix+recovery.NodeUID):
		return "the recovery token of a previous Node " + e.holder.Node
	case recovery.NodeDeleting:
		return "Node " + e.holder.Node + " is being deleted"
	}
	return ""
}

func checkCertificateExpired(e *evaluation) string {
	switch recovery := e.facts.Recovery; {
	case recovery == nil:
	case !recovery.ValidUntil.IsZero():
		return "certificate " + formatValue(recovery.ValidSerial) + " is valid until " +
			recovery.ValidUntil.UTC().Format(time.RFC3339)
	case recovery.Unsigned != "":
		return formatOtherRequest(recovery.Unsigned) + " is approved and not yet signed"
	// An operator who names the node may have to recover it before any record is reachable.
	case recovery.RecordUnreadable && !e.facts.Named:
		return "the record is unreadable or incomplete"
	}
	return ""
}
