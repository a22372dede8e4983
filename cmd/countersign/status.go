package main

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/wait"
)

const (
	statusWatchInterval = 2 * time.Second
	// recordReopenInterval is the minimum time between attempts to open an unreadable record during --watch.
	recordReopenInterval = 10 * time.Second
)

type statusCommand struct {
	*globalOptions
	policy  policyFlags
	record  recordFlags
	format  outputFormat
	timeout timeoutFlag
	watch   bool
}

func newStatusCommand(g *globalOptions) *cobra.Command {
	s := &statusCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show pending CSRs and failed verifications",
		Long: `Show pending CSRs, approved CSRs that are not yet signed, and failed verifications. Each CSR is
listed once, a pending one under its first violated rule. These require only the API server. If the record is
readable, also show verifications in progress and the backlog.

Exits 0 whenever it could read the status, even if CSRs are pending, and 2 otherwise. To test for health, use
check or explain.`,
		Example: `  countersign status
  countersign status --watch
  countersign status -o json | jq '.waiting[].reason'`,
		Args: cobra.NoArgs, RunE: s.run,
	}
	cmd.Flags().BoolVarP(&s.watch, "watch", "w", false,
		"print the status again whenever it changes, until interrupted")
	s.format.addFlag(cmd)
	s.timeout.addFlag(cmd, time.Minute, "maximum time to wait for the status, or for each update with --watch")
	s.policy.addFlags(cmd.Flags(), policyFlagUsage)
	s.record.addFlags(cmd.Flags())
	return cmd
}

func (s *statusCommand) run(cmd *cobra.Command, _ []string) error {
	if err := errors.Join(s.timeout.validateValue(), s.record.validateFlags(cmd.Flags())); err != nil {
		return err
	}
	record := s.record.newLazyRecord(cmd, s.globalOptions)
	defer record.Close()
	watchCtx := cmd.Context()
	ctx, cancel := s.timeout.applyTimeout(watchCtx)
	defer cancel()
	cmd.SetContext(ctx)
	diagnoser, err := s.startDiagnoser(cmd, &s.policy, record, s.watch)
	if err != nil {
		return err
	}
	defer diagnoser.Close()
	if s.watch {
		cmd.SetContext(watchCtx)
		return s.watchStatus(cmd, diagnoser)
	}
	status, err := diagnoser.GetStatus(ctx, record.Open)
	if err != nil {
		return err
	}
	return printResult(cmd, s.format, status, func(p *textWriter) { printStatus(p, status) })
}

// watchStatus prints each status that differs from the previous one, until the command is interrupted. A failure after
// the first status is a warning.
func (s *statusCommand) watchStatus(cmd *cobra.Command, diagnoser *diagnose.Diagnoser) error {
	record := s.record.newLazyRecord(cmd, s.globalOptions)
	defer func() { record.Close() }()
	openedAt := time.Now()
	var previous *diagnose.Status
	for {
		ctx, cancel := s.timeout.applyTimeout(cmd.Context())
		status, err := diagnoser.GetStatus(ctx, record.Open)
		cancel()
		switch err = cmp.Or(err, diagnoser.Cache.Err()); {
		case cmd.Context().Err() != nil:
			return nil
		case err != nil && previous == nil:
			return err
		case err != nil:
			printWarning(cmd, err)
		case !reflect.DeepEqual(status, previous):
			if err := s.printUpdate(cmd, status); err != nil {
				return err
			}
			previous = status
		}
		if status.RecordError != "" && time.Since(openedAt) > recordReopenInterval {
			record.Close()
			record = s.record.newLazyRecord(cmd, s.globalOptions)
			openedAt = time.Now()
		}
		wait.Sleep(cmd.Context(), statusWatchInterval)
	}
}

func (s *statusCommand) printUpdate(cmd *cobra.Command, status *diagnose.Status) error {
	if s.format == "yaml" {
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), "---"); err != nil {
			return err
		}
	}
	return printResult(cmd, s.format, status, func(p *textWriter) {
		p.printLine("--- %s", time.Now().UTC().Format(time.RFC3339))
		printStatus(p, status)
	})
}

func printStatus(p *textWriter, s *diagnose.Status) {
	p.printLine("nodes: %d, pending CSRs: %d", s.Nodes, s.Pending)
	printSection := func(m statusSymbol, title string, items []diagnose.Item) {
		if len(items) == 0 {
			return
		}
		p.printStatusLine(m, "%s: %d", title, len(items))
		const maxItems = 5
		for _, i := range items[:min(len(items), maxItems)] {
			if len(i.Reasons) > 1 {
				i.Detail += " (also " + events.JoinReasons(i.Reasons[1:]) + ")"
			}
			p.printWrappedText(fmt.Sprintf("    %s  %s %s  %s  ", events.QuoteUnprintable(i.CSR),
				cmp.Or(i.String(), "-"),
				i.Kind, duration.HumanDuration(max(time.Since(i.Since), 0))), i.Detail)
		}
		if len(items) > maxItems {
			p.printLine("    and %d more (use -o json to list all)", len(items)-maxItems)
		}
	}
	for _, group := range s.Waiting {
		printSection(symbolWarning, string(group.Reason), group.Requests)
		p.printWrappedText("    fix: ", group.Fix)
	}
	printSection(symbolWarning, "approved but not signed", s.Unsigned)
	printSection(symbolUnknown, "verifications in progress", s.Checking)
	printSection(symbolFailure, "failed verifications", s.Failed)
	printBlocks(p, s.Blocks)
	if s.Pods != nil {
		p.printLine("pods: %d of %d ready", s.Pods.Ready, s.Pods.Total)
	}
	if s.Backlog != nil {
		p.printLine("backlog: %d, workers: %d", s.Backlog.Messages, s.Backlog.Workers)
	} else {
		p.printWrappedText("", "backlog, workers and verifications in progress: unknown ("+s.RecordError+")")
	}
}
