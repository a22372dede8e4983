package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func TestGroupIndexMatchesLinearScan(t *testing.T) {
	patterns := rapid.SliceOfN(rapid.SampledFrom([]string{
		"*", "a", "A*", "*k", "a?k", "[ak]a", "a[ak]", "**.a", "*.k.", "a.*", "/a|k/", "/a.*K/", "/.*(a|k)/", "/ak?/",
		"/[ak]+\\\\.a$/", "/.\u212a/", "/(?i)ka/", "/a(ka)*/", "/.*a{2}/",
	}), 1, 2)
	matchCount := 0
	rapid.Check(t, func(t *rapid.T) {
		text := "version: 1\nnodeGroups:\n"
		for i, nodes := range rapid.SliceOfN(patterns, 1, 4).Draw(t, "groups") {
			text += fmt.Sprintf("- {name: g%d, kubeletPort: %[1]d, ipRanges: [192.0.2.1], nodes: [\"%s\"]}\n",
				i+1, strings.Join(nodes, `", "`))
		}
		indexed := sample.Must(policyfile.Parse("p", []byte(text)))
		node := rapid.StringMatching(`[ak]{1,3}(\.[ak])?`).Draw(t, "node")
		expected := (&policy.Policy{Groups: indexed.Groups}).GetKubeletPort(node, nil)
		if actual := indexed.GetKubeletPort(node, nil); actual != expected {
			t.Fatalf("actual first group %d, expected %d", actual, expected)
		}
		matchCount += min(expected, 1)
	})
	if matchCount < 100 {
		t.Errorf("only %d nodes matched a group", matchCount)
	}
}

// BenchmarkDecideWithLargePolicy measures one decision and its excerpt under a policy with 1,000 node groups.
func BenchmarkDecideWithLargePolicy(b *testing.B) {
	indexed := sample.Must(policyfile.Parse("p", []byte(sample.BuildLargePolicy())))
	n := sample.NewNumberedNode("n", 3500)
	in := newInputs(n.NewServingRequest(), n)
	for name, p := range map[string]*policy.Policy{"index": indexed, "scan": {Groups: indexed.Groups}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p.BuildExcerpt(in, events.Holder{Node: n.Name}, policy.Decide(in, p).Kind, nil)
			}
		})
	}
}
