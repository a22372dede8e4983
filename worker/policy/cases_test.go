package policy_test

import (
	"slices"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

// newInputs returns the decision inputs for r from an authorized requester, in a cluster that contains nodes.
func newInputs(r sample.Request, nodes ...sample.Node) *events.Inputs {
	object, _ := r.Build()
	csr := kube.TrimCSR(object)
	in := &events.Inputs{Request: csr.Request(), Facts: events.Facts{
		Review: &events.Review{Allowed: true}, APIServerNames: sample.APIServerNames,
		ServiceCIDRs: []string{sample.ServiceRange, "fd00:96::/112"},
	}}
	for _, n := range nodes {
		node := kube.TrimNode(n.Build())
		if node.Name == csr.Holder.Node {
			in.Facts.Node = &events.Node{Labels: node.TrustedLabels}
			for _, address := range node.Addresses {
				in.Facts.Node.Addresses = append(in.Facts.Node.Addresses, address.Address)
			}
			continue
		}
		for _, name := range node.Names() {
			in.Facts.Claims = append(in.Facts.Claims, events.Claim{
				Name: name, Node: node.Name, IsName: name == node.Name,
			})
		}
	}
	return in
}

// summarizeDecision returns the verdict and reasons of d, such as "hold ReservedName,UnrelatedName".
func summarizeDecision(d policy.Decision) string {
	if len(d.Findings) == 0 {
		return string(d.Verdict)
	}
	return string(d.Verdict) + " " + events.JoinReasons(d.Reasons())
}

func TestDecideMatchesSampleCases(t *testing.T) {
	cases := sample.LoadCases()
	var nodes []sample.Node
	for _, c := range cases {
		nodes = slices.Concat(nodes, c.Nodes, c.LateNodes)
	}
	results := map[events.Verdict]string{
		events.Approve: "approved", events.Deny: "denied", events.Hold: "pending", events.Ignore: "pending",
	}
	for _, c := range cases {
		t.Run(c.Case, func(t *testing.T) {
			in := newInputs(c.Request, nodes...)
			in.Facts.Review.Allowed = c.Request.Cluster != "stranger"
			d := decideWithoutPolicy(in)
			if !c.AcceptsResult(results[d.Verdict]) || (d.Verdict == events.Ignore) != c.IsIgnored() {
				t.Errorf("%s, expected %s", summarizeDecision(d), c.Expected)
			}
		})
	}
}

func decideWithoutPolicy(in *events.Inputs) policy.Decision {
	return policy.Decide(in, policy.NewDefault())
}
