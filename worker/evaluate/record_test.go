package evaluate_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/history"
)

// fakeRecord yields issued, and then err if it is not nil.
type fakeRecord struct {
	issued []events.Data
	err    error
}

func (f fakeRecord) Issued(context.Context, string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		for _, data := range f.issued {
			if !yield(new(events.New(events.Issued, data)), nil) {
				return
			}
		}
		if f.err != nil {
			yield(nil, f.err)
		}
	}
}

func TestForgedRecordNeverRelaxesVerdict(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pool := []string{"10.0.0.1", "10.0.0.2", "10.0.0.3", "203.0.113.1", "203.0.113.2", "n.corp.example"}
	pickNames := func() (names []string) {
		for _, i := range random.Perm(len(pool))[:1+random.IntN(3)] {
			names = append(names, pool[i])
		}
		return names
	}
	verdictCounts := map[string]int{}
	for range 60 {
		fake.Run(t, func(t *testing.T, c *fake.Cluster) {
			other := sample.NewNodeWith("other", pickNames()[0])
			other.NotReady = random.IntN(2) == 0
			c.RenewLease(c.AddNode(other).Name, 0)
			for i := range random.IntN(3) {
				c.AdvanceClock(time.Second)
				candidates := []sample.Request{sample.NewNodeWith("n", pickNames()...).NewServingRequest(),
					node.NewBootstrapRequest()}
				r := candidates[random.IntN(4)/3]
				c.SubmitCSR(fmt.Sprint(i), r)
				c.SetCondition(fmt.Sprint(i), certv1.CertificateApproved)
				c.Network.StartListener(pickNames()[0]+":10250", c.SignCSR(fmt.Sprint(i)))
			}
			c.Network.StartListener(pickNames()[0]+":10250", nil)
			c.AdvanceClock(time.Minute)
			c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", pickNames()...)).NewServingRequest())
			record := &fakeRecord{}
			s := c.NewEvaluator(evaluate.Options{Records: []history.Record{record}})
			none := previewCSR(t, c, s, "r").Verdict
			for range 20 {
				record.issued = nil
				for range random.IntN(4) {
					record.issued = append(record.issued, events.Data{
						Kind:  []events.Kind{events.Serving, events.Bootstrap}[random.IntN(3)/2],
						Names: append([]string{"cn"}, pickNames()...), Uninitialized: random.IntN(4) == 0,
						NotBefore: time.Now().Add(time.Duration(random.IntN(8)-365) * time.Second).
							Truncate(time.Second),
					})
				}
				with := previewCSR(t, c, s, "r").Verdict
				verdictCounts[fmt.Sprint(none, " ", with)]++
				if none == events.Hold && with == events.Approve {
					t.Fatalf("approved with the record %+v", record)
				}
			}
		})
	}
	if verdictCounts["hold hold"] < 100 || verdictCounts["approve hold"] < 20 ||
		verdictCounts["approve approve"] < 100 {
		t.Errorf("generated cases are unbalanced: %v", verdictCounts)
	}
}

func TestUnreadableRecordFailsOnlyDecideMode(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		errUnavailable := errors.New("NATS is unavailable")
		s := c.NewEvaluator(evaluate.Options{Records: []history.Record{fakeRecord{err: errUnavailable}}})
		c.Network.StartListener("192.0.2.1:10250", c.CA.IssueCertificate("system:node:n", time.Hour, "192.0.2.1"))
		c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", "192.0.2.1", "192.0.2.7")).NewServingRequest())
		assertJSON(t, previewCSR(t, c, s, "r").Reasons(), `["UnprovenName"]`)
		if _, err := s.Evaluate(t.Context(), c.GetCSR("r"), nil, evidence.Decide); !errors.Is(err, errUnavailable) {
			t.Errorf("Decide mode returned %v, expected the record's error", err)
		}
	})
}

func TestHistoryTrustsNodeOnceAfterTaintRemoval(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		evaluator := c.NewEvaluator(evaluate.Options{})
		c.SubmitCSR("r", node.NewServingRequest())
		assertFirstRequest := func(expected string) {
			t.Helper()
			c.AdvanceClock(2 * time.Second)
			assertJSON(t, previewCSR(t, c, evaluator, "r").Inputs.Facts.Proof.FirstRequest, expected)
		}
		issueCertificate := func(name string) {
			c.SubmitCSR(name, node.NewServingRequest())
			c.SetCondition(name, certv1.CertificateApproved)
			c.SignCSR(name)
		}
		tainted := node
		tainted.Uninitialized = true
		c.AddNode(tainted)
		c.AdvanceClock(2 * time.Hour)
		issueCertificate("tainted")
		assertFirstRequest("false")
		c.AddNode(node)
		assertFirstRequest("true")
		issueCertificate("initialized")
		assertFirstRequest("false")
	})
}

func TestHistoryVerifiesRecordedCertificate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		const name = "vault.example"
		buildIssuedData := func(
			ca *fake.Authority, commonName string, lifetime time.Duration, names ...string,
		) events.Data {
			leaf := ca.IssueCertificate(commonName, lifetime, names...).Leaf
			return events.Data{
				Kind: events.Serving, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter,
				Names: []string{commonName, name}, Certificate: string(sample.Must(cert.EncodeCertificates(leaf))),
			}
		}
		valid := buildIssuedData(c.CA, "system:node:n", time.Hour, name)
		expired := buildIssuedData(c.CA, "system:node:n", -time.Minute, name)
		extended := expired
		extended.NotAfter = valid.NotAfter
		withoutPEM := valid
		withoutPEM.Certificate = ""
		record := &fakeRecord{}
		evaluator := c.NewEvaluator(evaluate.Options{Records: []history.Record{record}})
		c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", name)).NewServingRequest())
		for description, issued := range map[string]events.Data{
			"valid": valid, "expired": expired, "extended": extended, "without PEM": withoutPEM,
			"other CA":    buildIssuedData(fake.NewAuthority(), "system:node:n", time.Hour, name),
			"other node":  buildIssuedData(c.CA, "system:node:other", time.Hour, name),
			"other names": buildIssuedData(c.CA, "system:node:n", time.Hour, "n"),
		} {
			record.issued = []events.Data{issued}
			verdict := previewCSR(t, c, evaluator, "r").Verdict
			if (verdict == events.Approve) != (description == "valid") {
				t.Errorf("%s certificate: verdict is %s", description, verdict)
			}
		}
	})
}

func TestProbeVerifiesOutcomeWithoutCertificate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		names := []string{"10.0.0.1", "203.0.113.1", "vault.example"}
		served := c.CA.IssueCertificate("system:node:n", time.Hour, names...)
		c.Network.StartListener("10.0.0.1:10250", served)
		c.AddNode(sample.NewNodeWith("other", "203.0.113.1"))
		c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", names...)).NewServingRequest())
		record := &fakeRecord{}
		evaluator := c.NewEvaluator(evaluate.Options{Records: []history.Record{record}})
		assertJSON(t, previewCSR(t, c, evaluator, "r").Reasons(), `["NameOfAnotherNode","UnrelatedName"]`)
		record.issued = []events.Data{{
			Kind: events.Serving, NotBefore: served.Leaf.NotBefore, NotAfter: served.Leaf.NotAfter,
			Names: events.ListCertificateNames(served.Leaf),
		}}
		assertJSON(t, previewCSR(t, c, evaluator, "r").Verdict, `"approve"`)
	})
}
