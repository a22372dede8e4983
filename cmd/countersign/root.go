package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events/kube"
)

// globalOptions holds the persistent flags and the logger, which all commands share.
type globalOptions struct {
	kube      kube.Options
	namespace installation.Namespace
	logLevel  string
	log       zerolog.Logger
}

func newRootCommand(program string) *cobra.Command {
	g := &globalOptions{kube: kube.Options{UserAgent: "countersign/" + getVersion()}}
	root := &cobra.Command{
		Use:   "countersign",
		Short: "Decide Kubernetes certificate signing requests, verify nodes, and record each decision",
		Long: `Countersign decides the certificate signing requests of kubelets and of Open Cluster Management
agents, verifies that each node then works, and keeps a replayable record of its decisions.

Each flag can also be set in the environment: --state-dir is COUNTERSIGN_STATE_DIR.
The exit status is 0 for success, 1 for a negative result, and 2 for an error or an unknown result.`,
		SilenceUsage: true, SilenceErrors: true, Version: getVersion(),
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := setFlagsFromEnv(cmd.Flags()); err != nil {
				return err
			}
			g.namespace.Given = isFlagSet(cmd.Flags(), "namespace")
			g.log = newLogger(cmd.ErrOrStderr(), g.logLevel)
			cmd.SetContext(g.log.WithContext(cmd.Context()))
			return nil
		},
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl countersign"}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&g.kube.Kubeconfig, "kubeconfig", "",
		"kubeconfig `file` (default: as for kubectl, or the pod's service account)")
	flags.StringVar(&g.kube.Context, "context", "", "kubeconfig context to use")
	flags.StringVarP(&g.namespace.Name, "namespace", "n", metav1.NamespaceSystem,
		"namespace of the Countersign installation; most commands detect it automatically")
	enumVar(root, flags, &g.logLevel, "log-level", "", "minimum log level", "info", "debug", "warn", "error")

	addGroup := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	addGroup("Service commands:", newRunCommand(g), newPublisherCommand(g), newWorkerCommand(g), newWebhookCommand(g))
	addGroup("Operator commands:", newApproveCommand(g), newStatusCommand(g), newExplainCommand(g), newCheckCommand(g),
		newCertsCommand(g), newAuditCommand(g), newReplayCommand(g), newImportCommand(g), newBlockCommand(g),
		newUnblockCommand(g))
	addGroup("Setup commands:", newPolicyCommand(g), newRBACCommand(g), newBootstrapCommand(g), newSASecretCommand(g))
	root.AddCommand(newVersionCommand(), newChownStateDirCommand())
	g.registerCompletions(root)
	groupFlagsInHelp(root)
	return root
}

// newGroupCommand returns a command that only groups subcommands. An unknown subcommand is an error, where cobra's
// default is to print help and exit 0.
func newGroupCommand(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return cmd.Help()
	}}
	cmd.AddCommand(commands...)
	return cmd
}
