package policy_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func parsePolicy(text string) *policy.Policy {
	return sample.Must(policyfile.Parse("p", []byte("version: 1\n"+text)))
}

func assertDecision(t *testing.T, description string, p *policy.Policy, in *events.Inputs, expected string) {
	t.Helper()
	if actual := summarizeDecision(policy.Decide(in, p)); actual != expected {
		t.Errorf("%s: actual %s, expected %s", description, actual, expected)
	}
}

func TestPatternMatchesEntireName(t *testing.T) {
	for pattern, names := range map[string]map[string]bool{
		"n1.*": {"n1.a": true, "n1.a.b": false, "n1": false},
		"**.Corp.example.": {
			"a.corp.example": true, "a.b.corp.example": true, "corp.example": false, "a.corp.example.evil": false,
		},
		"/a|b[0-9]/":       {"a": true, "b1": true, "ax": false, "xb1": false},
		"{host}-x.example": {"n1-x.example": true, "n2-x.example": false},
		"web-{ip}":         {"web-192-0-2-1": true, "web-192-0-2-2": false, "web-203-0-113-9": false},
	} {
		p := parsePolicy(fmt.Sprintf("nodeGroups: [{name: g, nodes: [n1], ipRanges: [192.0.2.0/24], dnsNames: [%q]}]",
			pattern))
		for name, expected := range names {
			n := sample.Node{
				Name: "n1", Addresses: []string{
					"InternalIP=192.0.2.1", "ExternalIP=203.0.113.9", "InternalDNS=" + name,
				},
			}
			r := sample.Request{Kind: events.Serving, Node: "n1", DNS: []string{name}, IPs: []string{"192.0.2.1"}}
			if d := policy.Decide(newInputs(r, n), p); (d.Verdict == events.Approve) != expected {
				t.Errorf("%s on %s: %s", pattern, name, summarizeDecision(d))
			}
		}
	}
}

func TestMaxLifetimeLimitsRequests(t *testing.T) {
	p := parsePolicy("nodeGroups: [{name: a, nodes: [n1], ipRanges: [192.0.2.1], maxLifetime: 2h}, " +
		"{name: b, nodes: [n2], ipRanges: [192.0.2.2], maxLifetime: 1h}]")
	for name, limit := range map[string]int32{"n1": 7200, "in-no-group": 3600} {
		n := sample.Node{Name: name}
		r := n.NewRenewalRequest()
		assertDecision(t, name+" without a lifetime", p, newInputs(r, n), "approve")
		r.ExpirationSeconds = &limit
		assertDecision(t, name+" at its limit", p, newInputs(r, n), "approve")
		limit++
		assertDecision(t, name+" over its limit", p, newInputs(r, n), "hold LifetimeTooLong")
	}
}

func TestPolicyOverridesClaims(t *testing.T) {
	p := parsePolicy("reusedAddresses: {downFor: 1m}\nnodeGroups: [{name: a, nodes: [n1, peer], ipRanges: " +
		"[192.0.2.0/24]}, {name: b, nodes: [far], ipRanges: [198.51.100.0/24]}]")
	for description, c := range map[string]struct {
		claim      events.Claim
		isBlocking bool
	}{
		"a peer":             {events.Claim{Node: "peer"}, true},
		"a Node in no group": {events.Claim{Node: "unknown"}, true},
		"a Node whose group excludes the address": {events.Claim{Node: "far"}, false},
		"a truncated claim list":                  {events.Claim{Node: "far", More: true}, true},
		"an older peer that is down": {
			events.Claim{Node: "peer", Down: &events.Down{Seconds: 60, Older: true}}, false,
		},
		"a peer that is down for less than downFor": {
			events.Claim{Node: "peer", Down: &events.Down{Seconds: 59, Older: true}}, true,
		},
		"a newer peer that is down": {events.Claim{Node: "peer", Down: &events.Down{Seconds: 600}}, true},
		"a down Node with that name": {
			events.Claim{Node: "192.0.2.1", IsName: true, Down: &events.Down{Seconds: 600, Older: true}}, true,
		},
	} {
		in := newInputs(node.NewServingRequest(), node)
		c.claim.Name = "192.0.2.1"
		in.Facts.Claims = []events.Claim{c.claim}
		assertDecision(t, description, p, in,
			map[bool]string{true: "hold NameOfAnotherNode", false: "approve"}[c.isBlocking])
	}
}

func TestMachineLimitsBootstrapWindow(t *testing.T) {
	p := parsePolicy("machines: {api: machine.openshift.io, namespace: a}")
	created := time.Now()
	for after, expected := range map[time.Duration]string{
		-time.Minute: "hold NodeNotExpected", -time.Second: "approve", 2 * time.Hour: "approve",
		2*time.Hour + time.Second: "hold NodeNotExpected",
	} {
		in := newInputs(node.NewBootstrapRequest())
		in.Request.Created = created.Add(after)
		in.Facts.Machines = &events.Machines{
			Found: []events.Machine{{Name: "m", Created: created}},
		}
		assertDecision(t, fmt.Sprint("a request after ", after), p, in, expected)
	}
}

func TestOverrideSuppressesOneHoldRule(t *testing.T) {
	weak := node.NewServingRequest()
	weak.Key = "p224"
	thirdParty := node.NewServingRequest()
	thirdParty.Groups = []string{"apps"}
	for reason, c := range map[events.Reason]struct {
		in       *events.Inputs
		expected string
	}{
		"NameOfAnotherNode": {newInputs(node.NewServingRequest(), node, sample.NewNodeAt("n2", "192.0.2.1")),
			"approve"},
		"NodeNotFound":     {newInputs(node.NewServingRequest()), "hold NameNotOnNode"},
		"WeakKey":          {newInputs(weak, node), "deny WeakKey"},
		"RequesterNotNode": {newInputs(thirdParty, node), "hold RequesterNotNode"},
	} {
		c.in.Facts.Override = &events.Override{Reason: reason}
		assertDefaultDecision(t, "overriding "+string(reason), c.in, c.expected)
	}
}

// Each scale is ordered from the widest pattern to the narrowest.
var patternScales = [][]string{
	{"/.*/", "n*", "n[12]", "n1", "nobody"},
	{"0.0.0.0/0", "192.0.2.0/24", "192.0.2.0/25", "192.0.2.1", "192.0.2.1"},
	{"/.*/", "/.*example|n./", "/n1.*example|n1/", "{node}", "{node}"},
}

// scaleIndexes holds an index into patternScales for each pattern in the policy that buildPolicy returns.
type scaleIndexes [9]int

func (r scaleIndexes) buildPolicy(extra string) *policy.Policy {
	get := func(i, scale int) string { return patternScales[scale][r[i]] }
	return parsePolicy(fmt.Sprintf(`nodeGroups:
- {name: a, nodes: [%q], ipRanges: [%s], dnsNames: [%q], maxLifetime: 1h}
- {name: b, nodes: [%q], ipRanges: [%s], maxLifetime: 3h}
sharedAddresses: [{nodes: [%q], ipRanges: [%s]}]
bootstrap: [{nodes: [%q]}, {nodes: [%q], groups: [apps], rejoin: true}]
%s`, get(0, 0), get(1, 1), get(2, 2), get(3, 0), get(4, 1), get(5, 0), get(6, 1), get(7, 0), get(8, 0), extra))
}

func drawScaleIndexes(t *rapid.T) scaleIndexes {
	return scaleIndexes(rapid.SliceOfN(rapid.IntRange(0, 4), 9, 9).Draw(t, "indexes"))
}

func drawRequest(t *rapid.T) *events.Inputs {
	in := drawScenario(t).buildInputs()
	if rapid.IntRange(0, 3).Draw(t, "bootstrap") == 3 {
		in = newInputs(node.NewBootstrapRequest(), []sample.Node{node}[:rapid.IntRange(0, 1).Draw(t, "exists")]...)
		in.Request.Groups = []string{rapid.SampledFrom([]string{"apps", "system:bootstrappers"}).Draw(t, "group")}
	}
	in.Request.ExpirationSeconds = rapid.SampledFrom([]int32{0, 7200}).Draw(t, "lifetime")
	return in
}

// The exception is intended: once the policy excludes an address for another Node, that Node's claim stops blocking.
func TestNarrowerPolicyPreservesHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawRequest(t)
		wide := drawScaleIndexes(t)
		narrow := wide
		index := rapid.IntRange(0, 8).Draw(t, "index")
		narrow[index] = rapid.IntRange(wide[index], 4).Draw(t, "to")
		before, after := policy.Decide(in, wide.buildPolicy("")), policy.Decide(in, narrow.buildPolicy(""))
		if before.Verdict == events.Hold && after.Verdict == events.Approve &&
			summarizeDecision(before) != "hold NameOfAnotherNode" {
			t.Fatalf("%s became an approval", summarizeDecision(before))
		}
	})
}

func TestExcerptPreservesDecision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := drawRequest(t)
		in.Facts.Machines = &events.Machines{
			Found: []events.Machine{{Name: "m", Addresses: rapid.SliceOfN(nameGenerator, 0, 3).Draw(t, "machine")}},
		}
		in.Facts.Resolved = []events.Resolution{{Name: "n1.corp.example", Addresses: []string{"192.0.2.1"}}}
		p := drawScaleIndexes(t).buildPolicy(strings.Join(rapid.SliceOfNDistinct(rapid.SampledFrom([]string{
			`reserved: {ipRanges: [192.0.2.128/25], dnsNames: ["**.corp.example"]}`,
			`dns: {server: system, except: ["{node}"]}`,
			"machines: {api: machine.openshift.io, namespace: a, except: [n2]}", "reusedAddresses: {downFor: 1m}",
		}), 0, 2, rapid.ID).Draw(t, "sections"), "\n"))
		expected := policy.Decide(in, p)
		request := sample.Must(events.ParseRequest([]byte(in.Request.PEM)))
		var excerpt policy.Policy
		text := sample.Must(json.Marshal(p.BuildExcerpt(in, events.Holder{Node: "n1"}, expected.Kind,
			events.CanonicalizeNames(request.DNSNames, request.IPAddresses))))
		if err := json.Unmarshal(text, &excerpt); err != nil {
			t.Fatal(err)
		}
		if actual := policy.Decide(in, &excerpt); !reflect.DeepEqual(actual, expected) {
			t.Fatalf("excerpt %s: actual %v, expected %v", text, actual, expected)
		}
	})
}

func TestPolicyPreservesValidationAndAuthorization(t *testing.T) {
	permissive := scaleIndexes{}.buildPolicy("")
	for _, c := range sample.LoadCases() {
		in := newInputs(c.Request, c.Nodes...)
		in.Facts.Review.Allowed = false
		reasons := policy.Decide(in, permissive).Reasons()
		for _, reason := range decideWithoutPolicy(in).Reasons() {
			if (policy.IsDenyReason(reason) || reason == "NotAuthorized") && !slices.Contains(reasons, reason) {
				t.Errorf("%s: the policy suppressed %s", c.Case, reason)
			}
		}
	}
}

func TestIPPlaceholderExpandsInSharedAndExceptedNames(t *testing.T) {
	const name = "ec2-203-0-113-7.example"
	requester, other := sample.NewNodeWith("n1", "203.0.113.7", name), sample.NewNodeWith("n2", "203.0.113.7", name)
	shared := parsePolicy(`sharedAddresses: [{nodes: ["n?"], ipRanges: [203.0.113.7], dnsNames: ["ec2-{ip}.example"]}]`)
	assertDecision(t, "a shared name", shared, newInputs(requester.NewServingRequest(), requester, other), "approve")
	excepted := parsePolicy(`dns: {server: system, except: ["ec2-{ip}.example"]}`)
	assertDecision(t, "an excepted name", excepted, newInputs(requester.NewServingRequest(), requester), "approve")

	// An unshared address does not expand {ip} in a shared name, even if the Node lists it.
	attacker, owner := sample.NewNodeWith("n1", "192.0.2.2", "ec2-192-0-2-2.example"),
		sample.NewNodeWith("n2", "192.0.2.2", "ec2-192-0-2-2.example")
	nameOnly := attacker.NewServingRequest()
	nameOnly.IPs = nil
	assertDecision(t, "an unshared address's name", shared, newInputs(nameOnly, attacker, owner),
		"hold NameOfAnotherNode,UnrelatedName")

	unrelatedNode := sample.NewNodeWith("n1", "192.0.2.1", name)
	assertDecision(t, "another address's shared name", shared,
		newInputs(unrelatedNode.NewServingRequest(), unrelatedNode, other),
		"hold NameOfAnotherNode,UnrelatedName")
	assertDecision(t, "another address's excepted name", excepted,
		newInputs(unrelatedNode.NewServingRequest(), unrelatedNode),
		"hold UnrelatedName,DNSUnavailable")
}

// BenchmarkDecideLargestRequest decides a request of the maximum size, whose names another Node also lists.
func BenchmarkDecideLargestRequest(b *testing.B) {
	var names []string
	for i := range 450 {
		names = append(names, fmt.Sprintf("10.0.%d.%d", i/250, i%250), fmt.Sprintf("10-0-1-199.a%d", i))
	}
	requester := sample.NewNodeWith("n1", names...)
	in := newInputs(requester.NewServingRequest(), requester, sample.NewNodeWith("n2", names...))
	p := parsePolicy(`nodeGroups:
  [{name: a, nodes: ["*"], ipRanges: [10.0.0.0/8], dnsNames: ["{ip}.*"], mustResemble: true}]
sharedAddresses: [{nodes: ["*"], ipRanges: [10.0.0.0/24], dnsNames: ["{ip}.b"]}]
dns: {server: system, except: ["{ip}.*"]}`)
	for b.Loop() {
		if actual := summarizeDecision(policy.Decide(in, p)); actual != "hold NameOfAnotherNode" {
			b.Fatal(actual)
		}
	}
}
