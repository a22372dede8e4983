package policy

import (
	"slices"
	"time"

	"github.com/countersign/countersign/events"
)

// bootstrapAccounts are the bootstrap service accounts of OKD and of Countersign.
var bootstrapAccounts = []string{
	"system:serviceaccount:openshift-machine-config-operator:node-bootstrapper",
	"system:serviceaccount:kube-system:node-bootstrapper",
}

// bootstrapRules apply to a node's first client certificate. A bootstrap credential can request any node name, so the
// name must be expected and not in use.
var bootstrapRules = []Rule{{
	Reason: "NotBootstrapper", Effect: events.Hold, applies: hasNodeIdentity, check: checkBootstrapper,
	formatValue: formatRequester,
	Requires:    "the requester is in system:bootstrappers, is a bootstrap account, or is listed in the policy",
	Fix:         "give the kubelet a bootstrap token, or list its user under bootstrap in the policy",
}, {
	Reason: "CredentialOfAnotherNode", Effect: events.Hold, applies: hasNodeIdentity, check: checkCredentialNode,
	formatValue: formatRequester, skipped: func(e *evaluation) bool { return getCredentialNode(e) == "" },
	Requires: "a credential that is restricted to one node requests that node's identity",
	Fix:      "create a credential for this node with countersign bootstrap --node",
}, {
	Reason: "NodeNotExpected", Effect: events.Hold, applies: hasNodeIdentity, check: checkNodeExpected,
	formatValue: formatNodeName,
	Requires:    "the node was passed to approve or bootstrap, is in the policy, or has a Machine without a Node",
	Fix:         "if the node is yours, run countersign approve with its name",
}, nodeIsLiveRule, {
	Reason: "RejoinNotAllowed", Effect: events.Hold, applies: hasNodeIdentity, check: checkRejoinAllowed,
	skipped:  skipIfViolated(checkNodeNotLive),
	Requires: "a Node that is down rejoins only if it was passed to approve or bootstrap, or the policy allows it",
	Fix:      "if the node is yours, run countersign approve with its name",
}, supersededRule, {
	Reason: "RivalRequest", Effect: events.Hold, applies: hasNodeIdentity, check: checkNoConflictingRequest,
	Requires: "no request for the name from another requester is pending",
	Fix:      "determine which request is the node's, and deny the other",
}}

var nodeIsLiveRule = Rule{
	Reason: "NodeIsLive", Effect: events.Hold, applies: hasNodeIdentity, check: checkNodeNotLive,
	Requires: "no live Node has the name",
	Fix:      "stop the kubelet that uses this name, or rename the new node",
}

var supersededRule = Rule{
	Reason: "Superseded", Effect: events.Hold, applies: hasNodeIdentity, check: checkNoNewerRequest,
	Requires: "no newer request for the name exists",
	Fix:      "no action needed: the kubelet has discarded this key",
}

func getCredentialNode(e *evaluation) string { return GetCredentialNode(e.Username, e.Groups) }

// isNamedByOperator reports whether an operator passed the node's name to the approve or bootstrap command.
func isNamedByOperator(e *evaluation) bool {
	return e.facts.Named || getCredentialNode(e) == e.holder.Node
}

func checkBootstrapper(e *evaluation) string {
	listsRequester := func(a Admission) bool { return a.Names.matchName(e.holder.Node) && a.listsRequester(e.Request) }
	if slices.Contains(e.Groups, "system:bootstrappers") || slices.Contains(bootstrapAccounts, e.Username) ||
		getCredentialNode(e) != "" || slices.ContainsFunc(e.policy.Bootstrap, listsRequester) {
		return ""
	}
	return formatRequester(e)
}

func checkCredentialNode(e *evaluation) string {
	if node := getCredentialNode(e); node != "" && node != e.holder.Node {
		return "the credential of " + formatValue(node)
	}
	return ""
}

func checkNodeExpected(e *evaluation) string {
	if isAdmitted(e.policy.Bootstrap, e.holder.Node, e.Request) || isNamedByOperator(e) {
		return ""
	}
	if e.policy.Machines == nil {
		return e.holder.Node
	}
	violation := "no Machine matches " + e.holder.Node
	for _, machine := range e.listMachines() {
		cause := checkMachineExpectsNode(e, &machine)
		if cause == "" {
			return ""
		}
		violation = "Machine " + formatValue(machine.Name) + " " + cause
	}
	return violation
}

// machineClockSkew is the tolerated clock difference between this cluster and a management cluster.
const machineClockSkew = 10 * time.Second

// checkMachineExpectsNode returns the reason that machine does not expect this bootstrap request, or "" if it does.
func checkMachineExpectsNode(e *evaluation, machine *events.Machine) string {
	window := e.policy.Machines.BootstrapWindow
	windowStart := machine.Created.Add(-machineClockSkew)
	if machine.InPool {
		windowStart = machine.Created.Add(-window)
	}
	switch {
	case machine.Deleting:
		return "is being deleted"
	case canRejoinAsMachine(e, machine):
	case machine.NodeRef != "":
		return "already has a Node"
	case e.Created.Before(windowStart):
		return "is newer than the request"
	case e.Created.After(machine.Created.Add(window)):
		return "was created over " + window.String() + " before the request"
	case e.facts.Admitted.After(windowStart):
		return "has already had a request approved"
	}
	return ""
}

// canRejoinAsMachine reports whether the policy allows the node to bootstrap again as the existing Node of machine.
func canRejoinAsMachine(e *evaluation, machine *events.Machine) bool {
	return e.policy.Machines.Rejoin && !machine.Deleting && machine.NodeRef == e.holder.Node && e.facts.Node != nil
}

func checkNodeNotLive(e *evaluation) string {
	if node := e.facts.Node; node != nil && node.Live {
		return "Node " + e.holder.Node + " is live"
	}
	return ""
}

func checkRejoinAllowed(e *evaluation) string {
	canRejoin := isRejoinAdmitted(e.policy.Bootstrap, e.holder.Node, e.Request) ||
		slices.ContainsFunc(e.listMachines(), func(m events.Machine) bool { return canRejoinAsMachine(e, &m) })
	if node := e.facts.Node; node != nil && !node.Live && !isNamedByOperator(e) && !canRejoin {
		return "Node " + e.holder.Node + " exists and is down"
	}
	return ""
}

func checkNoNewerRequest(e *evaluation) string { return formatOtherRequest(e.facts.Newer) }

func checkNoConflictingRequest(e *evaluation) string { return formatOtherRequest(e.facts.Conflicting) }

func formatOtherRequest(name string) string {
	if name == "" {
		return ""
	}
	return "request " + formatValue(name)
}
