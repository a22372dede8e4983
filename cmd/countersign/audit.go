package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
)

type auditCommand struct {
	record              recordFlags
	filters             queryFlags
	post                postFlags
	format, durable     string
	follow, deadLetters bool
	tailCount           int
}

// maxTailCount bounds --tail, whose outcomes are held in memory.
const maxTailCount = 100_000

func newAuditCommand(g *globalOptions) *cobra.Command {
	a := &auditCommand{}
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Read or follow the record",
		Long: `Print the record's outcomes, oldest first. Select the record with --nats-url or --state-dir.
The default is the installation in the cluster or, without one, the cluster's state directory on this machine.
Exits 1 if a filter matches nothing, or 2 if the record has a gap in that period. If outcomes are missing
without a recorded gap, it prints the readable ones and exits 2.`,
		Example: `  countersign audit --node worker-1
  countersign audit --tail 20 --follow
  countersign audit --serial "$(openssl x509 -noout -serial -in kubelet.crt)"
  countersign audit --follow --durable siem -o json
  countersign audit --follow --durable siem --post https://siem.example/events --post-token-file token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.run(cmd, g) },
	}
	flags := cmd.Flags()
	a.record.addFlags(flags)
	a.filters.addFlags(cmd)
	a.post.addFlags(flags)
	enumVar(cmd, flags, &a.format, "output", "o", "output format; json is one CloudEvent per line", "table", "json",
		"yaml", "csv")
	flags.BoolVar(&a.follow, "follow", false, "wait for new outcomes")
	flags.IntVar(&a.tailCount, "tail", 0, "start with only the newest `N` matching outcomes (default: all)")
	flags.StringVar(&a.durable, "durable", "",
		"resume from the position saved under this `name`; configmap/NAME saves it in the cluster")
	flags.BoolVar(&a.deadLetters, "set-aside", false,
		"print the dead letters (unprocessable messages) instead, as JSON lines")
	return cmd
}

func (a *auditCommand) validateTail(cmd *cobra.Command) error {
	switch {
	case !isFlagSet(cmd.Flags(), "tail"):
		return nil
	case a.durable != "":
		return errors.New("--tail and --durable are mutually exclusive: the saved position would skip outcomes")
	case a.deadLetters:
		return errors.New("--tail and --set-aside are mutually exclusive")
	}
	return validateRange("tail", a.tailCount, 1, maxTailCount)
}

func (a *auditCommand) run(cmd *cobra.Command, g *globalOptions) error {
	query, err := a.filters.parseQuery(cmd.Flags())
	if err := errors.Join(err, a.validateTail(cmd), a.record.validateFlags(cmd.Flags())); err != nil {
		return err
	}
	if a.deadLetters && a.post.sink.URL != "" {
		return errors.New("--post and --set-aside are mutually exclusive")
	}
	tail := record.Tail{Query: query, Output: record.NewWriter(cmd.OutOrStdout(), a.format)}
	tail.Last = a.tailCount
	tail.RawOutput = a.format == "json"
	tail.Warn = func(err error) { printWarning(cmd, err) }
	stop, err := a.post.startPoster(cmd, &tail, a.follow)
	defer stop()
	if err != nil {
		return err
	}
	output := &countingWriter{Writer: tail.Output}
	tail.Output = output
	if tail.Cursor, err = a.loadCursor(cmd.Context(), g); err != nil {
		return err
	}
	finder := a.record.newFinder(g)
	r, err := openRecord(cmd, finder, &query)
	if err != nil && a.follow && tail.OnPass != nil {
		// With --post, this pod may start before the pods that serve the record.
		tail.OnPass(err)
	} else if err != nil {
		return err
	}
	if a.follow && !a.deadLetters {
		tail.Reopen = finder.Open
		return tail.Follow(cmd.Context(), r)
	}
	defer r.Close()
	if a.deadLetters {
		printLetter := func(letter *queue.DeadLetter) error { return printJSONLine(cmd, letter) }
		return r.VisitQueues(cmd.Context(), true, func(reader *queue.Reader) error {
			return reader.ReadDeadLetters(cmd.Context(), printLetter)
		})
	}
	ctx := cmd.Context()
	if err := errors.Join(tail.ReadToEnd(ctx, r), r.CheckCompleteness(ctx)); err != nil {
		return err
	}
	if !query.HasConditions() || a.durable != "" {
		return nil
	}
	gaps, err := r.ListOpenGaps(ctx, &query)
	switch {
	case err != nil:
		return err
	case output.count == 0 && len(gaps) > 0:
		return fmt.Errorf("result unknown: no outcome matches, but the record has a gap: %s",
			gaps[len(gaps)-1].Data.Gap)
	case output.count == 0:
		cmd.PrintErrf("no outcome matches; the record begins at %s\n", r.StartTime().UTC().Format(time.RFC3339))
		return errNegativeResult
	case len(gaps) > 0:
		printWarning(cmd, fmt.Errorf("gaps in this period: %d (use audit --type gap to list them)", len(gaps)))
	}
	return nil
}

func (a *auditCommand) loadCursor(ctx context.Context, g *globalOptions) (*record.Cursor, error) {
	if a.durable == "" {
		return record.NewCursor(), nil
	}
	if name, inCluster := strings.CutPrefix(a.durable, "configmap/"); inCluster {
		client, err := kube.Connect(g.kube)
		if err != nil {
			return nil, err
		}
		return installation.LoadCursor(ctx, client, g.namespace.Name, name)
	}
	home, err := installation.GetStateHome()
	if err != nil {
		return nil, fmt.Errorf("--durable: %w", err)
	}
	return record.LoadCursor(filepath.Join(home, "durable", events.EncodeToken(a.durable)+".json"))
}

type countingWriter struct {
	record.Writer
	count int
}

func (c *countingWriter) Write(e *record.Entry) error {
	c.count++
	return c.Writer.Write(e)
}
