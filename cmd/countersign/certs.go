package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/countersign/countersign/cmd/internal/approve"
	"github.com/countersign/countersign/cmd/internal/block"
	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/worker/certificates"
)

type certsCommand struct {
	*globalOptions
	policy      policyFlags
	record      recordFlags
	filter      certificateFilter
	output      certificateOutput
	query       diagnose.CertificateQuery
	clusterName string
}

func newCertsCommand(g *globalOptions) *cobra.Command {
	c := &certsCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "certs [NODE...]",
		Short: "List node and managed cluster certificates and their problems",
		Long: `List the current serving and client certificates of each node and the certificate of each managed
cluster, sorted by severity. With NODE, list every valid certificate of that node. The list combines the
record, the Nodes, the cluster's CA bundle and a TLS handshake with each kubelet. With over 500 Nodes, or if
most kubelets are unreachable, the service's latest checks are used. Exits 1 if a listed certificate is in
use and has a problem.`,
		Example: `  countersign certs --expiring 30d
  countersign certs --summary
  countersign certs --issuer 4f1c09ab --kind client -l pool=gpu
  countersign certs --problem NodeGone -o csv`,
		RunE: c.run,
	}
	flags := cmd.Flags()
	c.filter.addFlags(cmd)
	flags.StringVarP(&c.query.Selector, "selector", "l", "", "list only Nodes that match this label `selector`")
	flags.BoolVar(&c.query.All, "all", false,
		"also list valid certificates that are not in use, including those of deleted Nodes")
	flags.BoolVar(&c.query.Refresh, "refresh", false, "make a handshake with every kubelet, even with over 500 Nodes")
	flags.StringVar(&c.clusterName, "cluster-name", "", "`name` to put in each row (default: the installation's)")
	c.output.addFlags(cmd)
	c.policy.addFlags(flags, policyFlagUsage)
	c.record.addFlags(flags)
	return withTimeout(cmd, 5*time.Minute)
}

var clusterNamePattern = regexp.MustCompile(`^[\w.:/@-]{0,253}$`)

func validateClusterName(name string) error {
	if !clusterNamePattern.MatchString(name) {
		return fmt.Errorf("--cluster-name must have at most 253 letters, digits or characters of _.:/@-, got %q", name)
	}
	return nil
}

// parseArguments validates the flags, and sets c.query from them and args.
func (c *certsCommand) parseArguments(cmd *cobra.Command, args []string) error {
	names, namesErr := approve.ParseNames(args)
	if namesErr == nil && len(args) > 0 && len(names) == 0 {
		namesErr = errors.New("node name must not be empty")
	}
	_, selectorErr := labels.Parse(c.query.Selector)
	if selectorErr != nil {
		selectorErr = fmt.Errorf("invalid --selector %q: %w", c.query.Selector, selectorErr)
	}
	err := errors.Join(namesErr, selectorErr, validateClusterName(c.clusterName),
		c.filter.parseFlags(cmd.Flags()), c.record.validateFlags(cmd.Flags()))
	c.query.Nodes = names
	c.query.All = c.query.All || len(names) > 0 || c.filter.selectsInactive()
	return err
}

func (c *certsCommand) run(cmd *cobra.Command, args []string) error {
	if err := c.parseArguments(cmd, args); err != nil {
		return err
	}
	report, err := c.buildReport(cmd)
	if err != nil {
		return err
	}
	for _, name := range c.query.Nodes {
		isBlocked := slices.ContainsFunc(report.Blocks, func(s block.Status) bool { return s.Node == name })
		if c.query.Selector == "" && !isBlocked &&
			!slices.ContainsFunc(report.Rows, func(r certificates.Row) bool { return r.Node == name }) {
			return fmt.Errorf("node %q not found in the cluster, and the record has no valid certificate for it", name)
		}
	}
	rows, unknownCount := c.filter.filterRows(report.Rows)
	for i := range rows {
		rows[i].ClusterName = c.clusterName
	}
	err = c.output.printRows(cmd, rows)
	c.printWarnings(cmd, report, unknownCount)

	healthy := !slices.ContainsFunc(rows, func(r certificates.Row) bool { return r.NeedsAction() })
	if report.RecordErr != nil {
		report.RecordErr = fmt.Errorf("read record: %w", report.RecordErr)
	}
	if cause := cmp.Or(report.RecordErr, report.TrustErr); cause != nil {
		incompleteErr := fmt.Errorf("certificate list is incomplete: %w", cause)
		if healthy {
			return incompleteErr
		}
		printWarning(cmd, incompleteErr)
	}
	return toCommandError(healthy, err)
}

func (c *certsCommand) buildReport(cmd *cobra.Command) (*diagnose.CertificateReport, error) {
	lazyRecord := c.record.newLazyRecord(cmd, c.globalOptions)
	defer lazyRecord.Close()
	c.policy.onInvalidPolicy = func(err error) { printWarning(cmd, fmt.Errorf("ignoring invalid policy: %w", err)) }
	diagnoser, err := c.newDiagnoser(cmd, &c.policy, lazyRecord)
	if err != nil {
		return nil, err
	}
	defer diagnoser.Close()
	c.clusterName = cmp.Or(c.clusterName, diagnoser.ClusterName)
	progress := newProgressLine(cmd.ErrOrStderr())
	defer progress.clearLine()
	c.query.OnProgress = progress.showProbeCount
	report, err := diagnoser.ListCertificates(cmd.Context(), lazyRecord.Open, c.query)
	if err == nil {
		report.Blocks, err = diagnoser.ListBlocks(cmd.Context(), lazyRecord.Open, c.query.Nodes...)
	}
	return report, err
}

// printWarnings writes warnings to standard error about data that is missing from report, rows that are not from this
// command's handshakes, and blocked nodes.
func (c *certsCommand) printWarnings(cmd *cobra.Command, report *diagnose.CertificateReport, unknownCount int) {
	p := newTextWriter(cmd.ErrOrStderr())
	printCount := func(prefix, layout string, count int) {
		if count > 0 {
			p.printWrappedText(prefix, fmt.Sprintf(layout, count))
		}
	}
	printCount("warning: ", "kubelets unreachable from this host: %d; showing the service's latest checks",
		report.FromService)
	printCount("warning: ", "certificates omitted because their issuer or key algorithm is unknown: %d", unknownCount)
	printCount("", "nodes shown as of the service's latest check: %d (--refresh makes new handshakes)",
		report.ReusedCount)
	if !c.query.All && c.query.Selector == "" {
		printCount("", "valid certificates of deleted Nodes: %d (--problem NodeGone lists them)", report.GoneCount)
	}
	printBlocks(p, report.Blocks)
}
