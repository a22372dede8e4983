package policy

import "github.com/countersign/countersign/events"

const reasonNodeNotFound events.Reason = "NodeNotFound"

var notAuthorizedRule = Rule{
	Reason: "NotAuthorized", Effect: events.Hold, applies: needsReview, check: checkAuthorization,
	formatValue: formatPermission,
	Requires:    "the API server authorizes the requester for this kind of request",
	Fix:         "bind the requester to a role that grants the permission",
}

// requesterNotNodeRule is not overridable, because a third party's request skips the validation rules.
var requesterNotNodeRule = Rule{
	Reason: "RequesterNotNode", Effect: events.Hold, notOverridable: true, applies: isThirdParty,
	check:    formatRequester,
	Requires: "the requester of a serving certificate is a node, or is in the requesters of the node's group",
	Fix:      "leave it to the controller that created it, approve it manually, or add the account to requesters",
}

var nodeNotFoundRule = Rule{
	Reason: reasonNodeNotFound, Effect: events.Hold, applies: hasNodeIdentity, check: checkNodeExists,
	formatValue: formatNodeName,
	Requires:    "the Node exists",
	Fix:         "wait for the kubelet to register, or restart it if its Node was deleted",
}

func needsReview(e *evaluation) bool { return e.needsReview }

func checkAuthorization(e *evaluation) string {
	review := e.facts.Review
	if review != nil && review.Allowed {
		return ""
	}
	violation := formatRequester(e) + " may not " + formatValue(e.permission.String())
	if review != nil && review.Detail != "" {
		violation += ": " + formatValue(review.Detail)
	}
	return violation
}

func checkNodeExists(e *evaluation) string {
	if e.facts.Node == nil {
		return "no Node " + e.holder.Node
	}
	return ""
}
