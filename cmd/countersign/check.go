package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events/kube"
)

func newCheckCommand(g *globalOptions) *cobra.Command {
	var (
		policy        policyFlags
		recordOptions recordFlags
		output        outputFormat
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the health of the installation and the kubelets",
		Long: `Check the service's permissions and pods, the policy, the signer, the record, other approvers, and each
kubelet's serving certificate. A failed check does not stop the others. Each finding is ok (✔), information (i),
a warning (!), a fault (✘) or unknown (?). Exits 1 if there is a fault, or else 2 if a finding is unknown.`,
		Example: "  countersign check",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := recordOptions.validateFlags(cmd.Flags()); err != nil {
				return err
			}
			ctx := cmd.Context()
			record := recordOptions.newLazyRecord(cmd, g)
			defer record.Close()
			client, err := kube.Connect(g.kube)
			if err == nil {
				_, err = client.GetUsername(ctx)
			}
			if err != nil {
				findings := []diagnose.Finding{diagnose.NewUnknownFinding("cluster", err)}
				// Without --state-dir or --nats-url, locating the record requires the API server, and
				// would fail with the same error.
				if isFlagSet(cmd.Flags(), "state-dir") || cmd.Flag("nats-url").Value.String() != "" {
					findings = append(findings, diagnose.CheckRecord(ctx, record.Open)...)
				}
				return reportFindings(cmd, output, findings)
			}
			findings := slices.Concat(diagnose.CheckPermissions(ctx, client, g.namespace),
				diagnose.CheckRecord(ctx, record.Open))
			policy.onInvalidPolicy = func(err error) {
				findings = append(findings, diagnose.Finding{
					Check: "policy", Grade: diagnose.Fault, Detail: strings.ReplaceAll(err.Error(), "\n", "; "),
					Fix: "correct the policy: pods cannot restart while it is invalid, and the checks below ignore it",
				})
			}
			if diagnoser, err := g.newDiagnoser(cmd, &policy, record); err != nil {
				findings = append(findings, diagnose.NewUnknownFinding("cluster", err))
			} else {
				defer diagnoser.Close()
				findings = slices.Concat(findings, []diagnose.Finding{diagnoser.CheckSigner()},
					diagnoser.CheckApprovers(ctx, record.Open), diagnoser.CheckBlocks(ctx),
					diagnoser.CheckAPIServers(ctx), diagnoser.CheckKubelets(ctx, record.Open))
			}
			return reportFindings(cmd, output, findings)
		},
	}
	output.addFlag(cmd)
	policy.addFlags(cmd.Flags(), policyFlagUsage)
	recordOptions.addFlags(cmd.Flags())
	return withTimeout(cmd, 5*time.Minute)
}

func reportFindings(cmd *cobra.Command, output outputFormat, findings []diagnose.Finding) error {
	hasGrade := func(grade diagnose.Grade) bool {
		return slices.ContainsFunc(findings, func(f diagnose.Finding) bool { return f.Grade == grade })
	}
	result := struct {
		OK       bool               `json:"ok"`
		Findings []diagnose.Finding `json:"findings"`
	}{!hasGrade(diagnose.Fault) && !hasGrade(diagnose.Unknown), findings}
	symbols := map[diagnose.Grade]statusSymbol{
		diagnose.OK: symbolSuccess, diagnose.Warning: symbolWarning, diagnose.Fault: symbolFailure,
		diagnose.Info: symbolInfo, diagnose.Unknown: symbolUnknown,
	}
	err := printResult(cmd, output, result, func(p *textWriter) {
		checkByError := map[string]string{}
		for _, f := range findings {
			if first, found := checkByError[f.Detail]; found {
				f.Detail = "same error as " + first
			} else if f.Grade == diagnose.Unknown {
				checkByError[f.Detail] = f.Check
			}
			p.printWrappedText(fmt.Sprintf("%s %-12s ", p.formatSymbol(symbols[f.Grade]), f.Check), f.Detail)
			if f.Fix != "" {
				p.printWrappedText(fmt.Sprintf("%15sfix: ", ""), f.Fix)
			}
		}
	})
	if err == nil && !result.OK && !hasGrade(diagnose.Fault) {
		err = errors.New("check is incomplete: at least one result is unknown")
	}
	return toCommandError(result.OK, err)
}
