package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/approve"
	"github.com/countersign/countersign/cmd/internal/block"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// blockFlags are the flags that block and unblock share.
type blockFlags struct {
	*globalOptions
	record recordFlags
	why    string
	dryRun bool
	format outputFormat
}

func (f *blockFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.why, "why", "", "reason for the change, stored in the cluster and in the record")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print the changes without applying them")
	f.format.addFlag(cmd)
	f.record.addFlags(cmd.Flags())
}

// blockRequest is a validated block or unblock of one node.
type blockRequest struct {
	store  block.Store
	node   string
	action events.BlockAction
}

// newBlockRequest validates the arguments, and then connects to the cluster.
func (f *blockFlags) newBlockRequest(cmd *cobra.Command, args []string) (*blockRequest, error) {
	const maxWhyBytes = 1024
	names, err := approve.ParseNames(args)
	why := strings.TrimSpace(f.why)
	switch {
	case err != nil:
		return nil, err
	case len(names) != 1:
		return nil, fmt.Errorf("expected one node name, got %d", len(names))
	case why == "":
		return nil, errors.New("--why is required")
	case len(why) > maxWhyBytes:
		return nil, fmt.Errorf("--why must be at most %d bytes, got %d", maxWhyBytes, len(why))
	}
	if err := f.record.validateFlags(cmd.Flags()); err != nil {
		return nil, err
	}
	client, err := kube.Connect(f.kube)
	if err != nil {
		return nil, err
	}
	user, err := client.GetUsername(cmd.Context())
	return &blockRequest{
		store: block.Store{Client: client, DryRun: f.dryRun}, node: names[0],
		action: events.BlockAction{User: user, Why: why, Time: client.Now().UTC().Truncate(time.Second)},
	}, err
}

func (f *blockFlags) readStatuses(
	ctx context.Context, cmd *cobra.Command, client *kube.Client, entries ...block.Entry,
) []block.Status {
	record := f.record.newLazyRecord(cmd, f.globalOptions)
	defer record.Close()
	return block.ReadStatuses(ctx, client, entries, record.Open)
}

type blockCommand struct {
	blockFlags
	evict, list, confirmed bool
}

func newBlockCommand(g *globalOptions) *cobra.Command {
	b := &blockCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "block NODE --why TEXT | --list",
		Short: "Block a compromised node, or list the blocked nodes",
		Long: `Print the certificates, Secrets and service accounts that the node can access, and then block it. The API
server rejects the node's writes and approvals of its CSRs, Countersign holds every CSR for its name, and its
own bootstrap and recovery credentials are deleted. The block is a ValidatingAdmissionPolicy, so it needs no
running service and survives a reinstallation. It does not stop reads: with --evict, the node loses access to
the Secrets of its pods. The command is idempotent, and exits 0 once a dry-run write as the node is rejected.`,
		Example: `  countersign block worker-3 --why "incident 412" --evict --dry-run
  countersign block worker-3 --why "incident 412" --evict
  countersign block --list`,
		RunE: b.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&b.evict, "evict", false,
		"also deny the node's pending CSRs, and delete its Node and pods, removing their finalizers")
	flags.BoolVar(&b.list, "list", false, "list the blocked nodes, and when each block can be removed")
	flags.BoolVar(&b.confirmed, "yes", false, "block a control-plane node without prompting")
	b.addFlags(cmd)
	for _, name := range []string{"why", "evict", "yes", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("list", name)
	}
	return withTimeout(cmd, 5*time.Minute)
}

// blockReport is the output of block.
type blockReport struct {
	block.Status
	Role     block.NodeRole `json:"role"`
	Exposure block.Exposure `json:"exposure"`
	DryRun   bool           `json:"dryRun,omitempty"`
	// Created is false if the node was already blocked.
	Created bool `json:"created"`
	// Verified is true if the API server rejected a write as the node.
	Verified       bool              `json:"verified"`
	Credentials    block.Credentials `json:"credentials"`
	Eviction       *block.Eviction   `json:"eviction,omitempty"`
	RemainingRisks []string          `json:"remainingRisks"`
}

func (b *blockCommand) run(cmd *cobra.Command, args []string) error {
	if b.list {
		return b.listBlocks(cmd, args)
	}
	request, err := b.newBlockRequest(cmd, args)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	client := request.store.Client
	report := &blockReport{DryRun: b.dryRun}
	if report.Role, err = block.GetNodeRole(ctx, client, request.node); err != nil {
		return err
	}
	exposureErr := b.readExposure(cmd, request, report)
	// A failed write to stdout must not prevent the block, so its error is returned last.
	p := newTextWriter(cmd.OutOrStdout())
	if b.format == formatTable {
		printExposure(p, report)
	}
	if report.Role == block.RoleControlPlane && !b.confirmed && !b.dryRun {
		if err := confirmControlPlaneBlock(cmd, request.node); err != nil {
			return err
		}
	}

	entry, created, err := request.store.AddBlock(ctx, request.node, request.action)
	if err != nil {
		return err
	}
	report.Blocked = entry.Blocked
	report.Created = created
	var credentialsErr, verifyErr, evictErr error
	report.Credentials, credentialsErr = request.store.DeleteCredentials(ctx, request.node)
	if !b.dryRun {
		// Until the block is enforced, the kubelet can register again and restore finalizers.
		verifyErr = block.WaitForEnforcement(ctx, client, request.node, true)
		report.Verified = verifyErr == nil
	}
	if b.evict {
		report.Eviction, evictErr = request.store.EvictNode(ctx, entry)
	}
	report.RemainingRisks = listRemainingRisks(report, b.evict && evictErr == nil)
	printErr := printResult(cmd, b.format, report, func(p *textWriter) { printBlockChanges(p, report) })
	return errors.Join(exposureErr, credentialsErr, verifyErr, evictErr, cmp.Or(p.err, printErr))
}

// exposureTimeout bounds the time for which the report can delay a block.
const exposureTimeout = 15 * time.Second

func (b *blockCommand) readExposure(cmd *cobra.Command, request *blockRequest, report *blockReport) (err error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), exposureTimeout)
	defer cancel()
	var reader sync.WaitGroup
	defer reader.Wait()
	reader.Go(func() {
		report.Status = b.readStatuses(ctx, cmd, request.store.Client, block.Entry{Node: request.node})[0]
	})
	if report.Exposure, err = block.GetExposure(ctx, request.store.Client, request.node); err != nil {
		return fmt.Errorf("the list of exposed credentials is incomplete: %w", err)
	}
	return nil
}

func confirmControlPlaneBlock(cmd *cobra.Command, node string) error {
	cmd.PrintErrf("%s is a control-plane node. Its Node will become NotReady, and its pods may be evicted.\n"+
		"Type its name to block it: ", node)
	// A read from stdin cannot be canceled, so the goroutine ends with the process.
	inputLines := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		inputLines <- strings.TrimSpace(line)
	}()
	select {
	case confirmation := <-inputLines:
		if confirmation == node {
			return nil
		}
	case <-cmd.Context().Done():
	}
	cmd.PrintErrln()
	return fmt.Errorf("control-plane node %q was not blocked: confirm by typing its name, or pass --yes", node)
}

func (b *blockCommand) listBlocks(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("--list takes no arguments, got %q", args)
	}
	if err := b.record.validateFlags(cmd.Flags()); err != nil {
		return err
	}
	client, err := kube.Connect(b.kube)
	if err != nil {
		return err
	}
	store := block.Store{Client: client}
	entries, err := store.ListBlocks(cmd.Context())
	if err != nil {
		return err
	}
	statuses := []block.Status{}
	if len(entries) > 0 {
		statuses = b.readStatuses(cmd.Context(), cmd, client, entries...)
	}
	err = printResult(cmd, b.format, statuses, func(p *textWriter) {
		if len(statuses) == 0 {
			p.printLine("no blocked nodes")
		}
		printBlocks(p, statuses)
	})
	return errors.Join(err, store.CheckSpecs(cmd.Context()))
}
