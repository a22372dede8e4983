package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

func printWarning(cmd *cobra.Command, err error) {
	newTextWriter(cmd.ErrOrStderr()).printWrappedText("warning: ", err.Error())
}

// outputFormat is the value of the --output flag.
type outputFormat string

const formatTable outputFormat = "table"

func (f *outputFormat) addFlag(cmd *cobra.Command) {
	enumVar(cmd, cmd.Flags(), f, "output", "o", "output format", "table", "json", "yaml")
}

// printResult writes result to standard output: with printText if f is table, and as JSON or YAML otherwise.
func printResult[T any](cmd *cobra.Command, f outputFormat, result T, printText func(*textWriter)) error {
	if f == formatTable {
		p := newTextWriter(cmd.OutOrStdout())
		printText(p)
		return p.err
	}
	text, err := json.MarshalIndent(result, "", "  ")
	text = append(record.EscapeJSON(text), '\n')
	if f == "yaml" && err == nil {
		text, err = record.ConvertToYAML(text)
	}
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

func printJSONLine[T any](cmd *cobra.Command, value T) error {
	text, err := json.Marshal(value)
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", record.EscapeJSON(text))
	}
	return err
}

// textWriter writes human-readable lines, escaping control characters in string arguments. It retains the first write
// error.
type textWriter struct {
	out   io.Writer
	color bool
	// width is the terminal's column count, or 0 if out is not a terminal, in which case no line is wrapped.
	width int
	err   error
}

func newTextWriter(out io.Writer) *textWriter {
	return &textWriter{out: out, color: shouldUseColor(out), width: getTerminalWidth(out)}
}

// getTerminalWidth returns the column count of out, or 0 if out is not a terminal.
func getTerminalWidth(out io.Writer) int {
	file, ok := out.(*os.File)
	if !ok {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return width
}

// statusSymbol is the status symbol at the start of a line, and its ANSI color code.
type statusSymbol struct{ symbol, color string }

var (
	symbolSuccess = statusSymbol{"✔", "32"}
	symbolInfo    = statusSymbol{"i", "36"}
	symbolFailure = statusSymbol{"✘", "31"}
	symbolWarning = statusSymbol{"!", "33"}
	symbolUnknown = statusSymbol{"?", "33"}
)

// printLine writes one formatted line. Each argument of type string is escaped with events.QuoteUnprintable.
func (p *textWriter) printLine(layout string, values ...any) {
	for i, value := range values {
		if text, ok := value.(string); ok {
			values[i] = events.QuoteUnprintable(text)
		}
	}
	p.writeLine(fmt.Sprintf(layout, values...))
}

func (p *textWriter) printStatusLine(m statusSymbol, layout string, values ...any) {
	p.printLine(p.formatSymbol(m)+" "+layout, values...)
}

func (p *textWriter) formatSymbol(m statusSymbol) string {
	if p.color {
		return "\x1b[" + m.color + "m" + m.symbol + "\x1b[0m"
	}
	return m.symbol
}

func (p *textWriter) writeLine(line string) {
	if _, err := fmt.Fprintln(p.out, line); p.err == nil {
		p.err = err
	}
}
