package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

var provableNames = []string{"10.0.0.1", "10.0.0.2", "203.0.113.1", "203.0.113.2", "n1.corp.example", "vault.example"}

// drawProofScenario generates a serving request of n1 with an optional last certificate, claims and probe results.
func drawProofScenario(t *rapid.T, extra ...string) *events.Inputs {
	namesGenerator := rapid.SliceOfNDistinct(rapid.SampledFrom(provableNames), 1, 3, rapid.ID)
	requested := append(namesGenerator.Draw(t, "requested"), extra...)
	n := sample.NewNodeWith("n1", requested...)
	in := newInputs(n.NewServingRequest(), n)
	in.Facts.Proof = &events.Proof{Version: events.ProofVersion}
	if rapid.Bool().Draw(t, "has a last certificate") {
		in.Facts.Proof.LastCertificates = []events.Certificate{{Names: namesGenerator.Draw(t, "last")}}
	}
	down := &events.Down{Seconds: rapid.Int64Range(0, 1).Draw(t, "down"), Older: rapid.Bool().Draw(t, "older")}
	for _, name := range requested {
		if rapid.IntRange(0, 2).Draw(t, "listed by n2") == 0 {
			in.Facts.Claims = append(in.Facts.Claims, events.Claim{Name: name, Node: "n2", Down: down})
		}
		probeResult := rapid.SampledFrom([]events.ProbeResult{
			{Result: events.ProbeSigned, Node: "n1", Names: requested}, {Result: events.ProbeSigned, Node: "n1"},
			{Result: events.ProbeSigned, Node: "n1", Names: requested, Expired: true},
			{Result: events.ProbeSigned, Node: "n2"},
			{Result: events.ProbeNoCertificate}, {Result: events.ProbeOtherResponse}, {Result: events.ProbeNoResponse},
		}).Draw(t, "answer")
		probeResult.Address = name
		if !strings.Contains(name, "example") {
			in.Facts.Proof.ProbeResults = append(in.Facts.Proof.ProbeResults, probeResult)
		}
	}
	return in
}

// isReplacement reports whether the requester is a new machine that has proven one address of a down Node. It then gets
// that Node's unresponsive addresses too, because a firewall may block probes to them.
func isReplacement(in *events.Inputs) bool {
	return len(in.Facts.Proof.LastCertificates) == 0 &&
		slices.ContainsFunc(in.Facts.Proof.ProbeResults, func(a events.ProbeResult) bool {
			ofOldNode := func(c events.Claim) bool { return c.Name == a.Address && c.Down.Seconds > 0 && c.Down.Older }
			return (a.Node == "n1" || a.Result == events.ProbeNoCertificate) &&
				slices.ContainsFunc(in.Facts.Claims, ofOldNode)
		})
}

func TestMissingProbeResultPreservesHolds(t *testing.T) {
	counts := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		in := drawProofScenario(t)
		before := decideWithoutPolicy(in).Verdict
		probeResults := in.Facts.Proof.ProbeResults
		missingResult := rapid.SampledFrom([]events.ProbeStatus{events.ProbeNoResponse, events.ProbePending,
			events.ProbeSkipped}).Draw(t, "missing result")
		for i := range probeResults {
			if rapid.Bool().Draw(t, "drop result") {
				probeResults[i] = events.ProbeResult{Address: probeResults[i].Address, Result: missingResult}
			}
		}
		after := decideWithoutPolicy(in).Verdict
		counts[fmt.Sprint(before, " ", after)]++
		if before == events.Hold && after == events.Approve &&
			(missingResult != events.ProbeNoResponse || !isReplacement(in)) {
			t.Fatalf("approved with %+v", probeResults)
		}
	})
	if counts["hold hold"] < 20 || counts["approve hold"] < 10 {
		t.Errorf("unbalanced verdict counts: %v", counts)
	}
}

func TestProofPreservesReservationsAndPolicyLimits(t *testing.T) {
	limits := "nodeGroups: [{name: g, nodes: [n1], ipRanges: [10.0.0.0/24, 203.0.113.0/24], requireProof: true}]"
	for _, c := range []struct {
		name, policy string
		expected     events.Reason
	}{
		{"10.96.0.10", "", "ReservedName"}, {"169.254.169.254", "", "ReservedName"}, {"n1.a.svc", "", "ReservedName"},
		{"10.0.0.9", "reserved: {ipRanges: [10.0.0.9]}", "ReservedName"},
		{"10.0.0.77", "", "NameOfAnotherNode"}, {"n1.other.example", "", "NameOfAnotherNode"},
		{"10.0.1.1", limits, "NotAllowedByGroup"}, {"fe80::1", limits, "NotAllowedByGroup"},
		{"10.0.1.1", "machines: {api: machine.openshift.io, namespace: a}", "NameNotOnMachine"},
	} {
		p := parsePolicy(c.policy)
		rapid.Check(t, func(t *rapid.T) {
			in := drawProofScenario(t, c.name)
			in.Facts.Machines = &events.Machines{Found: []events.Machine{{Addresses: provableNames}}}
			if c.expected == "NameOfAnotherNode" {
				in.Facts.Claims = append(in.Facts.Claims, events.Claim{Name: c.name, Node: c.name, IsName: true})
			}
			if d := policy.Decide(in, p); d.Verdict != events.Hold || !slices.Contains(d.Reasons(), c.expected) {
				t.Fatalf("%s: %s", c.name, summarizeDecision(d))
			}
			in.Facts.Proof.ProbeResults = nil
			if c.expected != "NameOfAnotherNode" && slices.Contains(policy.ListProbeTargets(in, p).Addresses, c.name) {
				t.Fatalf("%s is a probe target", c.name)
			}
		})
	}
}

func TestPolicyAllowsNewNameWithoutProof(t *testing.T) {
	const group = "nodeGroups: [{name: g, nodes: [n1], ipRanges: [10.0.0.0/24], requireProof: %t}]"
	const shares = `sharedAddresses: [{nodes: ["n1"], ipRanges: ["10.0.0.2"], dnsNames: ["n1.corp.example"]}]`
	n := sample.NewNodeWith("n1", "10.0.0.2", "n1.corp.example")
	in := newInputs(n.NewServingRequest(), n)
	in.Facts.Proof = &events.Proof{
		Version: events.ProofVersion, LastCertificates: []events.Certificate{{Names: []string{"10.0.0.1"}}},
	}
	in.Facts.Machines = &events.Machines{Found: []events.Machine{{Addresses: []string{"10.0.0.2", "n1.corp.example"}}}}
	if fix := decideWithoutPolicy(in).Findings[0].Fix; !strings.HasSuffix(fix, shares) {
		t.Errorf("fix %q does not end with %q", fix, shares)
	}
	for text, expected := range map[string]string{
		"": "hold UnprovenName", fmt.Sprintf(group, true): "hold UnprovenName",
		fmt.Sprintf(group, false): "approve", shares: "approve",
		"machines: {api: machine.openshift.io, namespace: a}": "approve",
	} {
		p := parsePolicy(text)
		assertDecision(t, text, p, in, expected)
		requested := []string{"10.0.0.2", "n1.corp.example"}
		assertDecision(t, "the excerpt of "+text,
			p.BuildExcerpt(in, events.Holder{Node: "n1"}, events.Serving, requested), in,
			expected)
	}
}

func TestFindingDescribesProbeResult(t *testing.T) {
	for expected, probeResult := range map[string]events.ProbeResult{
		"192.0.2.1 presents the certificate of worker-3": {Result: events.ProbeSigned, Node: "worker-3"},
		"no response from 192.0.2.1:10250":               {Result: events.ProbeNoResponse},
		"192.0.2.1 is a kubelet that has no certificate": {Result: events.ProbeNoCertificate},
		"192.0.2.1 presents the certificate of n1, which has expired": {
			Result: events.ProbeSigned, Node: "n1", Expired: true,
		},
	} {
		in := newInputs(node.NewServingRequest(), node, sample.NewNodeAt("worker-3", "192.0.2.1"))
		in.Request.Name = "$(reboot)"
		probeResult.Address = "192.0.2.1"
		probeResult.Port = 10250
		in.Facts.Proof = &events.Proof{Version: events.ProofVersion, ProbeResults: []events.ProbeResult{probeResult}}
		finding := decideWithoutPolicy(in).Findings[0]
		if finding.Actual != "192.0.2.1 is listed by Node worker-3: "+expected ||
			!strings.Contains(finding.Fix, "approve node/n1 ") {
			t.Errorf("%s (%s), expected %s", finding.Actual, finding.Fix, expected)
		}
	}
}

func TestMachineRejoinRequiresPolicy(t *testing.T) {
	for _, c := range []struct {
		rejoin, live bool
		nodeRef      string
		expected     string
	}{
		{true, false, "n1", "approve"}, {true, true, "n1", "hold NodeIsLive"},
		{false, false, "n1", "hold NodeNotExpected,RejoinNotAllowed"}, {
			true, false, "n2", "hold NodeNotExpected,RejoinNotAllowed",
		},
	} {
		in := newInputs(node.NewBootstrapRequest(), node)
		in.Facts.Node.Live = c.live
		in.Facts.Machines = &events.Machines{Found: []events.Machine{{NodeRef: c.nodeRef}}}
		p := parsePolicy(fmt.Sprintf("machines: {api: machine.openshift.io, namespace: a, rejoin: %t}", c.rejoin))
		assertDecision(t, fmt.Sprint(c), p, in, c.expected)
	}
}

func TestVersion1DecisionsReplayUnchanged(t *testing.T) {
	const alias = "ip-10-0-0-2.example"
	last := []events.Certificate{{Names: []string{"10.0.0.1", "203.0.113.1"}}}
	served := []events.ProbeResult{{
		Address: "10.0.0.1", Result: events.ProbeSigned, Node: "n1",
		Names: []string{"10.0.0.1", "203.0.113.1", "vault.example"},
	}}
	for description, c := range map[string]struct {
		name              string
		isListedByOther   bool
		proof             events.Proof
		version1, current string
	}{
		"served name":    {"vault.example", false, events.Proof{ProbeResults: served}, "approve", "hold UnrelatedName"},
		"alias":          {alias, false, events.Proof{}, "approve", "hold UnrelatedName"},
		"public address": {"203.0.113.2", false, events.Proof{LastCertificates: last}, "approve", "hold UnprovenName"},
		"listed address": {
			"203.0.113.1", true, events.Proof{LastCertificates: last, ProbeResults: served},
			"hold NameOfAnotherNode", "approve",
		},
	} {
		in := newInputs(sample.NewNodeWith("n1", "10.0.0.1", c.name).NewServingRequest(),
			sample.NewNodeWith("n1", "10.0.0.1", "10.0.0.2", c.name))
		if c.isListedByOther {
			in.Facts.Claims = []events.Claim{{Name: c.name, Node: "n2"}}
		}
		in.Facts.Proof = &c.proof
		assertDefaultDecision(t, description+" in version 1", in, c.version1)
		c.proof.Version = events.ProofVersion
		assertDefaultDecision(t, description, in, c.current)
	}
}
