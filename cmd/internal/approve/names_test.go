package approve

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/countersign/countersign/events"
)

func TestParseList(t *testing.T) {
	for text, expected := range map[string]string{
		"a\nb.c\n":                         "[a b.c] <nil>",
		"# mine\r\n\r\n A , node/B.c,\r\n": "[a b.c] <nil>",
		"\"a\",'b.c' # old: d\r":           "[a b.c] <nil>",
		"node/node\nnode":                  "[node node] <nil>",
		"NAME\na":                          `[] line 1: "NAME" matches a column header: remove it, or use node/NAME`,
		"a\nb   Ready   5d": `[] line 2: invalid node name "b   Ready   5d": ` +
			`separate names with newlines or commas`,
		"\u212aube": "[] line 1: invalid node name \"\u212aube\": expected only " +
			"letters, digits, dashes and dots",
		"pod/a": `[] line 1: invalid node name "pod/a": expected only letters, digits, dashes and dots`,
	} {
		if names, err := ParseList(text); fmt.Sprint(names, err) != expected {
			t.Errorf("ParseList(%q) = %v %v, expected %s", text, names, err, expected)
		}
	}
}

// FuzzParseList checks that every parsed name occurs in the input, and that a list of valid names is accepted.
func FuzzParseList(f *testing.F) {
	f.Add("# mine\r\n A , node/B.c,\n'd'")
	f.Fuzz(func(t *testing.T, text string) {
		names, _ := ParseList(text)
		for _, name := range names {
			if !events.IsValidNodeName(name) || !strings.Contains(strings.ToLower(text), name) {
				t.Fatalf("parsed name %q is invalid or not in the input %q", name, text)
			}
		}
		words := strings.FieldsFunc(text, func(r rune) bool { return r < 'a' || r > 'z' })
		expected := slices.DeleteFunc(append([]string{"first"}, words...),
			func(name string) bool { return !events.IsValidNodeName(name) })
		actual, err := ParseList(strings.Join(expected, " # a comment\r\n"))
		if err != nil || !slices.Equal(actual, expected) {
			t.Fatalf("ParseList returned %v, %v, expected %v", actual, err, expected)
		}
	})
}
