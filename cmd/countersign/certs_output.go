package main

import (
	"cmp"
	"encoding/csv"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/certificates"
)

const (
	expiryLayout = "2006-01-02 15:04"
	// shortKeyIDLength is the number of hex digits of an issuer's key ID in a table.
	shortKeyIDLength = 8
)

// certificateOutput has the flags of certs that format its output.
type certificateOutput struct {
	format             outputFormat
	summary, noHeaders bool
}

func (o *certificateOutput) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	enumVar(cmd, flags, &o.format, "output", "o", "output format", "table", "json", "yaml", "csv")
	flags.BoolVar(&o.summary, "summary", false, "count the certificates by kind, issuer and key algorithm")
	flags.BoolVar(&o.noHeaders, "no-headers", false, "omit the header line of a table or of CSV")
}

func (o *certificateOutput) printRows(cmd *cobra.Command, rows []certificates.Row) error {
	hasClusterName := len(rows) > 0 && rows[0].ClusterName != ""
	switch {
	case o.summary && o.format == "csv":
		return o.writeCSV(cmd, buildSummaryCSV(certificates.SummarizeRows(rows)))
	case o.summary:
		groups := certificates.SummarizeRows(rows)
		return printResult(cmd, o.format, groups, func(p *textWriter) {
			o.printTable(p, buildSummaryTable(groups), hasClusterName, "LAST EXPIRY (UTC)")
		})
	case o.format == "csv":
		return o.writeCSV(cmd, buildCertificateCSV(rows))
	}
	return printResult(cmd, o.format, rows, func(p *textWriter) {
		o.printTable(p, buildCertificateTable(rows), hasClusterName, "SERIAL", "KEY", "SEEN", "ISSUER")
	})
}

// printTable prints lines, whose first column is the cluster name. A narrow terminal omits optionalHeaders in order.
func (o *certificateOutput) printTable(p *textWriter, lines [][]string, hasClusterName bool,
	optionalHeaders ...string) {
	if !hasClusterName {
		for i := range lines {
			lines[i] = lines[i][1:]
		}
	}
	var optionalColumns []int
	for _, header := range optionalHeaders {
		optionalColumns = append(optionalColumns, slices.Index(lines[0], header))
	}
	p.printTable(o.applyNoHeaders(lines), optionalColumns...)
}

func (o *certificateOutput) writeCSV(cmd *cobra.Command, lines [][]string) error {
	for i := range lines {
		lines[i] = record.EscapeCells(lines[i])
	}
	return csv.NewWriter(cmd.OutOrStdout()).WriteAll(o.applyNoHeaders(lines))
}

func (o *certificateOutput) applyNoHeaders(lines [][]string) [][]string {
	if o.noHeaders {
		return lines[1:]
	}
	return lines
}

func buildCertificateTable(rows []certificates.Row) [][]string {
	lines := [][]string{{"CLUSTER", "FOR", "KIND", "SERIAL", "ISSUER", "KEY", "EXPIRES (UTC)", "SEEN", "PROBLEMS"}}
	for _, r := range rows {
		problems := cmp.Or(joinEnumList(r.Problems), "-")
		if len(r.Problems) > 0 && r.Detail != "" {
			problems += ": " + r.Detail
		} else if r.Inactive {
			problems += " (not in use)"
		}
		lines = append(lines, []string{
			r.ClusterName, r.String(), string(r.Kind), cmp.Or(r.Serial, "unknown"), formatShortKeyID(r.Issuer),
			cmp.Or(r.KeyAlgorithm, "-"), cmp.Or(formatOptionalTime(r.NotAfter, expiryLayout), "-"),
			formatCheckAge(r.SeenAt), problems,
		})
	}
	return lines
}

func buildSummaryTable(groups []certificates.Group) [][]string {
	lines := [][]string{{"CLUSTER", "KIND", "ISSUER", "KEY", "COUNT", "PROBLEMS", "LAST EXPIRY (UTC)", "SUBJECT"}}
	for _, g := range groups {
		lines = append(lines, []string{
			g.ClusterName, string(g.Kind), formatShortKeyID(g.Issuer), cmp.Or(g.KeyAlgorithm, "-"),
			strconv.Itoa(g.Count), strconv.Itoa(g.ProblemCount),
			cmp.Or(formatOptionalTime(g.LastExpiry, expiryLayout), "-"), cmp.Or(g.Issuer.Subject, "unknown"),
		})
	}
	return lines
}

func buildCertificateCSV(rows []certificates.Row) [][]string {
	lines := [][]string{{
		"node", "cluster", "kind", "serial", "notAfter", "names", "problems", "detail", "seenAt", "issuerSubject",
		"issuerKeyID", "keyAlgorithm", "inactive", "clusterName",
	}}
	for _, r := range rows {
		lines = append(lines, []string{
			r.Node, r.Cluster, string(r.Kind), r.Serial, formatOptionalTime(r.NotAfter, time.RFC3339),
			strings.Join(r.Names, " "), joinEnumList(r.Problems), r.Detail, formatOptionalTime(r.SeenAt, time.RFC3339),
			r.Issuer.Subject, r.Issuer.KeyID, r.KeyAlgorithm, strconv.FormatBool(r.Inactive), r.ClusterName,
		})
	}
	return lines
}

func buildSummaryCSV(groups []certificates.Group) [][]string {
	lines := [][]string{{
		"kind", "issuerSubject", "issuerKeyID", "keyAlgorithm", "count", "problemCount", "lastExpiry", "clusterName",
	}}
	for _, g := range groups {
		lines = append(lines, []string{
			string(g.Kind), g.Issuer.Subject, g.Issuer.KeyID, g.KeyAlgorithm, strconv.Itoa(g.Count),
			strconv.Itoa(g.ProblemCount), formatOptionalTime(g.LastExpiry, time.RFC3339), g.ClusterName,
		})
	}
	return lines
}

func formatShortKeyID(issuer events.Issuer) string {
	return cmp.Or(issuer.KeyID[:min(len(issuer.KeyID), shortKeyIDLength)], "-")
}

func formatCheckAge(seenAt time.Time) string {
	switch age := time.Since(seenAt); {
	case seenAt.IsZero():
		return "-"
	case age < 10*time.Second:
		return "now"
	default:
		return duration.HumanDuration(age) + " ago"
	}
}

func formatOptionalTime(t time.Time, layout string) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(layout)
}
