package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/cmd/internal/policygen"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func newPolicyCommand(g *globalOptions) *cobra.Command {
	return newGroupCommand("policy", "Generate or validate a policy file", newPolicyInitCommand(g),
		newPolicyValidateCommand(g))
}

func newPolicyInitCommand(g *globalOptions) *cobra.Command {
	var source string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Print a policy generated from the cluster's Nodes",
		Example: `  countersign policy init > policy.yaml
  countersign policy init --from-kubelet-csr-approver values.yaml > policy.yaml
  countersign policy init --from-kubelet-csr-approver > policy.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && source != sourceCluster {
				return fmt.Errorf("unexpected argument %q: only --from-kubelet-csr-approver takes a file", args[0])
			} else if len(args) > 0 {
				source = args[0]
			}
			generate := func() (string, error) { return suggestPolicy(cmd, g) }
			if source != "" {
				generate = func() (string, error) { return translatePolicy(cmd, g, source) }
			}
			text, err := generate()
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), text)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&source, "from-kubelet-csr-approver", "",
		"translate that approver's settings instead, from a `file` or from its running Deployment")
	cmd.Flags().Lookup("from-kubelet-csr-approver").NoOptDefVal = sourceCluster
	return withTimeout(cmd, time.Minute)
}

func suggestPolicy(cmd *cobra.Command, g *globalOptions) (string, error) {
	record := new(recordFlags).newLazyRecord(cmd, g)
	defer record.Close()
	diagnoser, err := g.newDiagnoser(cmd, &policyFlags{file: noPolicy}, record)
	if err != nil {
		return "", err
	}
	defer diagnoser.Close()
	text := policygen.SuggestPolicy(diagnoser.Cache.Nodes.List(), func(node, name string) string {
		nameFacts, factsErr := diagnoser.Cache.DescribeNames(node, nil)
		err = errors.Join(err, factsErr)
		return policy.NewDefault().CheckNameReserved(name, node, &nameFacts)
	})
	return text, err
}

// validationResult is the output of policy validate.
type validationResult struct {
	Valid  bool                        `json:"valid"`
	Hash   string                      `json:"hash,omitempty"`
	Errors policyfile.ValidationErrors `json:"mistakes,omitempty"`
	Nodes  int                         `json:"nodes,omitempty"`
	Held   []diagnose.NodePreview      `json:"held,omitempty"`
}

func newPolicyValidateCommand(g *globalOptions) *cobra.Command {
	var (
		flags        policyFlags
		recordSource recordFlags
		cluster      bool
		output       outputFormat
	)
	cmd := &cobra.Command{
		Use:   "validate FILE",
		Short: "Validate a policy file",
		Long: "Print the line number and a suggestion for each validation error in a policy. Exit with status 1 if " +
			"the policy is invalid, or would hold a Node.",
		Example: "  countersign policy validate policy.yaml --cluster",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := recordSource.validateFlags(cmd.Flags()); err != nil {
				return err
			}
			var v validationResult
			flags.file = args[0]
			p, err := policyfile.Load(flags.file)
			if err != nil && !errors.As(err, &v.Errors) {
				return err
			} else if err == nil {
				v.Valid = true
				v.Hash = p.Hash
				if slices.ContainsFunc(p.Groups, func(g policy.Group) bool { return g.MaxLifetime > 0 }) {
					printWarning(cmd,
						errors.New("maxLifetime does not limit a kubelet, which requests no lifetime: set "+
							"kube-controller-manager's --cluster-signing-duration"))
				}
			}
			if v.Valid && cluster {
				record := recordSource.newLazyRecord(cmd, g)
				defer record.Close()
				diagnoser, err := g.newDiagnoser(cmd, &flags, record)
				if err == nil {
					defer diagnoser.Close()
					err = v.findHeldNodes(cmd.Context(), diagnoser)
				}
				if err != nil {
					return err
				}
			}
			return toCommandError(v.Valid &&
				len(v.Held) == 0, printResult(cmd, output, v, func(p *textWriter) { v.printText(p, cluster) }))
		},
	}
	cmd.Flags().BoolVar(&cluster, "cluster", false, "also list the current Nodes that the policy would hold")
	flags.addEvidenceFlags(cmd.Flags())
	recordSource.addFlags(cmd.Flags())
	output.addFlag(cmd)
	return withTimeout(cmd, 5*time.Minute)
}

func (v *validationResult) findHeldNodes(ctx context.Context, diagnoser *diagnose.Diagnoser) error {
	previews, err := diagnoser.PreviewServingCSRs(ctx)
	v.Nodes = len(previews)
	v.Held = slices.DeleteFunc(previews, func(p diagnose.NodePreview) bool { return len(p.Findings) == 0 })
	return err
}

func (v *validationResult) printText(p *textWriter, cluster bool) {
	for _, err := range v.Errors {
		p.printLine("%s:%d: %s", err.File, err.Line, err.Message)
	}
	if v.Valid {
		p.printStatusLine(symbolSuccess, "the policy is valid, with hash %s", v.Hash)
	}
	for _, held := range v.Held {
		p.printStatusLine(symbolFailure, "%s would be held: %s", held.Node, policy.FormatFindings(held.Findings))
	}
	if v.Valid && cluster {
		p.printLine("%d of %d Nodes would be held", len(v.Held), v.Nodes)
	}
}
