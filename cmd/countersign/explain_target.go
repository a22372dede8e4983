package main

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// explainTarget is the argument of explain. A bare name that is valid for a Node sets both Node and csr.
type explainTarget struct {
	events.Holder
	csr string
}

// parseExplainTarget parses NAME or TYPE/NAME, where TYPE may be in the form that kubectl prints.
func parseExplainTarget(arg string) (target explainTarget, _ error) {
	resource, name, hasResource := strings.Cut(arg, "/")
	if !hasResource {
		name = arg
	}
	resource, _, _ = strings.Cut(strings.ToLower(resource), ".")
	lowercaseName := strings.ToLower(name)
	switch resource = strings.TrimSuffix(resource, "s"); {
	case name == "" || strings.Contains(name, "/"):
	case !hasResource:
		target.csr = name
		if events.IsValidNodeName(lowercaseName) {
			target.Node = lowercaseName
		}
	case resource == "csr" || resource == "certificatesigningrequest":
		target.csr = name
	case resource == "node" && events.IsValidNodeName(lowercaseName):
		target.Node = lowercaseName
	case (resource == "cluster" || resource == "managedcluster") && len(validation.IsDNS1123Label(lowercaseName)) == 0:
		target.Cluster = lowercaseName
	}
	if target == (explainTarget{}) {
		return target, fmt.Errorf("invalid argument %q: expected NAME, csr/NAME, node/NAME or cluster/NAME "+
			"with a valid name", events.Truncate(arg, 80))
	}
	return target, nil
}

// selectsNode reports whether t refers to a node. As in approve, an existing Node takes precedence over a CSR, and an
// unknown name is a node that has not joined unless it has the prefix of a kubelet's CSR.
func (t explainTarget) selectsNode(diagnoser *diagnose.Diagnoser) bool {
	if t.Node == "" || t.csr == "" {
		return t.Node != ""
	}
	isGeneratedName := strings.HasPrefix(t.csr, "csr-") || strings.HasPrefix(t.csr, "node-csr-")
	return diagnoser.Cache.Nodes.Get(t.Node) != nil || !isGeneratedName && findCachedCSR(diagnoser, t.csr) == nil
}

// findCachedCSR returns the CSR of any signer with name, which may be truncated as commands print it, or nil.
func findCachedCSR(diagnoser *diagnose.Diagnoser, name string) *kube.CSR {
	csrs := diagnoser.Informers.CSRs.List()
	if index := slices.IndexFunc(csrs, func(csr *kube.CSR) bool { return csr.TruncatedName() == name }); index >= 0 {
		return csrs[index]
	}
	return nil
}
