package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/countersign/countersign/cmd/internal/backup"
	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
)

type importCommand struct {
	*globalOptions
	record    recordFlags
	file      string
	retention time.Duration
	output    outputFormat
}

func newImportCommand(g *globalOptions) *cobra.Command {
	c := &importCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "import [FILE]",
		Short: "Add an export's outcomes to the record",
		Long: `Import the output of audit -o json, from a file or standard input, into the record that audit reads.
Each outcome is added once, so an import can be run again, and nothing in the cluster changes.
Importing into the chart's pods requires pods/exec. One pod imports, and the others replicate from it.
It exits 1 if some outcomes are older than the record's retention.`,
		Example: `  countersign audit -o json > record.jsonl
  countersign import record.jsonl
  countersign audit --state-dir old -o json | countersign import --nats-url tls://nats:4222`,
		Args: cobra.MaximumNArgs(1), RunE: c.run,
	}
	c.record.addFlags(cmd.Flags())
	c.output.addFlag(cmd)
	cmd.Flags().StringVarP(&c.file, "filename", "f", "-", "export `file`; - for standard input")
	durationVar(cmd.Flags(), &c.retention, "retention", record.DefaultRetention,
		"retention of a newly created record; 0 is unlimited")
	return cmd
}

func (c *importCommand) run(cmd *cobra.Command, args []string) error {
	if err := errors.Join(c.record.validateFlags(cmd.Flags()), validateRetention(c.retention)); err != nil {
		return err
	}
	if len(args) > 0 && cmd.Flags().Changed("filename") {
		return errors.New("pass the file either as an argument or with -f, not both")
	} else if len(args) > 0 {
		c.file = args[0]
	}
	export, err := openInput(cmd, c.file)
	if err != nil {
		return err
	}
	defer func() { _ = export.Close() }()
	ctx := cmd.Context()
	target := backup.Target{
		Server: c.record.server, StateDir: embedded.StateDir(c.record.stateDir), Log: c.log,
		Names: c.record.names, Retention: c.retention,
	}
	if target.Server.URL == "" && target.StateDir == "" {
		client, err := kube.Connect(c.kube)
		if err == nil {
			target.Cluster, err = client.GetClusterID(ctx)
		}
		if err != nil {
			return fmt.Errorf("%w (or select the record with --state-dir or --nats-url)", err)
		}
		if pod, err := c.record.newFinder(c.globalOptions).FindWritablePod(ctx, client); err != nil {
			return err
		} else if pod != nil {
			return c.runInPod(cmd, client, pod, export)
		}
		if target.StateDir, err = installation.GetDefaultStateDir(target.Cluster); err != nil {
			return err
		}
	}

	counts, err := backup.Import(ctx, export, target)
	if err != nil {
		return fmt.Errorf("%w (outcomes added before the error: %d)", err, counts.Added)
	}
	return toCommandError(counts.Expired == 0, printResult(cmd, c.output, counts, func(p *textWriter) {
		p.printLine("added: %d, duplicates: %d", counts.Added, counts.Duplicates)
		if counts.DryRuns > 0 {
			p.printLine("skipped dry runs: %d", counts.DryRuns)
		}
		if counts.Expired > 0 {
			p.printStatusLine(symbolFailure, "skipped as older than the retention: %d", counts.Expired)
		}
	}))
}

// runInPod runs the import in pod, because no credential with write access is sent over the network.
func (c *importCommand) runInPod(cmd *cobra.Command, client *kube.Client, pod *corev1.Pod, export io.Reader) error {
	cmd.PrintErrf("importing in pod %s/%s\n", pod.Namespace, pod.Name)
	err := client.ExecCommand(cmd.Context(), pod, []string{"/countersign", "import", "-o", string(c.output)},
		remotecommand.StreamOptions{Stdin: export, Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()})
	if exit, ok := errors.AsType[exec.CodeExitError](err); ok && exit.Code == 1 {
		return errNegativeResult
	}
	return err
}
