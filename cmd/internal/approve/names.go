package approve

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

var (
	lineEnd       = regexp.MustCompile(`\r\n?|\n`)
	columnHeaders = []string{"name", "names", "node", "nodes", "host", "hostname"}
)

// ParseList parses node names separated by newlines or commas. A # starts a comment. Every name is authorized to join
// the cluster, so an entry that may not be a node name, such as a column header, is an error.
func ParseList(text string) ([]string, error) {
	var names []string
	for i, line := range lineEnd.Split(text, -1) {
		line, _, _ = strings.Cut(line, "#")
		for _, entry := range splitEntries(line) {
			if len(names) == 0 && slices.Contains(columnHeaders, strings.ToLower(entry)) {
				return nil, fmt.Errorf("line %d: %q matches a column header: remove it, or use node/%s",
					i+1, entry, entry)
			}
			name, err := parseName(entry)
			if err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
			names = append(names, name)
		}
	}
	return names, nil
}

// ParseNames parses node names from command-line arguments.
func ParseNames(args []string) (names []string, err error) {
	for _, entry := range splitEntries(strings.Join(args, ",")) {
		name, err := parseName(entry)
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

func splitEntries(line string) []string {
	var entries []string
	for entry := range strings.SplitSeq(line, ",") {
		if entry = strings.TrimSpace(strings.Trim(strings.TrimSpace(entry), `"'`)); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

func parseName(entry string) (string, error) {
	// Lowercase ASCII only: some non-ASCII letters, such as the Kelvin sign, lowercase to ASCII and would match another
	// node's name.
	name := strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, entry)
	if kind, rest, ok := strings.Cut(name, "/"); ok && (kind == "node" || kind == "nodes") {
		name = rest
	}
	if events.IsValidNodeName(name) {
		return name, nil
	}
	hint := "expected only letters, digits, dashes and dots"
	if strings.ContainsAny(name, " \t;") {
		hint = "separate names with newlines or commas"
	}
	return "", fmt.Errorf("invalid node name %q: %s", events.Truncate(entry, 80), hint)
}
