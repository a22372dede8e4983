package main

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/evidence/ocm"
	"github.com/countersign/countersign/worker/policy"
)

// kubectlCompleter is the program that kubectl runs to complete the arguments of "kubectl countersign".
const kubectlCompleter = "kubectl_complete-countersign"

// completionTimeout bounds how long an unreachable API server blocks the shell.
const completionTimeout = 3 * time.Second

// shellSafeName matches the names that are returned as completions. A requester chooses a CSR's name, and completion
// scripts expand the words that they receive.
var shellSafeName = regexp.MustCompile(`^\w[\w.-]{0,252}$`)

// nameLister lists the names of one resource in the cluster.
type nameLister func(context.Context, *kube.Client) ([]string, error)

// resourceCompleters maps the prefix of an argument, such as "node/", to the lister of the names that may follow it.
type resourceCompleters map[string][]nameLister

// registerCompletions registers completion for the arguments and flags of cmd and its subcommands. A flag that takes
// a value has the same meaning in every command.
func (g *globalOptions) registerCompletions(cmd *cobra.Command) {
	nodes := newMetadataLister(schema.GroupVersionResource{Version: "v1", Resource: "nodes"})
	clusters := newMetadataLister(ocm.GetResource())
	csrs := newCSRLister(func(*kube.CSR) bool { return true })
	pendingCSRs := newCSRLister((*kube.CSR).IsPending)
	argCompleters := map[string]resourceCompleters{
		"approve": {"": {nodes, pendingCSRs}, "node/": {nodes}, "csr/": {pendingCSRs}},
		"explain": {"": {nodes, csrs}, "node/": {nodes}, "csr/": {csrs}, "cluster/": {clusters}},
		"certs":   {"": {nodes}, "node/": {nodes}},
		"block":   {"": {nodes}, "node/": {nodes}},
		"unblock": {"": {nodes}, "node/": {nodes}},
	}
	if completers, found := argCompleters[cmd.Name()]; found {
		cmd.ValidArgsFunction = g.newResourceCompleter(completers)
	}
	for name, complete := range map[string]cobra.CompletionFunc{
		"context":  g.completeContexts,
		"node":     g.newResourceCompleter(resourceCompleters{"": {nodes}}),
		"cluster":  g.newResourceCompleter(resourceCompleters{"": {clusters}}),
		"csr":      g.newResourceCompleter(resourceCompleters{"": {csrs}}),
		"problem":  newListCompleter(certificates.ListProblems),
		"type":     newListCompleter(listTypeNames),
		"reason":   newListCompleter(listReasons),
		"override": newListCompleter(listOverridableReasons),
	} {
		flag := cmp.Or(cmd.Flags().Lookup(name), cmd.PersistentFlags().Lookup(name))
		if flag != nil && flag.Value.Type() != "bool" {
			// This fails only if the command registered its own function, which then applies.
			_ = cmd.RegisterFlagCompletionFunc(name, complete)
		}
	}
	for _, subcommand := range cmd.Commands() {
		g.registerCompletions(subcommand)
	}
}

func (g *globalOptions) newResourceCompleter(completers resourceCompleters) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, word string) ([]cobra.Completion, cobra.ShellCompDirective) {
		prefix := word[:strings.IndexByte(word, '/')+1]
		var candidates []string
		for _, name := range g.listNames(cmd, completers[prefix]) {
			if shellSafeName.MatchString(name) && !slices.Contains(args, prefix+name) {
				candidates = append(candidates, prefix+name)
			}
		}
		if matches := selectMatches(candidates, word); len(matches) > 0 || prefix != "" {
			return matches, cobra.ShellCompDirectiveNoFileComp
		}
		prefixes := slices.DeleteFunc(slices.Collect(maps.Keys(completers)), func(p string) bool { return p == "" })
		return selectMatches(prefixes, word), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// listNames returns the names from the listers that succeed. Errors go only to cobra's debug log, because any other
// output would corrupt the command line.
func (g *globalOptions) listNames(cmd *cobra.Command, listers []nameLister) (names []string) {
	client, err := kube.Connect(g.kube)
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Root().Context(), completionTimeout)
	defer cancel()
	for _, list := range listers {
		listed, err := list(ctx, client)
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		names = append(names, listed...)
	}
	return names
}

func newMetadataLister(resource schema.GroupVersionResource) nameLister {
	return func(ctx context.Context, client *kube.Client) (names []string, _ error) {
		metadataClient, err := metadata.NewForConfig(client.Config)
		if err != nil {
			return nil, err
		}
		list, err := metadataClient.Resource(resource).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, object := range list.Items {
			names = append(names, object.Name)
		}
		return names, nil
	}
}

func newCSRLister(isSelected func(*kube.CSR) bool) nameLister {
	return func(ctx context.Context, client *kube.Client) (names []string, _ error) {
		list, err := client.CSRs().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			if csr := kube.TrimCSR(&list.Items[i]); cache.ClassifyCSR(csr) != "" && isSelected(csr) {
				names = append(names, csr.Name)
			}
		}
		return names, nil
	}
}

func (g *globalOptions) completeContexts(
	_ *cobra.Command, _ []string, word string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = g.kube.Kubeconfig
	config, err := rules.Load()
	if err != nil {
		cobra.CompDebugln(err.Error(), false)
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return selectMatches(slices.Collect(maps.Keys(config.Contexts)), word), cobra.ShellCompDirectiveNoFileComp
}

// newListCompleter completes the last element of a comma-separated list of values.
func newListCompleter[T ~string](listValues func() []T) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, word string) ([]cobra.Completion, cobra.ShellCompDirective) {
		prefix := word[:strings.LastIndexByte(word, ',')+1]
		var candidates []string
		for _, value := range listValues() {
			if !slices.Contains(strings.Split(prefix, ","), string(value)) {
				candidates = append(candidates, prefix+string(value))
			}
		}
		return selectMatches(candidates, word), cobra.ShellCompDirectiveNoFileComp
	}
}

// selectMatches returns the distinct candidates that start with word, sorted.
func selectMatches(candidates []string, word string) []string {
	matches := slices.DeleteFunc(candidates, func(c string) bool { return !strings.HasPrefix(c, word) })
	slices.Sort(matches)
	return slices.Compact(matches)
}

func listTypeNames() (names []string) {
	for _, outcomeType := range events.ListTypes() {
		names = append(names, outcomeType.ShortName())
	}
	return names
}

// listReasons returns the reasons of the rules, of failed outcomes and of throttled outcomes.
func listReasons() []events.Reason {
	reasons := []events.Reason{
		events.ApprovalQuota, events.RefusalQuota, events.FollowQuota, events.RequesterFollowQuota,
	}
	for _, transition := range events.ListTransitions() {
		reasons = append(reasons, transition.Reasons...)
	}
	for _, rule := range policy.ListRules() {
		reasons = append(reasons, rule.Reason)
	}
	return reasons
}

func listOverridableReasons() (reasons []events.Reason) {
	for _, rule := range policy.ListRules() {
		if rule.IsOverridable() {
			reasons = append(reasons, rule.Reason)
		}
	}
	return reasons
}
