package policy_test

import (
	"bytes"
	"crypto/mldsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"slices"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

func encodeRequest(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func TestMLDSARequestIsApproved(t *testing.T) {
	for _, parameters := range []mldsa.Parameters{mldsa.MLDSA44(), mldsa.MLDSA65(), mldsa.MLDSA87()} {
		for _, request := range []sample.Request{node.NewServingRequest(), node.NewRenewalRequest()} {
			in := newInputs(request, node)
			original := sample.Must(events.ParseRequest([]byte(in.Request.PEM)))
			der := sample.Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
				RawSubject: original.RawSubject, DNSNames: original.DNSNames, IPAddresses: original.IPAddresses,
			}, sample.Must(mldsa.GenerateKey(parameters))))
			in.Request.PEM = encodeRequest(der)
			assertDefaultDecision(t, parameters.String(), in, "approve")

			der[len(der)-100] ^= 1
			in.Request.PEM = encodeRequest(der)
			assertDefaultDecision(t, parameters.String()+" with a corrupt signature", in, "deny BadSignature")
		}
	}
}

// replaceOID returns a mutation that replaces oid in the request with an unassigned OID of the same length.
func replaceOID(oid ...int) func(*events.Request) {
	unassigned := append(slices.Clone(oid[:len(oid)-1]), 99)
	return func(r *events.Request) {
		block, _ := pem.Decode([]byte(r.PEM))
		r.PEM = encodeRequest(bytes.Replace(block.Bytes, sample.Must(asn1.Marshal(asn1.ObjectIdentifier(oid))),
			sample.Must(asn1.Marshal(asn1.ObjectIdentifier(unassigned))), 1))
	}
}

func addUsage(usage string) func(*events.Request) {
	return func(r *events.Request) { r.Usages = append(r.Usages, usage) }
}

func TestUnrecognizedValuesAreHeld(t *testing.T) {
	for description, test := range map[string]struct {
		mutate func(*events.Request)
		reason events.Reason
	}{
		"key algorithm":       {replaceOID(1, 2, 840, 10045, 2, 1), "UnsupportedAlgorithm"},
		"signature algorithm": {replaceOID(1, 2, 840, 10045, 4, 3, 2), "UnsupportedAlgorithm"},
		"elliptic curve":      {replaceOID(1, 2, 840, 10045, 3, 1, 7), "UnsupportedEncoding"},
		"key usage":           {addUsage("key agreement"), "UnsupportedUsages"},
		"undefined usage":     {addUsage("key encapsulation"), "UnsupportedUsages"},
		"size": {func(r *events.Request) {
			r.PEM = ""
			r.OversizedBytes = 70 << 10
		}, "UnsupportedEncoding"},
	} {
		for _, request := range []sample.Request{node.NewServingRequest(), node.NewRenewalRequest(),
			node.NewBootstrapRequest()} {
			in := newInputs(request, node)
			test.mutate(&in.Request)
			in.Facts.Named = true
			in.Facts.Override = &events.Override{Reason: test.reason}
			assertDefaultDecision(t, description, in, "hold "+string(test.reason))

			// The webhook rejects the creation of a request that violates a deny rule, which it checks without facts.
			reasons := decideWithoutPolicy(&events.Inputs{Request: in.Request}).Reasons()
			if slices.ContainsFunc(reasons, policy.IsDenyReason) {
				t.Errorf("%s: reasons %v include a deny rule", description, reasons)
			}
		}
	}
}

func TestPrivilegedUsagesAreDenied(t *testing.T) {
	for _, usage := range []string{"client auth", "any", "cert sign", "code signing"} {
		in := newInputs(node.NewServingRequest(), node)
		addUsage(usage)(&in.Request)
		assertDefaultDecision(t, usage, in, "deny WrongUsages")
	}
	in := newInputs(node.NewServingRequest(), node)
	in.Request.Usages = []string{"digital signature"}
	assertDefaultDecision(t, "no auth usage", in, "deny WrongUsages")
}

func TestUnknownAlgorithmPreservesDenial(t *testing.T) {
	request := node.NewServingRequest()
	request.CA = true
	in := newInputs(request, node)
	replaceOID(1, 2, 840, 10045, 2, 1)(&in.Request)
	assertDefaultDecision(t, "a CA request", in, "deny UnsupportedAlgorithm,CARequested")
}
