package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	certv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/block"
	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy"
)

type explainCommand struct {
	*globalOptions
	policy  policyFlags
	record  recordFlags
	file    string
	format  outputFormat
	showAll bool
}

func newExplainCommand(g *globalOptions) *cobra.Command {
	e := &explainCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "explain NAME | csr/NAME | node/NAME | cluster/NAME | -f FILE",
		Short: "Explain why a CSR is pending or a node or managed cluster is not working",
		Long: `For a CSR, show the current verdict and, for each violated rule, the actual value and the fix.
For a node, show the step at which it is blocked and the certificate that its kubelet serves.
For a managed cluster, show the status of its newest CSR, or else whether it is Available.
A bare NAME is the Node with that name, or else the CSR, or else a node that has not joined.

Only the API server is required. If the record is unreadable, the certificate that a kubelet serves is
used as the node's last certificate.

Exits 0 if the CSR would be approved or the node or cluster is working, and 1 otherwise.`,
		Example: `  countersign explain csr-x7k2p
  countersign explain worker-1
  countersign explain cluster/edge-1
  countersign explain -f request.yaml`,
		Args: cobra.MaximumNArgs(1), RunE: e.run,
	}
	cmd.Flags().StringVarP(&e.file, "filename", "f", "",
		"`file` with a CSR manifest or a PEM certificate request; - for standard input")
	cmd.Flags().BoolVar(&e.showAll, "all", false, "also show the rules that passed")
	e.format.addFlag(cmd)
	e.policy.addFlags(cmd.Flags(), policyFlagUsage)
	e.record.addFlags(cmd.Flags())
	return withTimeout(cmd, time.Minute)
}

func (e *explainCommand) run(cmd *cobra.Command, args []string) error {
	if (len(args) == 1) == (e.file != "") {
		return errors.New("specify exactly one of NAME, csr/NAME, node/NAME, cluster/NAME or -f FILE")
	}
	var csr *certv1.CertificateSigningRequest
	var target explainTarget
	if e.file == "" {
		var err error
		if target, err = parseExplainTarget(args[0]); err != nil {
			return err
		}
	} else {
		text, err := readInput(cmd, e.file)
		if err != nil {
			return err
		}
		if csr, err = diagnose.ParseRequest(text); err != nil {
			return fmt.Errorf("%s: %w", e.file, err)
		}
	}
	if err := e.record.validateFlags(cmd.Flags()); err != nil {
		return err
	}
	record := e.record.newLazyRecord(cmd, e.globalOptions)
	defer record.Close()
	diagnoser, err := e.newDiagnoser(cmd, &e.policy, record)
	if err != nil {
		return err
	}
	defer diagnoser.Close()
	var explanation *diagnose.Explanation
	switch {
	case csr != nil:
		explanation, err = diagnoser.ExplainCSR(cmd.Context(), csr)
	case target.Cluster != "":
		return e.explainCluster(cmd, diagnoser, target.Cluster)
	case target.selectsNode(diagnoser):
		return e.explainNode(cmd, diagnoser, record.Open, target.Node)
	default:
		explanation, err = explainCSRByName(cmd, diagnoser, target.csr)
	}
	if err != nil {
		return err
	}
	isApprovable := explanation.Verdict == events.Approve && !explanation.UpdateRejected
	return toCommandError(isApprovable, printResult(cmd, e.format, explanation, func(p *textWriter) {
		printExplanation(p, explanation, e.showAll)
	}))
}

func explainCSRByName(cmd *cobra.Command, diagnoser *diagnose.Diagnoser, name string) (*diagnose.Explanation, error) {
	if cached := findCachedCSR(diagnoser, name); cached != nil {
		// Get cannot resolve a name in the truncated form that commands print.
		name = cached.Name
	}
	csr, err := diagnoser.Client.CSRs().Get(cmd.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("CSR %q not found: for a node use node/NAME; for a deleted CSR use "+
			"countersign replay --trace --csr", name)
	} else if err != nil {
		return nil, fmt.Errorf("get CSR %q: %w", name, err)
	}
	return diagnoser.ExplainCSR(cmd.Context(), csr)
}

func (e *explainCommand) explainNode(
	cmd *cobra.Command, diagnoser *diagnose.Diagnoser, open diagnose.OpenRecord, name string,
) error {
	var result struct {
		diagnose.NodeReport
		Block       *block.Status         `json:"block,omitempty"`
		Explanation *diagnose.Explanation `json:"explanation,omitempty"`
	}
	blocks, err := diagnoser.ListBlocks(cmd.Context(), open, name)
	if err != nil {
		return err
	}
	result.NodeReport, err = diagnoser.DiagnoseNode(cmd.Context(), name)
	if err == nil && result.Step == diagnose.Held {
		result.Explanation, err = explainCSRByName(cmd, diagnoser, result.Request)
	}
	if err != nil {
		return err
	}
	if len(blocks) > 0 {
		result.Block = &blocks[0]
		result.Step = diagnose.Blocked
		result.Detail = result.Block.String()
	}
	return toCommandError(result.Step == diagnose.Working, printResult(cmd, e.format, result, func(p *textWriter) {
		printNode(p, &result.NodeReport)
		if result.Step != diagnose.Working && result.Serves != nil &&
			!strings.Contains(result.Detail, result.Serves.String()) {
			p.printLine("    kubelet serves %s", result.Serves.String())
		}
		if result.Explanation != nil {
			p.printLine("")
			printExplanation(p, result.Explanation, e.showAll)
		}
	}))
}

func (e *explainCommand) explainCluster(cmd *cobra.Command, diagnoser *diagnose.Diagnoser, name string) (err error) {
	var result struct {
		diagnose.ClusterReport
		Explanation *diagnose.Explanation `json:"explanation,omitempty"`
	}
	result.ClusterReport, err = diagnoser.DiagnoseCluster(cmd.Context(), name)
	if err == nil && result.Step == diagnose.Held {
		result.Explanation, err = explainCSRByName(cmd, diagnoser, result.Request)
	}
	if err != nil {
		return err
	}
	symbol := symbolFailure
	if result.Step == diagnose.Working {
		symbol = symbolSuccess
	}
	return toCommandError(result.Step == diagnose.Working, printResult(cmd, e.format, result, func(p *textWriter) {
		p.printStatusLine(symbol, "cluster/%s: %s: %s", name, string(result.Step), result.Detail)
		if result.Explanation != nil {
			p.printLine("")
			printExplanation(p, result.Explanation, e.showAll)
		}
	}))
}

func printExplanation(p *textWriter, e *diagnose.Explanation, showAll bool) {
	if e.Verdict == events.Ignore {
		p.printLine("%s: ignored: not a kind of CSR that Countersign handles", e.CSR)
		return
	}
	p.printLine("verdict: %s (policy %s)", string(e.Verdict), e.Policy)
	p.printLine("%s: %s CSR for %s, requester %s, status %s", e.CSR, string(e.Kind), cmp.Or(e.String(), "<none>"),
		e.Requester, string(e.Stage))
	if e.Condition != "" {
		p.printLine("  %s", e.Condition)
	}
	if e.UpdateError != "" {
		p.printStatusLine(symbolFailure, "%s", e.UpdateError)
	}
	isMet := func(r policy.Result) bool { return r.Result == policy.Met }
	violated := slices.DeleteFunc(slices.Clone(e.Rules), isMet)
	printRules(p, violated)
	if showAll {
		printRules(p, slices.DeleteFunc(slices.Clone(e.Rules), func(r policy.Result) bool { return !isMet(r) }))
	} else {
		p.printLine("rules passed: %d (use --all to list them)", len(e.Rules)-len(violated))
	}
}

func printRules(p *textWriter, rules []policy.Result) {
	for _, r := range rules {
		switch {
		case r.Result == policy.Met && r.Actual == "":
			p.printStatusLine(symbolSuccess, "%s", r.Requires)
		case r.Result == policy.Met:
			p.printStatusLine(symbolSuccess, "%s [%s]", r.Requires, r.Actual)
		case r.Result == policy.Overridden:
			p.printStatusLine(symbolWarning, "%s (overridden): %s", string(r.Reason), r.Actual)
		default:
			p.printStatusLine(symbolFailure, "%s: %s", string(r.Reason), r.Actual)
			p.printWrappedText("    rule: ", r.Requires)
			p.printLine("    fix: %s", r.Fix)
		}
	}
}
