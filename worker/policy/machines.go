package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

const (
	noMachineFix        = "wait for the Machine's addresses, or list the node under machines.except"
	nameNotOnMachineFix = "wait for the Machine to list it, remove it from the Node, or set " +
		"machines.allowProvenAddresses"
)

// machineRules check a serving request against the node's Machine, which a kubelet cannot modify.
var machineRules = []Rule{{
	Reason: "NoMachine", Effect: events.Hold, applies: requiresMachine, check: checkMachineExists,
	formatValue: formatNodeName,
	Requires:    "a Machine matches the node",
	Fix:         noMachineFix,
	formatFix:   newMachineFix(noMachineFix, "add the node to the inventory, or list it under inventory.except"),
}, {
	Reason: "NameNotOnMachine", Effect: events.Hold, applies: requiresMachine, check: checkEachName(checkNameOnMachine),
	formatValue: formatNames, skipped: skipIfViolated(checkMachineExists),
	Requires: "each name is the node's name, one of its Machine's addresses, or allowed by sharedAddresses",
	Fix:      nameNotOnMachineFix,
	formatFix: newMachineFix(nameNotOnMachineFix,
		"add it to the node's inventory entry, or remove it from the Node"),
}}

// newMachineFix returns a Rule.formatFix that selects the fix for the policy's source of Machines.
func newMachineFix(objectFix, inventoryFix string) func(*evaluation) string {
	return func(e *evaluation) string {
		if e.policy.Machines.FromInventory {
			return inventoryFix
		}
		return objectFix
	}
}

// NeedsMachine reports whether the verdict on r, a request of kind for node, can depend on node's Machine. It reads
// facts.Node and facts.Named. p.Machines must not be nil.
func (p *Policy) NeedsMachine(
	kind events.Kind, node string, r *events.Request, facts *events.Facts, hasNode bool,
) bool {
	switch {
	case node == "" || p.Machines.Except.matchName(node):
		return false
	case kind == events.Serving:
		return isNode(r) || p.IsGroupRequester(r.Username, node, facts)
	case kind != events.Bootstrap || facts.Named || GetCredentialNode(r.Username, r.Groups) == node:
		return false
	case hasNode && p.Machines.Rejoin:
		return !isRejoinAdmitted(p.Bootstrap, node, r)
	}
	return !isAdmitted(p.Bootstrap, node, r)
}

func requiresMachine(e *evaluation) bool {
	return e.policy.Machines != nil && !e.policy.Machines.Except.matchName(e.holder.Node) && isNodeServingRequest(e)
}

func (e *evaluation) listMachines() []events.Machine {
	if e.policy.Machines == nil || e.facts.Machines == nil {
		return nil
	}
	return e.facts.Machines.Found
}

func (e *evaluation) isOnMachine(name string) bool {
	return slices.ContainsFunc(e.listMachines(), func(m events.Machine) bool {
		return slices.Contains(m.Addresses, name)
	})
}

// isAllowedOffMachine reports whether allowProvenAddresses admits name although the Machine does not list it.
func (e *evaluation) isAllowedOffMachine(name string) bool {
	return e.policy.Machines.AllowProven && (e.proof.isProven(name) || isLinkLocal(name))
}

// isHeldByMachine reports whether the NameNotOnMachine rule holds name.
func (e *evaluation) isHeldByMachine(name string) bool {
	return requiresMachine(e) && checkNameOnMachine(e, name) != ""
}

func checkMachineExists(e *evaluation) string {
	if len(e.listMachines()) == 0 {
		return e.holder.Node
	}
	return ""
}

func checkNameOnMachine(e *evaluation, name string) string {
	if len(e.listMachines()) == 0 || e.isNodeName(name) || e.isOnMachine(name) || e.isShared(name) ||
		e.isAllowedOffMachine(name) {
		return ""
	}
	return formatValue(name) + e.proof.formatProbeResult(name)
}
