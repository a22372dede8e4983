package policy

import (
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// groupIndex maps a literal prefix or suffix to the indexes of the groups that have a node pattern with it.
type groupIndex struct{ byPrefix, bySuffix map[string][]int }

// IndexGroups speeds up the lookup of a node's groups. p.Groups must not change afterwards.
func (p *Policy) IndexGroups() {
	p.index = &groupIndex{byPrefix: map[string][]int{}, bySuffix: map[string][]int{}}
	for i, group := range p.Groups {
		for _, pattern := range group.Nodes {
			if suffix := pattern.findLiteralSuffix(); len(suffix) > len(pattern.prefix) {
				p.index.bySuffix[suffix] = append(p.index.bySuffix[suffix], i)
			} else {
				p.index.byPrefix[pattern.prefix] = append(p.index.byPrefix[pattern.prefix], i)
			}
		}
	}
}

// listCandidateGroups returns the sorted indexes of the groups whose patterns could match the lowercase name node.
func (p *Policy) listCandidateGroups(node string) []int {
	var candidates []int
	if p.index == nil || len(p.Groups) == 0 {
		for i := range p.Groups {
			candidates = append(candidates, i)
		}
		return candidates
	}
	for i := range len(node) + 1 {
		candidates = append(candidates, p.index.byPrefix[node[:i]]...)
		candidates = append(candidates, p.index.bySuffix[node[i:]]...)
	}
	slices.Sort(candidates)
	return slices.Compact(candidates)
}

// findLiteralSuffix returns a lowercase string with which every match ends. It may be empty.
func (p *Pattern) findLiteralSuffix() string {
	if p.regexp == nil {
		return strings.ReplaceAll(p.glob[strings.LastIndexAny(p.glob, "*?]")+1:], "/", ".")
	}
	last, err := syntax.Parse(p.text[1:len(p.text)-1], syntax.Perl)
	if err != nil {
		return ""
	}
	if last.Op == syntax.OpConcat {
		last = last.Sub[len(last.Sub)-1]
	}
	// Case folding matches some non-ASCII letters with ASCII ones.
	if last.Op != syntax.OpLiteral || slices.Max(last.Rune) > unicode.MaxASCII {
		return ""
	}
	return strings.ToLower(string(last.Rune))
}
