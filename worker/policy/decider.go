package policy

import (
	"crypto/x509"
	"sync"

	"github.com/countersign/countersign/events"
)

// Decider decides one request repeatedly while facts are added to its inputs. It parses the request and verifies its
// signature at most once, since those are most of the cost of a decision.
type Decider struct {
	inputs *events.Inputs
	policy *Policy

	pkcs10          *x509.CertificateRequest // nil if parseErr is set
	parseErr        error
	verifySignature func() error
}

// NewDecider returns a Decider for in. The caller may later change in.Facts, but not in.Request.
func NewDecider(in *events.Inputs, p *Policy) *Decider {
	d := &Decider{inputs: in, policy: p}
	d.pkcs10, d.parseErr = events.ParseRequest([]byte(in.Request.PEM))
	if d.parseErr == nil {
		d.verifySignature = sync.OnceValue(d.pkcs10.CheckSignature)
	}
	return d
}

// AssumeValidSignature skips the verification of a signature whose algorithm is known. It is for CSRs from the API
// server, which verifies each at creation. The signer verifies it again.
func (d *Decider) AssumeValidSignature() {
	if d.parseErr == nil && d.pkcs10.SignatureAlgorithm != x509.UnknownSignatureAlgorithm {
		d.verifySignature = func() error { return nil }
	}
}

// Decide is the function Decide for the current facts.
func (d *Decider) Decide() Decision { return d.newEvaluation().applyRules(func(*Rule, string) {}) }

// ListProbeTargets is the function ListProbeTargets for the current facts.
func (d *Decider) ListProbeTargets() ProbeTargets { return listProbeTargets(d.newEvaluation()) }
