package policy_test

import (
	"encoding/pem"
	"flag"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

const defaultSeed = "1"

func TestMain(m *testing.M) {
	// Command-line flags override these defaults.
	for name, value := range map[string]string{
		"rapid.seed": defaultSeed, "rapid.checks": "1000", "rapid.nofailfile": "true",
	} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// Valid names are repeated, so that a significant fraction of the generated requests are approved.
var nameGenerator = rapid.SampledFrom([]string{
	"n1", "n1", "n1.corp.example", "192.0.2.1", "192.0.2.1", "2001:db8::1", "ip-192-0-2-1.example", "192.0.2.130",
	"n2", "192.0.2.2", "vault.example", "n1.a.svc", "10.96.0.1", "cp-1",
})

// scenario is a serving request of n1 in a cluster with a second Node.
type scenario struct{ requested, listed, listedByOther []string }

func drawScenario(t *rapid.T) scenario {
	s := scenario{
		requested:     rapid.SliceOfN(nameGenerator, 1, 3).Draw(t, "requested"),
		listedByOther: rapid.SliceOfN(nameGenerator, 0, 1).Draw(t, "other"),
	}
	s.listed = slices.Concat(s.requested[rapid.IntRange(0, 1).Draw(t, "unlisted"):],
		rapid.SliceOfN(nameGenerator, 0, 2).Draw(t, "listed"))
	return s
}

func (s scenario) buildInputs() *events.Inputs {
	return newInputs(sample.NewNodeWith("n1", s.requested...).NewServingRequest(),
		sample.NewNodeWith("n1", s.listed...),
		sample.NewNodeWith("n2", s.listedByOther...))
}

func drawEquivalentNames(t *rapid.T, names []string) []string {
	names = rapid.Permutation(names).Draw(t, "order")
	for i, name := range names {
		forms := []string{name, strings.ToUpper(name), name + "."}
		if addr, err := netip.ParseAddr(name); err == nil {
			forms = []string{name, strings.ToUpper(addr.StringExpanded()), netip.AddrFrom16(addr.As16()).String()}
		}
		names[i] = rapid.SampledFrom(forms).Draw(t, "form")
	}
	return names
}

func TestDecideIgnoresNameOrderAndFormat(t *testing.T) {
	verdicts := map[events.Verdict]int{}
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		expected := decideWithoutPolicy(s.buildInputs())
		actual := decideWithoutPolicy(scenario{
			drawEquivalentNames(t, s.requested), drawEquivalentNames(t, s.listed),
			drawEquivalentNames(t, s.listedByOther),
		}.buildInputs())
		verdicts[expected.Verdict]++
		if !slices.Equal(actual.Findings, expected.Findings) {
			t.Fatalf("actual %v, expected %v", actual, expected)
		}
	})
	if verdicts[events.Approve] < 20 || verdicts[events.Hold] < 20 {
		t.Errorf("unbalanced verdict counts: %v", verdicts)
	}
}

func TestAdditionalNamePreservesHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawScenario(t)
		before := decideWithoutPolicy(s.buildInputs())
		added := nameGenerator.Draw(t, "added")
		if added == "192.0.2.1" && slices.Contains(s.requested, "ip-192-0-2-1.example") {
			t.Skip("the DNS name needs this address in the request")
		}
		s.requested = append(s.requested, added)
		if before.Verdict == events.Hold && decideWithoutPolicy(s.buildInputs()).Verdict == events.Approve {
			t.Fatalf("%s became an approval", summarizeDecision(before))
		}
	})
}

// An approved request has a valid signature, and contains only the node's own names.
func FuzzRequest(f *testing.F) {
	withCA := node.NewServingRequest()
	withCA.CA = true
	withURI := node.NewServingRequest()
	withURI.URIs = []string{"spiffe://a/b"}
	for _, r := range []sample.Request{node.NewServingRequest(), withCA, withURI} {
		block, _ := pem.Decode([]byte(newInputs(r).Request.PEM))
		f.Add(block.Bytes)
	}
	valid := newInputs(node.NewServingRequest(), node)
	f.Fuzz(func(t *testing.T, der []byte) {
		in := *valid
		in.Request.PEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
		d := decideWithoutPolicy(&in)
		if text := policy.FormatFindings(d.Findings); events.QuoteUnprintable(text) != text {
			t.Fatalf("not printable: %q", text)
		}
		if d.Verdict == events.Approve {
			r := sample.Must(events.ParseRequest([]byte(in.Request.PEM)))
			if r.CheckSignature() != nil || len(r.URIs) > 0 ||
				!slices.Equal(events.CanonicalizeNames(r.DNSNames, r.IPAddresses), []string{"192.0.2.1", "n1"}) {
				t.Fatalf("approved invalid request %x", der)
			}
		}
	})
}

// The request has a valid signature, so that only the subjectAltName extension determines the verdict.
func FuzzNamesExtension(f *testing.F) {
	f.Add([]byte{0x30, 0x04, 0x82, 0x02, 'n', '1'})
	f.Add([]byte{0x30, 0x08, 0x82, 0x02, 'n', '1', 0xa0, 0x02, 0x05, 0x00})
	f.Fuzz(func(t *testing.T, value []byte) {
		r := node.NewServingRequest()
		r.Extensions = newSANExtension()
		r.Extensions[0].Value = value
		if decideWithoutPolicy(newInputs(r, node)).Verdict != events.Approve {
			return
		}
		rest := strings.ToLower(string(value))
		for _, own := range []string{"\x82\x02n1", "\x82\x03n1.", "\x87\x04\xc0\x00\x02\x01", "\x82\x09192.0.2.1"} {
			rest = strings.ReplaceAll(rest, strings.ToLower(own), "")
		}
		if len(rest) > 8 { // longer than an ASN.1 SEQUENCE header
			t.Fatalf("approved %x", value)
		}
	})
}
