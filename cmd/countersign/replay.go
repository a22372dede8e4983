package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/replay"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

var errMissingFacts = errors.New("replay is incomplete: the record is missing the inputs of at least one decision")

type replayCommand struct {
	*globalOptions
	record           recordFlags
	filters          queryFlags
	file, policyFile string
	trace            bool
	format           outputFormat
}

func newReplayCommand(g *globalOptions) *cobra.Command {
	r := &replayCommand{globalOptions: g}
	cmd := &cobra.Command{
		Use:   "replay",
		Short: "Re-evaluate recorded decisions",
		Long: `Re-evaluate recorded decisions from their recorded inputs, and show each decision that differs.
Nothing is modified. Exits 1 if a decision differs, or 2 if an input that the policy requires is not recorded.`,
		Example: `  countersign replay --since 7d
  countersign replay --policy new-policy.yaml
  countersign replay -f bug-report.jsonl --trace --csr csr-x7k2p`,
		Args: cobra.NoArgs, RunE: r.run,
	}
	flags := cmd.Flags()
	r.record.addFlags(flags)
	r.filters.addFlags(cmd)
	flags.StringVarP(&r.file, "filename", "f", "", "`file` exported by audit -o json; - for standard input")
	flags.StringVar(&r.policyFile, "policy", "",
		"policy `file` to evaluate, or none (default: the policy recorded with each decision)")
	flags.BoolVar(&r.trace, "trace", false, "show the full history of one CSR")
	enumVar(cmd, flags, &r.format, "output", "o", "output format; json is one object per line", "table", "json")
	return cmd
}

func (r *replayCommand) run(cmd *cobra.Command, _ []string) error {
	query, err := r.filters.parseQuery(cmd.Flags())
	if err := errors.Join(err, r.record.validateFlags(cmd.Flags())); err != nil {
		return err
	}
	if r.trace && query.CSR == "" && query.Serial == "" && query.Holder == (events.Holder{}) {
		return errors.New("--trace requires --csr, --serial, --node or --cluster")
	}
	var p *policy.Policy
	if r.policyFile == noPolicy {
		p = policy.NewDefault()
	} else if r.policyFile != "" {
		if p, err = policyfile.Load(r.policyFile); err != nil {
			return err
		}
	}
	if len(query.Types) == 0 && !r.trace {
		query.Types = []events.Type{events.Decided}
	}

	var opened *record.Record
	read := func(visit func(*record.Entry) error) error { return r.readFile(cmd, query, visit) }
	if r.file == "" {
		if opened, err = openRecord(cmd, r.record.newFinder(r.globalOptions), &query); err != nil {
			return err
		}
		defer opened.Close()
		read = func(visit func(*record.Entry) error) error {
			return errors.Join(opened.Read(cmd.Context(), query, visit), opened.CheckCompleteness(cmd.Context()))
		}
	}
	if r.trace {
		return r.runTrace(cmd, read, opened, p)
	}
	writer := newTextWriter(cmd.OutOrStdout())
	totals, err := replay.CompareDecisions(read, p, func(d *replay.Difference) error {
		if r.format != formatTable {
			return printJSONLine(cmd, d)
		}
		printDifference(writer, d)
		return writer.err
	})
	if err != nil {
		return err
	}
	cmd.PrintErrf("replayed: %d, differ: %d, unknown: %d\n", totals.Replayed, totals.Differ, totals.Unknown)
	if totals.Differ == 0 && totals.Unknown > 0 {
		return errMissingFacts
	} else if totals.Replayed == 0 {
		return errors.New("no decision matches the filters")
	}
	return toCommandError(totals.Differ == 0, nil)
}

func (r *replayCommand) readFile(cmd *cobra.Command, query record.Query, visit func(*record.Entry) error) error {
	file, err := openInput(cmd, r.file)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var text io.Reader = file
	if query.Serial != "" {
		// A CSR's decision precedes the outcome with its serial number, so buffer the file for a second pass.
		var buffer bytes.Buffer
		err = query.ResolveSerial(io.TeeReader(file, &buffer))
		text = &buffer
	}
	if err == nil {
		err = record.ReadFile(text, query, visit)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.file, err)
	}
	return nil
}

func printDifference(p *textWriter, d *replay.Difference) {
	prefix := fmt.Sprintf("%s  %s %s  %s", d.Time.UTC().Format(time.DateTime), d.String(), d.Kind, d.CSR)
	if len(d.MissingFacts) > 0 {
		p.printStatusLine(symbolUnknown, "%s: missing from the record: %s", prefix,
			strings.Join(d.MissingFacts, " and "))
		return
	}
	p.printStatusLine(symbolFailure, "%s: was %s, would be %s", prefix, d.Was.String(), d.Now.String())
	if d.EarlierRules {
		p.printLine("    it was decided before version 0.3.0, under earlier rules for serving names")
	}
	for _, f := range d.Findings {
		p.printLine("    %s: %s", string(f.Reason), f.Actual)
	}
}

func (r *replayCommand) runTrace(
	cmd *cobra.Command, read replay.Reader, opened *record.Record, p *policy.Policy,
) error {
	entries, err := replay.TraceCSR(cmd.Context(), read, opened, p)
	if err != nil {
		return err
	}
	writer := newTextWriter(cmd.OutOrStdout())
	unchanged := true
	for _, entry := range entries {
		if d := entry.Difference; d != nil && d.MissingFacts != nil {
			err = errMissingFacts
		} else if d != nil {
			unchanged = false
		}
		if r.format != formatTable {
			err = errors.Join(err, printJSONLine(cmd, entry))
			continue
		}
		writer.printLine("%s  %s", entry.Time.UTC().Format("2006-01-02 15:04:05.000"), entry.Description)
		printRules(writer, entry.Rules)
		if entry.Difference != nil {
			printDifference(writer, entry.Difference)
		}
	}
	return toCommandError(unchanged, errors.Join(err, writer.err))
}
