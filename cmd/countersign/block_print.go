package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/countersign/countersign/cmd/internal/block"
)

// printBlocks prints each active block, and when it can be removed.
func printBlocks(p *textWriter, statuses []block.Status) {
	for _, s := range statuses {
		p.printWrappedText(p.formatSymbol(symbolWarning)+" ", s.Node+" was blocked "+s.Blocked.String())
		p.printWrappedText("    ", s.FormatAdvice())
	}
}

func printExposure(p *textWriter, r *blockReport) {
	printList := func(title string, lines []string) {
		p.printLine("%s: %d", title, len(lines))
		for _, line := range lines {
			p.printLine("    %s", line)
		}
	}
	if r.Role == block.RoleUnknown {
		p.printStatusLine(symbolWarning, "Node %s not found; its name can still be blocked", r.Node)
	}
	var certificates []string
	for _, c := range r.Valid {
		certificates = append(certificates,
			fmt.Sprintf("%s, serial %s, until %s", c.Kind, c.Serial, c.NotAfter.Format(time.DateTime)))
	}
	printList("valid certificates of "+r.Node, certificates)
	if r.Incomplete != "" {
		p.printWrappedText("    ", "there may be more, because "+r.Incomplete)
	}
	p.printLine("pods: %d", len(r.Exposure.Pods))
	printList("Secrets to rotate", r.Exposure.Secrets)
	printList("service accounts whose tokens are exposed", r.Exposure.ServiceAccounts)
	p.printLine("")
}

// printChange prints a completed change, or one that was skipped if dryRun is true.
func printChange(p *textWriter, dryRun bool, verb, pastTense, object string) {
	if dryRun {
		p.printWrappedText(p.formatSymbol(symbolWarning)+" ", "would "+verb+" "+object)
	} else {
		p.printWrappedText(p.formatSymbol(symbolSuccess)+" ", pastTense+" "+object)
	}
}

func printBlockChanges(p *textWriter, r *blockReport) {
	if !r.Created {
		p.printWrappedText(p.formatSymbol(symbolInfo)+" ", r.Node+" was already blocked "+r.Blocked.String())
	}
	switch {
	case r.Verified:
		p.printStatusLine(symbolSuccess, "blocked %s: the API server rejects its writes", r.Node)
	case !r.DryRun:
		p.printStatusLine(symbolUnknown, "stored the block of %s, but could not verify that it is enforced", r.Node)
	case r.Created:
		p.printStatusLine(symbolWarning, "would block %s", r.Node)
	}
	for _, credential := range r.Credentials.Deleted {
		printChange(p, r.DryRun, "delete", "deleted", credential)
	}
	if e := r.Eviction; e != nil {
		for _, csr := range e.DeniedCSRs {
			printChange(p, r.DryRun, "deny", "denied", "CSR "+csr)
		}
		if e.NodeDeleted {
			printChange(p, r.DryRun, "delete", "deleted", "Node "+r.Node)
		}
		for _, pod := range e.DeletedPods {
			printChange(p, r.DryRun, "delete", "deleted", "pod "+pod)
		}
	}
	p.printLine("\nremaining risks:")
	for _, risk := range r.RemainingRisks {
		p.printWrappedText("  - ", risk)
	}
	p.printWrappedText("next: ", r.FormatAdvice())
}

// listRemainingRisks describes the access that a block does not remove. evicted is true if no pod remains.
func listRemainingRisks(r *blockReport, evicted bool) (risks []string) {
	if r.Role == block.RoleControlPlane {
		risks = append(risks, "a control-plane node may have the CA key, etcd's data and administrator credentials, "+
			"which bypass the block: rotate them all")
	}
	if evicted {
		risks = append(risks, "its containers run until the machine is powered off, and it can read the Secrets of "+
			"any new pod that sets its nodeName")
	} else {
		risks = append(risks, "it can read its pods' Secrets and use their tokens until the pods are deleted: "+
			"run the command with --evict")
	}
	risks = append(risks,
		"its open watches continue, and it can read Services and CSRs until its certificate expires",
		"its serving certificate is accepted until it expires")
	sharedTokens := "a shared bootstrap token"
	if ids := r.Credentials.SharedTokens; len(ids) > 0 {
		sharedTokens += " (" + strings.Join(ids, ", ") + ")"
	}
	return append(risks, "outside strict mode, "+sharedTokens+" lets it join under any name: delete each one that "+
		"the machine had")
}
