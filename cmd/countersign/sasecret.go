package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/sasecret"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

func newSASecretCommand(g *globalOptions) *cobra.Command {
	listSecrets := func(
		editor *sasecret.Editor, ctx context.Context, _ []sasecret.Usage, _ []string,
	) (sasecret.Result, error) {
		return editor.ListSecrets(ctx)
	}
	cmd := newGroupCommand("sa-secret", "List, link or unlink a service account's secrets",
		newSASecretSubcommand(g, listSecrets, &cobra.Command{
			Use: "list ACCOUNT", Short: "List a service account's secrets", Args: cobra.ExactArgs(1),
			Example: "  countersign sa-secret list builder -n ci",
		}),
		newSASecretSubcommand(g, (*sasecret.Editor).LinkSecrets, &cobra.Command{
			Use: "link ACCOUNT SECRET...", Short: "Link secrets to a service account", Args: cobra.MinimumNArgs(2),
			Example: "  countersign sa-secret link builder registry-login --for pull",
		}),
		newSASecretSubcommand(g, (*sasecret.Editor).UnlinkSecrets, &cobra.Command{
			Use: "unlink ACCOUNT SECRET...", Short: "Unlink secrets from a service account",
			Args:    cobra.MinimumNArgs(2),
			Example: "  countersign sa-secret unlink builder registry-login --for pull",
		}))
	cmd.Long = "List, link or unlink a service account's secrets. Without -n, the account is in the " +
		"kubeconfig's namespace."
	return cmd
}

type secretOperation func(*sasecret.Editor, context.Context, []sasecret.Usage, []string) (sasecret.Result, error)

func newSASecretSubcommand(g *globalOptions, operation secretOperation, cmd *cobra.Command) *cobra.Command {
	var (
		editor    sasecret.Editor
		usageFlag string
		output    outputFormat
	)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		for i, name := range args {
			args[i] = name[strings.IndexByte(name, '/')+1:]
			if !events.IsValidNodeName(args[i]) {
				return fmt.Errorf("invalid ServiceAccount or Secret name %q: expected a DNS subdomain", name)
			}
		}
		if editor.Client, err = kube.Connect(g.kube); err != nil {
			return err
		}
		editor.Account = args[0]
		editor.Namespace = g.namespace.Name
		if !g.namespace.Given {
			editor.Namespace = editor.Client.Namespace
		}
		var usages []sasecret.Usage
		for usage := range strings.SplitSeq(usageFlag, ",") {
			usages = append(usages, sasecret.Usage(usage))
		}
		result, err := operation(&editor, cmd.Context(), usages, args[1:])
		if err != nil {
			return err
		}
		if cmd.Name() != "unlink" {
			for _, warning := range editor.CheckSecretsExist(cmd.Context(), slices.Concat(result.Mount, result.Pull)) {
				printWarning(cmd, warning)
			}
		}
		return printResult(cmd, output, result, func(p *textWriter) {
			if slices.Contains(usages, sasecret.Mount) {
				p.printLine("mount: %s", cmp.Or(strings.Join(result.Mount, " "), "none"))
			}
			if slices.Contains(usages, sasecret.Pull) {
				p.printLine("pull:  %s", cmp.Or(strings.Join(result.Pull, " "), "none"))
			}
			if cmd.Name() != "list" {
				p.printLine("changed: %t, dry run: %t", result.Changed, editor.DryRun)
			}
		})
	}
	allowed := []string{"mount", "pull", "mount,pull"}
	if cmd.Name() == "list" {
		allowed = []string{"mount,pull", "mount", "pull"}
	} else {
		cmd.Flags().BoolVar(&editor.DryRun, "dry-run", false, "print the result without modifying the account")
	}
	enumVar(cmd, cmd.Flags(), &usageFlag, "for", "", "the usage of the secrets", allowed...)
	output.addFlag(cmd)
	return withTimeout(cmd, 2*time.Minute)
}
