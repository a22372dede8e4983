package policyfile

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

// validateNode checks node, the value of key, against its target type t. The decoder ignores unknown keys and treats an
// empty value as absent, either of which could silently remove a restriction.
func (c *compiler) validateNode(node *yaml.Node, t reflect.Type, key string) {
	node = cmp.Or(node.Alias, node)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch empty := len(node.Content) == 0 && strings.TrimSpace(node.Value) == ""; {
	case empty || node.Tag == "!!null":
		c.addError(node.Line, key+" is empty: set a value, or remove the key")
	case t == reflect.TypeFor[Text]():
		if node.Kind != yaml.ScalarNode {
			c.addError(node.Line, key+` must be a string: quote a value that starts with {, as in "{node}"`)
		}
	case t.Kind() == reflect.Bool && node.Decode(new(bool)) != nil:
		c.addError(node.Line, key+" must be true or false")
	case t == reflect.TypeFor[Port]():
		if !isPort(node) {
			c.addError(node.Line, key+" must be a number from 1 to 65535, without quotes or leading zeros")
		}
	case t.Kind() == reflect.Int && node.Value != "1":
		c.addError(node.Line, fmt.Sprintf("unsupported %s %q: expected 1", key, node.Value))
	case t.Kind() == reflect.Int && node.Tag != "!!int":
		c.addError(node.Line, key+" must be a number: remove the quotes")
	case t.Kind() == reflect.Slice && node.Kind != yaml.SequenceNode:
		c.addError(node.Line, key+" must be a list: start each entry with a dash")
	case t.Kind() == reflect.Slice:
		for _, entry := range node.Content {
			c.validateNode(entry, t.Elem(), "an entry of "+key)
		}
	case t.Kind() == reflect.Struct:
		c.validateMapping(node, t, key)
	}
}

// isPort rejects a leading zero, because YAML would read the number as octal.
func isPort(node *yaml.Node) bool {
	_, err := strconv.ParseUint(node.Value, 10, 16)
	return err == nil && node.Tag == "!!int" && node.Value[0] != '0'
}

func (c *compiler) validateMapping(node *yaml.Node, t reflect.Type, key string) {
	var known []string
	for field := range t.Fields() {
		known = append(known, field.Tag.Get("yaml"))
	}
	// Decoding into a map resolves merge keys, and rejects duplicate keys.
	var entries map[string]yaml.Node
	if node.Kind != yaml.MappingNode {
		c.addError(node.Line, key+" must be a mapping with keys from "+strings.Join(known, ", "))
		return
	} else if node.Decode(&entries) != nil {
		return
	}
	lines := map[string]int{}
	suggested := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		lines[pair[0].Value] = pair[0].Line
	}
	for name, value := range entries {
		if index := slices.Index(known, name); index >= 0 {
			c.validateNode(&value, t.Field(index).Type, name)
			continue
		}
		hint := "valid keys are " + strings.Join(known, ", ")
		if closest := FindClosestKey(name, known); closest != "" {
			hint = "did you mean " + closest + "?"
			suggested[closest] = true
		}
		c.addError(cmp.Or(lines[name], value.Line), fmt.Sprintf("unknown key %q in %s: %s", name, key, hint))
	}
	for i, name := range known {
		if _, present := entries[name]; !present && !suggested[name] &&
			!strings.Contains(t.Field(i).Tag.Get("json"), ",omit") {
			c.addError(node.Line, key+" is missing the required key "+name)
		}
	}
}

// FindClosestKey returns the element of known that is closest to key by edit distance, or "" if none is close.
func FindClosestKey(key string, known []string) string {
	key = strings.ToLower(key[:min(len(key), 64)])
	getDistance := func(other string) int { return levenshtein.ComputeDistance(key, strings.ToLower(other)) }
	best := slices.MinFunc(known, func(a, b string) int { return cmp.Compare(getDistance(a), getDistance(b)) })
	if getDistance(best) > max(2, len(best)/3) {
		return ""
	}
	return best
}
