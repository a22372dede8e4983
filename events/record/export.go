package record

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/countersign/countersign/events"
)

// Writer exports outcomes in one format, in constant memory.
type Writer interface {
	Write(*Entry) error
	Flush() error
}

// NewWriter returns a Writer for the format table, json, yaml or csv.
func NewWriter(out io.Writer, format string) Writer {
	switch buffered := bufio.NewWriterSize(out, 64<<10); format {
	case "json":
		return jsonWriter{buffered}
	case "yaml":
		return yamlWriter{buffered}
	case "csv":
		w := csvWriter{csv.NewWriter(buffered)}
		_ = w.out.Write(csvColumns) // Flush reports any error
		return w
	default:
		return &tableWriter{out: buffered, rows: [][5]string{{"TIME (UTC)", "OUTCOME", "FOR", "REQUEST", "DETAIL"}}}
	}
}

type jsonWriter struct{ out *bufio.Writer }

func (w jsonWriter) Flush() error { return w.out.Flush() }

func (w jsonWriter) Write(e *Entry) error {
	raw := e.Raw
	if bytes.IndexByte(raw, '\n') >= 0 || bytes.IndexByte(raw, '\r') >= 0 {
		var compact bytes.Buffer
		if err := json.Compact(&compact, raw); err != nil {
			return err
		}
		raw = compact.Bytes()
	}
	_, _ = w.out.Write(EscapeJSON(raw))
	return w.out.WriteByte('\n')
}

type yamlWriter struct{ out *bufio.Writer }

func (w yamlWriter) Flush() error { return w.out.Flush() }

func (w yamlWriter) Write(e *Entry) error {
	text, err := ConvertToYAML(e.Raw)
	if err == nil {
		_, err = fmt.Fprintf(w.out, "---\n%s", text)
	}
	return err
}

var csvColumns = []string{
	"time", "type", "csr", "uid", "kind", "node", "cluster", "requester", "verdict", "reasons", "approver", "serial",
	"detail", "dry_run", "id", "notAfter", "override", "why", "clusterName",
}

type csvWriter struct{ out *csv.Writer }

func (w csvWriter) Flush() error {
	w.out.Flush()
	return w.out.Error()
}

func (w csvWriter) Write(e *Entry) error {
	d := &e.Data
	row := []string{
		e.Time.UTC().Format(time.RFC3339Nano), string(e.Type), d.CSR, d.UID, string(d.Kind), d.Node, d.Cluster,
		d.Requester, string(d.Verdict),
		cmp.Or(events.JoinReasons(d.Reasons), string(d.Reason)), d.Approver, d.Serial, e.Detail(),
		strconv.FormatBool(e.DryRun), e.ID, "", "", "",
	}
	last := row[len(row)-3:]
	if !d.NotAfter.IsZero() {
		last[0] = d.NotAfter.UTC().Format(time.RFC3339)
	}
	if override := e.Override(); override != nil {
		last[1], last[2] = events.JoinReasons(override.Reasons()), override.Why
	}
	return w.out.Write(EscapeCells(append(row, e.ClusterName)))
}

// tableWriter aligns up to 500 rows at a time. Column widths never decrease.
type tableWriter struct {
	out    *bufio.Writer
	rows   [][5]string
	widths [4]int
}

func (w *tableWriter) Write(e *Entry) error {
	summary := e.Type.ShortName()
	if e.Data.Verdict != "" {
		summary += " " + string(e.Data.Verdict)
	}
	if e.DryRun {
		summary += " (dry run)"
	}
	row := [5]string{
		e.Time.UTC().Format(time.DateTime), summary, strings.TrimSpace(e.Data.String() + " " + string(e.Data.Kind)),
		e.Data.CSR, e.Detail(),
	}
	for i, cell := range row {
		row[i] = events.QuoteUnprintable(cell)
	}
	w.rows = append(w.rows, row)
	if len(w.rows) < 500 {
		return nil
	}
	return w.Flush()
}

func (w *tableWriter) Flush() error {
	const maxWidth = 64
	for _, row := range w.rows {
		for i := range w.widths {
			w.widths[i] = min(max(w.widths[i], utf8.RuneCountInString(row[i])), maxWidth)
		}
	}
	for _, row := range w.rows {
		line := fmt.Sprintf("%-*s  %-*s  %-*s  %-*s  %s", w.widths[0], row[0], w.widths[1], row[1], w.widths[2], row[2],
			w.widths[3], row[3], row[4])
		_, _ = w.out.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	w.rows = w.rows[:0]
	return w.out.Flush()
}
