package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/approve"
	"github.com/countersign/countersign/cmd/internal/bootstrap"
	"github.com/countersign/countersign/events/kube"
)

func newBootstrapCommand(g *globalOptions) *cobra.Command {
	var (
		options  bootstrap.Options
		file     string
		kubeadm  bool
		recovery bool
	)
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Create a bootstrap credential for a new or expired node",
		Long: `Print a bootstrap kubeconfig with a short-lived token. With --node, the token is valid only for that
node name, and a running service approves the node without a policy. Otherwise the policy or countersign approve must
allow the node. With --kubeadm, print a kubeadm join command for --node instead.

With --recovery, print a kubeconfig to leave on an existing node, at ` + bootstrap.KubeletConfigPath + `.
Its token does not expire, is revoked with the Node, and gets a certificate only after the node's own has expired.`,
		Example: `  countersign bootstrap --node worker-7 --kubeadm
  countersign rbac apply node-bootstrapper
  countersign bootstrap --node worker-7 --file bootstrap-kubelet.conf
  countersign bootstrap --node worker-7 --recovery`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			nodeRequired := kubeadm || recovery || cmd.Flags().Changed("node")
			if err := validateBootstrapOptions(&options, nodeRequired); err != nil {
				return err
			}
			client, err := kube.Connect(g.kube)
			if err != nil {
				return err
			}
			createCredential := bootstrap.CreateKubeconfig
			if kubeadm {
				createCredential = bootstrap.CreateJoinCommand
			} else if recovery {
				createCredential = bootstrap.CreateRecoveryKubeconfig
			}
			credential, err := createCredential(cmd.Context(), client, options)
			if err != nil {
				return err
			}
			if recovery {
				cmd.PrintErrln("the token does not expire: copy the kubeconfig to", bootstrap.KubeletConfigPath, "on",
					options.Node)
			} else {
				cmd.PrintErrln("the token expires at", credential.ExpiresAt.UTC().Format(time.RFC3339))
			}
			if file != "" {
				return writePrivateFile(file, credential.Content)
			}
			if stdout, ok := cmd.OutOrStdout().(*os.File); ok {
				if info, err := stdout.Stat(); err == nil && info.Mode().IsRegular() {
					_ = stdout.Chmod(0o600) // shell redirection usually creates a world-readable file
				}
			}
			_, err = cmd.OutOrStdout().Write(credential.Content)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Node, "node", "", "restrict the credential to this node `name`")
	flags.BoolVar(&kubeadm, "kubeadm", false, "print a kubeadm join command for --node")
	flags.BoolVar(&recovery, "recovery", false,
		"print a kubeconfig with which --node recovers from an expired certificate")
	flags.StringVar(&options.Server, "server", "",
		"the API server `URL` for the node (default from kube-public/cluster-info, or else the kubeconfig)")
	durationVar(flags, &options.TTL, "ttl", time.Hour, "the token's lifetime")
	flags.StringVar(&file, "file", "", "write to this `file`, with mode 0600")
	cmd.MarkFlagsMutuallyExclusive("recovery", "kubeadm")
	cmd.MarkFlagsMutuallyExclusive("recovery", "ttl")
	return withTimeout(cmd, time.Minute)
}

// validateBootstrapOptions validates options and normalizes options.Node.
func validateBootstrapOptions(options *bootstrap.Options, nodeRequired bool) error {
	// An empty variable in a script must not produce a credential that is valid for any node name.
	names, err := approve.ParseNames([]string{options.Node})
	if len(names) == 1 {
		options.Node = names[0]
	} else if err == nil && (nodeRequired || options.Node != "") {
		err = fmt.Errorf("--node must be one name, got %q", options.Node)
	}
	if options.Server != "" {
		if _, parseErr := bootstrap.ParseServerURL(options.Server); parseErr != nil {
			err = errors.Join(err, fmt.Errorf("--server: %w", parseErr))
		}
	}
	return errors.Join(err, validateRange("ttl", options.TTL, 10*time.Minute, 7*24*time.Hour))
}

// writePrivateFile atomically replaces path with a file of mode 0600, so that neither the previous mode nor an open
// file descriptor exposes content.
func writePrivateFile(path string, content []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".countersign")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
