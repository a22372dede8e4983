package policy

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Pattern matches an entire name. It is either a regular expression between slashes, or a glob in which * matches
// within one label and a leading **. matches one or more labels.
type Pattern struct {
	text     string
	glob     string // with slashes in place of dots, so that path.Match respects label boundaries
	anyDepth bool   // text starts with **.
	regexp   *regexp.Regexp
	prefix   string // the literal prefix of every match, for fast rejection
}

// Patterns matches a name if any of its elements does.
type Patterns []Pattern

func (ps Patterns) matchName(name string) bool {
	for i := range ps {
		if strings.HasPrefix(name, ps[i].prefix) && ps[i].matchGlob(name, ps[i].glob) {
			return true
		}
	}
	return false
}

var (
	placeholderSyntax = regexp.MustCompile(`\{(node|host|ip)\}`)
	globSyntax        = regexp.MustCompile(`^[a-z0-9_*?\[\]-]+(\.[a-z0-9_*?\[\]-]+)*$`)
)

// ParsePattern compiles text. allowPlaceholders permits {node}, {host} and {ip} in a glob.
func ParsePattern(text string, allowPlaceholders bool) (Pattern, error) {
	if len(text) > 2 && text[0] == '/' && text[len(text)-1] == '/' {
		return parseRegexp(text[1 : len(text)-1])
	}
	if !allowPlaceholders && placeholderSyntax.MatchString(strings.ToLower(text)) {
		return Pattern{}, errors.New("placeholders are valid only in nodeGroups[].dnsNames, " +
			"sharedAddresses[].dnsNames and dns.except")
	}
	glob, anyDepth := strings.CutPrefix(strings.TrimSuffix(strings.ToLower(text), "."), "**.")
	expanded := placeholderSyntax.ReplaceAllString(glob, "x")
	if _, err := path.Match(expanded, ""); err != nil || !globSyntax.MatchString(expanded) ||
		strings.Contains(expanded, "**") || strings.Contains(expanded, "-.") {
		return Pattern{}, fmt.Errorf("expected a glob such as worker-*: for a regular expression, write /%s/", text)
	}
	p := Pattern{text: text, glob: strings.ReplaceAll(glob, ".", "/"), anyDepth: anyDepth}
	if !anyDepth {
		p.prefix = glob[:strings.IndexAny(glob+"*", "*?[{")]
	}
	return p, nil
}

// newLiteralPattern returns a pattern that matches only name.
func newLiteralPattern(name string) Pattern {
	if p, err := ParsePattern(name, false); err == nil && p.prefix == name {
		return p
	}
	p, _ := parseRegexp("(?-i:" + regexp.QuoteMeta(name) + ")") // a quoted literal always compiles
	return p
}

// MarshalText returns the pattern's source text.
func (p Pattern) MarshalText() ([]byte, error) { return []byte(p.text), nil }

// UnmarshalText compiles text, allowing placeholders.
func (p *Pattern) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePattern(string(text), true)
	return err
}

func parseRegexp(expression string) (Pattern, error) {
	if placeholderSyntax.MatchString(expression) {
		return Pattern{}, errors.New("a regular expression cannot contain a placeholder: use a glob")
	}
	// Compiling expression alone first rejects an unbalanced parenthesis, which could escape the anchoring group.
	unanchored, err := regexp.Compile(expression)
	if err != nil {
		return Pattern{}, err
	}
	anchored, err := regexp.Compile(`(?i)^(?:` + expression + `)$`)
	prefix, _ := unanchored.LiteralPrefix()
	return Pattern{text: "/" + expression + "/", regexp: anchored, prefix: strings.ToLower(prefix)}, err
}

// matchExpandedPattern matches name after expanding {node} to node, {host} to its first label, and {ip} to any of
// addresses in dashed form. None of those values can contain a wildcard.
func (p *Pattern) matchExpandedPattern(name, node string, addresses []string) bool {
	if !strings.Contains(p.glob, "{") {
		return p.matchGlob(name, p.glob)
	}
	glob := strings.ReplaceAll(p.glob, "{node}", strings.ReplaceAll(node, ".", "/"))
	glob = strings.ReplaceAll(glob, "{host}", getFirstLabel(node))
	if !strings.Contains(glob, "{ip}") {
		return p.matchGlob(name, glob)
	}
	return slices.ContainsFunc(addresses, func(address string) bool {
		return p.matchGlob(name, strings.ReplaceAll(glob, "{ip}", dashReplacer.Replace(address)))
	})
}

func (p *Pattern) matchGlob(name, glob string) bool {
	if p.regexp != nil {
		return p.regexp.MatchString(name)
	}
	labels := strings.ReplaceAll(name, ".", "/")
	if p.anyDepth {
		extraLabels := strings.Count(labels, "/") - strings.Count(glob, "/")
		if extraLabels < 1 {
			return false
		}
		labels = strings.SplitN(labels, "/", extraLabels+1)[extraLabels]
	}
	matches, _ := path.Match(glob, labels) // ParsePattern validated the syntax
	return matches && !strings.Contains(name, "/")
}
