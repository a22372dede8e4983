package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// queryFlags are the filters that audit and replay share.
type queryFlags struct {
	query                record.Query
	types                []string
	serial, since, until string
}

func (f *queryFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.query.Node, "node", "", "only this node's outcomes")
	flags.StringVar(&f.query.Cluster, "cluster", "", "only this managed cluster's")
	flags.StringVar(&f.query.CSR, "csr", "", "only this request's, by name or UID")
	flags.StringVar(&f.serial, "serial", "", "only the outcomes of the certificate with this serial number, in hex")
	flags.StringVar(&f.query.Approver, "approver", "", "only what this user approved or denied")
	flags.BoolVar(&f.query.Overridden, "overridden", false, "only approvals for which an operator overrode a rule")
	flags.BoolVar(&f.query.Overruled, "overruled", false,
		"only what another approver approved while Countersign held it")
	flags.StringSliceVar(&f.types, "type", nil, "only these `types`, such as decided or failed")
	flags.StringSliceVar(&f.query.Reasons, "reason", nil, "only outcomes with one of these `reasons`")
	flags.StringVar(&f.since, "since", "",
		"only from this `time`: RFC 3339, a date in UTC, or an age such as 90m or 7d")
	flags.StringVar(&f.until, "until", "", "only before this `time`")
}

func (f *queryFlags) parseQuery(flags *pflag.FlagSet) (record.Query, error) {
	q, now := f.query, time.Now()
	q.Node, q.Cluster = strings.TrimPrefix(strings.ToLower(q.Node), "node/"), strings.ToLower(q.Cluster)
	q.CSR = events.TruncateName(q.CSR)
	var failures []error
	// An unset shell variable must not match every outcome.
	for _, name := range []string{"node", "cluster", "csr", "serial", "approver", "type", "reason", "since", "until"} {
		if value := flags.Lookup(name).Value.String(); flags.Changed(name) &&
			slices.Contains([]string{"", "[]", "node/"},
				strings.ToLower(strings.TrimSpace(value))) {
			failures = append(failures, fmt.Errorf("--%s is empty", name))
		}
	}
	parse := func(flag, text string, into func() error) {
		if text == "" {
			return
		}
		if err := into(); err != nil {
			failures = append(failures, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	parse("serial", f.serial, func() (err error) { q.Serial, err = record.ParseSerial(f.serial); return err })
	parse("since", f.since, func() (err error) { q.Since, err = record.ParseTime(f.since, now); return err })
	parse("until", f.until, func() (err error) { q.Until, err = record.ParseTime(f.until, now); return err })
	for _, text := range f.types {
		parse("type", text, func() error {
			t, err := record.ParseType(text)
			q.Types = append(q.Types, t)
			return err
		})
	}
	if q.Node != "" && q.Cluster != "" {
		failures = append(failures, errors.New("--node and --cluster are mutually exclusive"))
	}
	if !q.Until.IsZero() && !q.Since.Before(q.Until) {
		failures = append(failures, errors.New("--since must be before --until"))
	}
	return q, errors.Join(failures...)
}

// openRecord opens the record, names it on stderr, and warns if it begins after the query's period.
func openRecord(cmd *cobra.Command, finder *installation.Finder, q *record.Query) (*record.Record, error) {
	r, err := finder.Open(cmd.Context())
	if err != nil {
		return nil, err
	}
	cmd.PrintErrln("reading", r.Describe())
	for _, warning := range r.Warnings {
		printWarning(cmd, warning)
	}
	if begins := r.StartTime(); !q.Since.IsZero() && q.Since.Before(begins) ||
		!q.Until.IsZero() && q.Until.Before(begins) {
		printWarning(cmd,
			fmt.Errorf("record has no outcomes before its start time %s", begins.UTC().Format(time.RFC3339)))
	}
	return r, nil
}
