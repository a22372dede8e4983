package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/rbac"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

type rbacCommand struct {
	*globalOptions
	options deploy.Options

	strict, exemptPlatformApprover bool
	exemptApprovers                []string
}

func newRBACCommand(g *globalOptions) *cobra.Command {
	r := &rbacCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "rbac [ACCOUNT...]",
		Short: "Print the service accounts and their roles",
		Long:  "Print the manifests of the named accounts, or of all accounts. Each role has least privilege.",
		Example: `  countersign rbac countersign-auditor
  countersign rbac --ocm | kubectl apply -f -`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			objects, err := r.buildObjects(args)
			if err != nil {
				return err
			}
			manifest, err := deploy.MarshalManifest(append(objects, r.buildStrictObjects("")...))
			if err == nil {
				_, err = cmd.OutOrStdout().Write(manifest)
			}
			return err
		},
	}
	flags := cmd.PersistentFlags()
	flags.BoolVar(&r.options.OCM, "ocm", false,
		"also approve managed clusters' CSRs, which is nearly equivalent to cluster-admin")
	flags.BoolVar(&r.options.Proxy, "proxy", false,
		"also get nodes/proxy, which allows running commands in any pod")
	flags.BoolVar(&r.options.OKD, "okd", false, "also read the API server endpoints and EgressIPs, for OKD")
	flags.BoolVar(&r.options.Webhook, "webhook", false, "also let the all-in-one account serve the webhook")
	flags.StringVar(&r.options.MachineAPI, "machine-api", "", "also read the Machines of this API `group`")
	flags.StringVar(&r.options.MachineNamespace, "machine-namespace", "", "the `namespace` of those Machines")
	flags.StringVar(&r.options.KubeletCA, "kubelet-ca-configmap", "",
		"also read this `namespace/name`, a ConfigMap with the kubelet CA")
	flags.BoolVar(&r.strict, "strict", false,
		"also the admission policy under which only Countersign approves a kubelet's bootstrap CSR")
	flags.StringArrayVar(&r.exemptApprovers, "exempt-approver", nil,
		"with --strict, also let this `user` approve (repeatable)")
	cmd.AddCommand(r.newApplyCommand())
	return cmd
}

func (r *rbacCommand) buildObjects(names []string) ([]deploy.Object, error) {
	if (r.options.MachineAPI == "") != (r.options.MachineNamespace == "") {
		return nil, errors.New("--machine-api and --machine-namespace must be set together")
	}
	if len(r.exemptApprovers) > 0 && !r.strict {
		return nil, errors.New("--exempt-approver requires --strict")
	}
	if err := validateConfigMapName(r.options.KubeletCA); err != nil {
		return nil, err
	}
	r.options.Namespace = r.namespace.Name
	registry, err := deploy.NewRegistry(r.options)
	for i := 0; err == nil && i < len(names); i++ {
		_, err = registry.LookupAccount(names[i])
	}
	var objects []deploy.Object
	for _, account := range registry.ListAccounts() {
		if len(names) == 0 || slices.Contains(names, account.Name) {
			objects = append(objects, account.BuildObjects()...)
		}
	}
	return objects, err
}

// buildStrictObjects returns the strict policy and its binding if --strict is set. It exempts the approver of platform.
func (r *rbacCommand) buildStrictObjects(platform events.Platform) []deploy.Object {
	if !r.strict {
		return nil
	}
	policy, binding := deploy.BuildStrictObjects(slices.Concat(deploy.ListApproverUsers(r.options.Namespace),
		deploy.ListPlatformApprovers(platform), r.exemptApprovers))
	return []deploy.Object{policy, binding}
}

func (r *rbacCommand) newApplyCommand() *cobra.Command {
	var (
		dryRun bool
		output outputFormat
	)
	cmd := &cobra.Command{
		Use:   "apply [ACCOUNT...]",
		Short: "Create or update the service accounts and their roles",
		Long: "Create or update the accounts, roles and bindings. If one exists without the label " +
			"app.kubernetes.io/part-of=countersign, no object is modified.",
		Example: `  countersign rbac apply --dry-run
  countersign rbac apply --strict
  countersign rbac apply node-bootstrapper`,
		RunE: func(cmd *cobra.Command, args []string) error {
			objects, err := r.buildObjects(args)
			if err != nil {
				return err
			}
			client, err := kube.Connect(r.kube)
			if err != nil {
				return err
			}
			var platform events.Platform
			if r.strict && r.exemptPlatformApprover {
				if platform, err = client.DetectPlatform(cmd.Context()); err != nil {
					return err
				}
			}
			objects = append(objects, r.buildStrictObjects(platform)...)
			reconcile := rbac.ReconcileObjects
			if dryRun {
				reconcile = rbac.PlanChanges
			}
			plan, err := reconcile(cmd.Context(), client, objects)
			if err != nil {
				return err
			}
			changes := slices.DeleteFunc(slices.Clone(plan), func(change rbac.Change) bool {
				return change.Action == rbac.Unchanged
			})
			result := struct {
				Changed bool          `json:"changed"`
				DryRun  bool          `json:"dryRun,omitempty"`
				Objects []rbac.Change `json:"objects"`
			}{len(changes) > 0, dryRun, plan}
			return printResult(cmd, output, result, func(p *textWriter) { printChanges(p, changes, len(plan), dryRun) })
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the diff without modifying the cluster")
	cmd.Flags().BoolVar(&r.exemptPlatformApprover, "exempt-platform-approver", true,
		"with --strict, let the built-in approver of OKD, GKE or EKS approve")
	output.addFlag(cmd)
	return withTimeout(cmd, time.Minute)
}

func printChanges(p *textWriter, changes []rbac.Change, objectCount int, dryRun bool) {
	for _, change := range changes {
		p.printLine("%s %s", string(change.Action), change.Object)
		for _, line := range change.Diff {
			p.printLine("    %s", line)
		}
	}
	switch {
	case len(changes) == 0:
		p.printLine("nothing to change")
	case dryRun:
		p.printLine("%d of %d objects would change", len(changes), objectCount)
	default:
		p.printLine("%d of %d objects changed", len(changes), objectCount)
	}
}
