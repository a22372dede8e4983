package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/countersign/countersign/events"
)

// EscapeJSON escapes the characters that are valid in JSON but that a terminal would interpret.
func EscapeJSON(raw []byte) []byte {
	at := slices.IndexFunc(raw, func(b byte) bool { return b > '~' })
	if at < 0 {
		return raw
	}
	escaped := bytes.Clone(raw[:at])
	for _, r := range string(raw[at:]) {
		if r <= '~' || strconv.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

func isUnprintable(r rune) bool { return r > '~' && !strconv.IsPrint(r) }

// ConvertToYAML converts JSON to YAML with the same characters escaped. The YAML library leaves some unescaped, such as
// direction marks.
func ConvertToYAML(raw []byte) ([]byte, error) {
	// YAML has no escapes for surrogate pairs, so raw is re-encoded without them.
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("decode JSON: %w", err)
	}
	raw, _ = json.Marshal(value) // a decoded value always encodes
	var root yaml.Node
	if err := yaml.Unmarshal(escapeForYAML(raw), &root); err != nil {
		return nil, fmt.Errorf("parse JSON as YAML: %w", err)
	}
	setBlockStyle(&root)
	text, err := yaml.Dump(&root, yaml.WithIndent(2), yaml.WithCompactSeqIndent(true))
	return escapeForYAML(text), err
}

// escapeForYAML requires all unprintable characters in text to be inside double quotes.
func escapeForYAML(text []byte) (escaped []byte) {
	for _, r := range string(text) {
		if isUnprintable(r) {
			escaped = append(escaped, strings.Trim(strconv.QuoteRuneToASCII(r), "'")...)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// yaml11Scalar matches strings that a YAML 1.1 parser, such as kubectl's, would read as a boolean or a base-60 number.
var yaml11Scalar = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?)$`)

// setBlockStyle removes the JSON styles from node, except for the double quotes that a string needs.
func setBlockStyle(node *yaml.Node) {
	if !strings.ContainsFunc(node.Value, isUnprintable) && !yaml11Scalar.MatchString(node.Value) {
		node.Style = 0
	}
	for _, child := range node.Content {
		setBlockStyle(child)
	}
}

// EscapeCells escapes each cell of a CSV row that a spreadsheet would evaluate as a formula.
func EscapeCells(row []string) []string {
	for i, cell := range row {
		row[i] = events.QuoteUnprintable(cell)
		if strings.IndexAny(strings.TrimLeft(row[i], " "), "=+-@") == 0 {
			row[i] = "'" + row[i]
		}
	}
	return row
}
