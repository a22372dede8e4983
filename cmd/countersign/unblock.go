package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/block"
)

func newUnblockCommand(g *globalOptions) *cobra.Command {
	f := &blockFlags{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "unblock NODE --why TEXT",
		Short: "Remove the block of a node",
		Long: `Remove the block of a node, and wait until the API server accepts its writes. Every unexpired
certificate of the node works again, including a stolen copy. If the Node was deleted, restart the kubelet to
register it. Deleted bootstrap and recovery credentials are not restored.
Exits 1 if the node is not blocked.`,
		Example: `  countersign unblock worker-3 --why "false alarm, incident 412"`,
		RunE:    func(cmd *cobra.Command, args []string) error { return runUnblock(cmd, args, f) },
	}
	f.addFlags(cmd)
	return withTimeout(cmd, 5*time.Minute)
}

// unblockReport is the output of unblock.
type unblockReport struct {
	Node   string `json:"node"`
	DryRun bool   `json:"dryRun,omitempty"`
	// Removed is nil if the node was not blocked.
	Removed *block.Status `json:"removed,omitempty"`
	// Verified is true if the API server accepted a write as the node.
	Verified bool `json:"verified"`
}

func runUnblock(cmd *cobra.Command, args []string, f *blockFlags) error {
	request, err := f.newBlockRequest(cmd, args)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	entry, err := request.store.RemoveBlock(ctx, request.node, request.action)
	if err != nil {
		return err
	}
	report := &unblockReport{Node: request.node, DryRun: f.dryRun}
	if entry != nil {
		report.Removed = &f.readStatuses(ctx, cmd, request.store.Client, *entry)[0]
	}
	if entry != nil && !f.dryRun {
		err = block.WaitForEnforcement(ctx, request.store.Client, request.node, false)
		report.Verified = err == nil
	}
	printErr := printResult(cmd, f.format, report, func(p *textWriter) { printUnblockReport(p, report) })
	return toCommandError(entry != nil, errors.Join(err, printErr))
}

func printUnblockReport(p *textWriter, r *unblockReport) {
	switch {
	case r.Removed == nil:
		p.printStatusLine(symbolFailure, "%s is not blocked", r.Node)
		return
	case r.DryRun:
		p.printStatusLine(symbolWarning, "would unblock %s", r.Node)
	case r.Verified:
		p.printStatusLine(symbolSuccess, "unblocked %s: if its Node was deleted, restart its kubelet", r.Node)
	default:
		p.printStatusLine(symbolUnknown, "removed the block of %s, but could not verify that it can write", r.Node)
	}
	prefix := p.formatSymbol(symbolWarning) + " "
	if len(r.Removed.Valid) > 0 {
		p.printWrappedText(prefix, fmt.Sprintf("certificates that are still valid: %d, the last until %s",
			len(r.Removed.Valid), r.Removed.LastExpiry.Format(time.DateTime)))
	} else if !r.Removed.Removable {
		p.printWrappedText(prefix, "a certificate may still be valid, because "+r.Removed.Incomplete)
	}
}
