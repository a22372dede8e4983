package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/approve"
	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/cmd/internal/service"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
)

type approveCommand struct {
	*serviceFlags
	file, override, why string
	timeout             time.Duration
	format              outputFormat
}

func newApproveCommand(g *globalOptions) *cobra.Command {
	a := &approveCommand{serviceFlags: newServiceFlags(g, service.Command)}
	cmd := &cobra.Command{
		Use:   "approve NODE... | CSR... | -f FILE",
		Short: "Approve the CSRs of the given nodes, or the given CSRs",
		Long: `Decide the client CSRs and then the serving CSRs of the given nodes, using the same rules as the service,
and wait until each kubelet responds. Other CSRs are not modified, and no running service is required.
If CSR names are given, only those CSRs are decided. Use node/NAME or csr/NAME if a name is ambiguous.
The command applies the installation's policy and prints its hash and source to stderr. Decisions are
recorded in the local state directory for this cluster.`,
		Example: `  countersign approve worker-1 worker-2
  countersign approve csr-x7k2p
  kubectl get nodes -o name | countersign approve -f - -o json
  countersign approve edge-7 --override UnrelatedName --why "public DNS name, ticket 412"`,
		RunE: a.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&a.file, "filename", "f", "",
		"`file` of node names, separated by newlines or commas; - for standard input")
	durationVar(flags, &a.timeout, "timeout", 5*time.Minute, "maximum time to wait for the nodes")
	flags.BoolVar(&a.config.Worker.DryRun, "dry-run", false, "print the changes without applying them")
	flags.StringVar(&a.override, "override", "", "comma-separated `reasons` of the hold rules to override")
	flags.StringVar(&a.why, "why", "", "justification for --override, stored in the approval message")
	enumVar(cmd, flags, &a.config.Worker.Probe, "probe", "", "serving certificate verification method", "auto", "tls",
		"proxy")
	a.format.addFlag(cmd)
	a.policy.addFlags(flags, policyFlagUsage)
	a.record.addFlags(flags)
	return cmd
}

func (a *approveCommand) parseTargets(cmd *cobra.Command, args []string) (approve.Targets, error) {
	if slices.Equal(args, []string{"-"}) && a.file == "" {
		args = nil
		a.file = "-"
	}
	targets, err := approve.ParseTargets(args)
	if err == nil && a.file != "" {
		text, err := readInput(cmd, a.file)
		if err != nil {
			return targets, err
		}
		names, err := approve.ParseList(string(text))
		if err != nil {
			return targets, fmt.Errorf("%s: %w", a.file, err)
		}
		targets.Nodes = append(targets.Nodes, names...)
	}
	if err == nil && targets.IsEmpty() {
		err = errors.New("no nodes specified: pass node or CSR names, or a file with -f")
	}
	return targets, err
}

func (a *approveCommand) parseOverride() (*events.Override, error) {
	why := strings.TrimSpace(a.why)
	switch {
	case a.override == "" && why == "":
		return nil, nil
	case a.override == "" || why == "":
		return nil, errors.New("--override and --why must be specified together")
	case len(why) > 1024:
		return nil, fmt.Errorf("--why must be at most 1024 bytes, got %d", len(why))
	}
	var reasons []events.Reason
	for name := range strings.SplitSeq(a.override, ",") {
		reason, err := policy.ParseOverride(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		reasons = append(reasons, reason)
	}
	return &events.Override{Reason: reasons[0], Also: reasons[1:], Why: why}, nil
}

func (a *approveCommand) run(cmd *cobra.Command, args []string) error {
	targets, targetsErr := a.parseTargets(cmd, args)
	override, overrideErr := a.parseOverride()
	timeoutErr := validateRange("timeout", a.timeout, 100*time.Millisecond, 24*time.Hour)
	if err := errors.Join(targetsErr, overrideErr, a.record.validateFlags(cmd.Flags()), timeoutErr); err != nil {
		return err
	}
	ctx := cmd.Context()
	client, err := kube.Connect(a.kube)
	if err != nil {
		return err
	}
	if _, err := client.GetUsername(ctx); err != nil {
		return err
	}
	rules, err := a.policy.resolvePolicy(ctx, a.globalOptions, client)
	switch unknown := errors.Is(err, installation.ErrPolicyUnknown); {
	case unknown && a.config.Worker.DryRun:
		rules.source = err.Error()
	case unknown:
		return fmt.Errorf("%w: specify -n NAMESPACE, --policy FILE or --policy none", err)
	case err != nil:
		return err
	}
	cmd.PrintErrf("policy: %s (%s)\n", rules.Policy.Hash, events.QuoteUnprintable(rules.source))
	if err := targets.ResolveNames(ctx, client, override != nil); err != nil {
		return err
	}

	rules.Override = override
	config := a.buildConfig(rules.Options)
	if a.logLevel == "info" {
		config.Log = a.log.Level(zerolog.ErrorLevel)
	}
	if a.record.server.URL == "" {
		installed := installation.NewLazyRecord(ctx, a.record.newFinder(a.globalOptions).OpenInstalledRecord,
			func(err error) {
				printWarning(cmd, err)
			})
		defer installed.Close()
		config.OtherRecords = []history.Record{installed}
	}
	summary := approveSummary{Policy: rules.Policy.Hash, DryRun: config.Worker.DryRun, Nodes: []approve.Result{}}
	if len(targets.Requests) > 0 {
		summary.Requests, err = approve.RunForRequests(ctx, config, targets.Requests, a.timeout)
	} else {
		progress := newProgressLine(cmd.ErrOrStderr())
		summary.Nodes, err = approve.RunForNodes(ctx, config, targets.Nodes, a.timeout, progress.showResults)
		progress.clearLine()
	}
	if err != nil {
		return err
	}
	return summary.printSummary(cmd, a.format)
}

type approveSummary struct {
	Changed  bool                    `json:"changed"`
	DryRun   bool                    `json:"dryRun,omitempty"`
	Policy   string                  `json:"policy"`
	Nodes    []approve.Result        `json:"nodes"`
	Requests []approve.RequestResult `json:"requests,omitempty"`
}

func (s *approveSummary) printSummary(cmd *cobra.Command, output outputFormat) error {
	ok := true
	unknown := false
	for _, r := range s.Nodes {
		ok = ok && r.OK
		s.Changed = s.Changed || r.Changed
		unknown = unknown || r.Step == approve.Unknown
	}
	for _, r := range s.Requests {
		ok = ok && r.OK
		s.Changed = s.Changed || r.Changed
	}
	err := printResult(cmd, output, s, func(p *textWriter) {
		for i := range s.Nodes {
			printNodeResult(p, &s.Nodes[i], s.DryRun)
		}
		for _, r := range s.Requests {
			p.printStatusLine(map[bool]statusSymbol{true: symbolSuccess, false: symbolFailure}[r.OK],
				"%s (%s CSR for %s): %s",
				r.CSR, string(r.Kind), cmp.Or(r.String(), "<none>"), r.Detail)
		}
	})
	if err == nil && unknown {
		err = errors.New("get node status from the API server: at least one node has status unknown")
	}
	return toCommandError(ok, err)
}

func printNodeResult(p *textWriter, r *approve.Result, dryRun bool) {
	if dryRun && r.Changed {
		p.printStatusLine(symbolWarning, "%s would change", r.Node)
	} else {
		printNode(p, &r.NodeReport)
	}
	for _, change := range r.Changes {
		verb := map[events.Verdict]string{events.Approve: "approved", events.Deny: "denied"}[change.Verdict]
		if dryRun {
			verb = "would " + string(change.Verdict)
		}
		p.printLine("    %s %s CSR %s", verb, string(change.Kind), change.CSR)
	}
}

func printNode(p *textWriter, r *diagnose.NodeReport) {
	if r.Step == diagnose.Working {
		p.printStatusLine(symbolSuccess, "%s: working: kubelet serves %s", r.Node, r.Serves.String())
	} else {
		p.printStatusLine(symbolFailure, "%s: %s: %s", r.Node, string(r.Step), r.Detail)
	}
	for _, note := range r.Notes {
		p.printLine("    note: %s", note)
	}
}
