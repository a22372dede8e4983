package policy

import (
	"cmp"

	"github.com/countersign/countersign/events"
)

// clusterRules apply to a managed cluster's first certificate. Countersign never sets hubAcceptsClient itself. They are
// not overridable, because an override names a node.
var clusterRules = []Rule{{
	Reason: "ClusterNotExpected", Effect: events.Hold, notOverridable: true, applies: isFirstClusterRequest,
	check: checkClusterExpected, formatValue: formatRequester,
	Requires: "the policy lists the requester of a cluster's first request",
	Fix:      "list the bootstrap user under clusters in the policy, or approve the request manually",
}, {
	Reason: "ClusterNotAccepted", Effect: events.Hold, notOverridable: true, applies: isExpectedCluster,
	check: checkClusterAccepted, formatValue: formatCluster,
	Requires: "the ManagedCluster has spec.hubAcceptsClient",
	Fix:      "accept the cluster on the hub",
}, {
	Reason: "ClusterAlreadyJoined", Effect: events.Hold, notOverridable: true, applies: isExpectedCluster,
	check: checkClusterNotJoined, formatValue: formatCluster,
	Requires: "the cluster has not joined yet, or is unavailable and the policy allows it to rejoin",
	Fix:      "identify the requester, and approve the request manually if it is the cluster's agent",
}}

func isFirstClusterRequest(e *evaluation) bool {
	return e.kind.Kind == events.Cluster && !e.needsReview
}

func isExpectedCluster(e *evaluation) bool {
	return isFirstClusterRequest(e) && checkClusterExpected(e) == ""
}

func checkClusterExpected(e *evaluation) string {
	if !isAdmitted(e.policy.Clusters, *e.ClusterLabel, e.Request) {
		return formatRequester(e)
	}
	return ""
}

func checkClusterAccepted(e *evaluation) string {
	switch cluster := cmp.Or(e.facts.ManagedCluster, &events.ManagedCluster{}); {
	case !cluster.Exists:
		return "no ManagedCluster " + formatCluster(e)
	case !cluster.Accepted:
		return "ManagedCluster " + formatCluster(e) + " is not accepted"
	}
	return ""
}

func checkClusterNotJoined(e *evaluation) string {
	canRejoin := isRejoinAdmitted(e.policy.Clusters, *e.ClusterLabel, e.Request)
	if cluster := e.facts.ManagedCluster; cluster != nil && cluster.Joined && (!cluster.Unavailable || !canRejoin) {
		return "ManagedCluster " + formatCluster(e) + " has joined"
	}
	return ""
}
