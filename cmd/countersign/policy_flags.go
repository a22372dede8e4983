package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/pflag"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/inventory"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// policyFlags select the policy and configure the evidence sources for decisions.
type policyFlags struct {
	file, machineKubeconfig string
	kubelets                kubelet.Options
	inventory               inventory.Options
	// onInvalidPolicy, if set, receives the error for an invalid policy, and the command continues without a policy.
	onInvalidPolicy func(error)
}

const (
	noPolicy        = "none"
	policyFlagUsage = "policy `file`, or none (default: the installation's policy)"
)

func (p *policyFlags) addFlags(flags *pflag.FlagSet, usage string) {
	flags.StringVar(&p.file, "policy", "", usage)
	p.addEvidenceFlags(flags)
}

// addEvidenceFlags defines the flags for evidence sources. The Machine kubeconfig is a flag and not a policy field,
// because a kubeconfig can execute programs and the policy may be read from the cluster.
func (p *policyFlags) addEvidenceFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.machineKubeconfig, "machine-kubeconfig", "",
		"kubeconfig `file` of the management cluster that contains the Machines")
	flags.StringVar(&p.inventory.TokenFile, "inventory-token-file", "",
		"token `file` for the policy's inventory, instead of its tokenFile")
	flags.StringVar(&p.inventory.CAFile, "inventory-ca", "",
		"CA `file` for the policy's inventory, instead of its caFile")
	flags.IntVar(&p.kubelets.Port, "kubelet-port", 0, "kubelet `port` used for address proof (default 10250)")
	flags.StringVar(&p.kubelets.CAFile, "kubelet-ca", "",
		"CA `file` for kubelet serving certificates (default: the kubeconfig's CA)")
	flags.StringVar(&p.kubelets.CAConfigMap, "kubelet-ca-configmap", "",
		"`namespace/name` of a ConfigMap with the CA for kubelet serving certificates")
}

var configMapNamePattern = regexp.MustCompile(`^([a-z0-9-]+/[a-z0-9.-]+)?$`)

func validateConfigMapName(name string) error {
	if !configMapNamePattern.MatchString(name) {
		return fmt.Errorf("--kubelet-ca-configmap must be NAMESPACE/NAME, got %q", name)
	}
	return nil
}

func (p *policyFlags) loadOptions(g *globalOptions) (options evaluate.Options, err error) {
	if p.kubelets.CAFile != "" && p.kubelets.CAConfigMap != "" {
		return options, errors.New("--kubelet-ca and --kubelet-ca-configmap are mutually exclusive")
	}
	err = errors.Join(validateRange("kubelet-port", p.kubelets.Port, 0, 65535),
		validateConfigMapName(p.kubelets.CAConfigMap))
	if err != nil {
		return options, err
	}
	if p.file == noPolicy {
		p.file = ""
	}
	options.Kubelets = p.kubelets
	options.Inventory = p.inventory
	if p.machineKubeconfig != "" {
		options.MachineClient, err = kube.Connect(kube.Options{
			Kubeconfig: p.machineKubeconfig, UserAgent: g.kube.UserAgent,
		})
	}
	if err == nil {
		options.Policy, err = policyfile.Load(p.file)
	}
	options.Policy = cmp.Or(options.Policy, policy.NewDefault())
	return options, err
}

// resolvedPolicy is the policy and the evidence options that a command evaluates CSRs with.
type resolvedPolicy struct {
	evaluate.Options
	// source describes where the policy was loaded from.
	source string
	// namespace is the namespace of the installation.
	namespace string
	// clusterName is the --cluster-name of the installation.
	clusterName string
}

// resolvePolicy loads the --policy file or, if the flag is unset, the installation's policy. If the error is
// installation.ErrPolicyUnknown or policyfile.ValidationErrors, the result is still usable and has the empty policy.
func (p *policyFlags) resolvePolicy(
	ctx context.Context, g *globalOptions, client *kube.Client,
) (r resolvedPolicy, err error) {
	flagValue := p.file
	r.Options, err = p.loadOptions(g)
	validationErrs, invalid := errors.AsType[policyfile.ValidationErrors](err)
	if err != nil && !invalid {
		return r, err
	}
	installed, err := installation.Find(ctx, client, g.namespace)
	if err != nil {
		return r, err
	}
	r.Kubelets = installed.CompleteKubeletOptions(r.Kubelets)
	r.Inventory.DeferErrors = true
	r.Inventory.IgnorePolicyFiles = flagValue == ""
	r.namespace = installed.Namespace
	r.clusterName = installed.GetClusterName()
	r.source = "--policy " + flagValue
	if invalid {
		return r, validationErrs
	} else if flagValue != "" {
		return r, nil
	}
	found, source, err := installed.LoadPolicy(ctx)
	if err == nil {
		r.Policy = found
		r.source = source
	}
	return r, err
}
