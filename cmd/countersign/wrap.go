package main

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/countersign/countersign/events"
)

const (
	columnGap = "  "
	// minWrapWidth is the narrowest column in which text is wrapped.
	minWrapWidth = 30
	// overflowIndent indents text that does not fit beside its prefix.
	overflowIndent = "    "
)

var colorSequence = regexp.MustCompile("\x1b\\[[0-9]+m")

func countColumns(text string) int {
	return utf8.RuneCountInString(colorSequence.ReplaceAllString(text, ""))
}

// printWrappedText writes prefix, which the caller must have escaped, and then text. On a terminal, text is wrapped at
// spaces and aligned after prefix, or starts on the next line if prefix leaves fewer than minWrapWidth columns.
func (p *textWriter) printWrappedText(prefix, text string) {
	text = events.QuoteUnprintable(text)
	prefixWidth := countColumns(prefix)
	if p.width == 0 || prefixWidth+countColumns(text) <= p.width {
		p.writeLine(strings.TrimRight(prefix+text, " "))
		return
	}
	if p.width-prefixWidth < minWrapWidth {
		p.writeLine(strings.TrimRight(prefix, " "))
		prefix = strings.Repeat(" ", len(prefix)-len(strings.TrimLeft(prefix, " "))) + overflowIndent
		prefixWidth = len(prefix)
	}
	for _, line := range wrapText(text, max(1, p.width-prefixWidth)) {
		p.writeLine(prefix + line)
		prefix = strings.Repeat(" ", prefixWidth)
	}
}

// wrapText breaks text at spaces into lines of at most width columns. Only a longer word is split.
func wrapText(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && countColumns(lines[last])+1+countColumns(word) <= width {
			lines[last] += " " + word
			continue
		}
		for chunk := range slices.Chunk([]rune(word), width) {
			lines = append(lines, string(chunk))
		}
	}
	return lines
}

// printTable writes rows, which must have equal lengths, as aligned columns with escaped cells. On a terminal, the last
// column is wrapped by printWrappedText. If the other columns alone exceed the width, those at the optionalColumns
// indexes are omitted, in that order, until they fit.
func (p *textWriter) printTable(rows [][]string, optionalColumns ...int) {
	if len(rows) == 0 {
		return
	}
	last := len(rows[0]) - 1
	widths := make([]int, last)
	for _, row := range rows {
		for i, cell := range row[:last] {
			widths[i] = max(widths[i], utf8.RuneCountInString(events.QuoteUnprintable(cell))+len(columnGap))
		}
	}
	totalWidth := utf8.RuneCountInString(rows[0][last])
	for _, width := range widths {
		totalWidth += width
	}
	var omitted []int
	for _, index := range optionalColumns {
		if p.width > 0 && totalWidth > p.width {
			totalWidth -= widths[index]
			omitted = append(omitted, index)
		}
	}
	for _, row := range rows {
		var prefix strings.Builder
		for i, cell := range row[:last] {
			if !slices.Contains(omitted, i) {
				cell = events.QuoteUnprintable(cell)
				prefix.WriteString(cell + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)))
			}
		}
		p.printWrappedText(prefix.String(), row[last])
	}
}
