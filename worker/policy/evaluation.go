package policy

import (
	"cmp"
	"crypto/x509"
	"slices"

	"github.com/countersign/countersign/events"
)

// evaluation holds the inputs of one decision, parsed once for all rules.
type evaluation struct {
	*events.Request
	facts  *events.Facts
	policy *Policy
	kind   RequestKind

	permission  Permission
	needsReview bool

	pkcs10   *x509.CertificateRequest // nil if parseErr is set
	parseErr error
	// verifySignature checks the self-signature of pkcs10, at most once.
	verifySignature func() error
	commonName      string
	holder          events.Holder
	names           []string // the requested DNS names and IP addresses, canonical and sorted

	nodeNames  []string // the Node's name and addresses, canonical and sorted
	encoded    *encodedAddressIndex
	membership membership
	proof      proofFacts
	claims     map[string][]events.Claim // by canonical name
}

func newEvaluation(in *events.Inputs, p *Policy) *evaluation {
	return NewDecider(in, p).newEvaluation()
}

func (d *Decider) newEvaluation() *evaluation {
	in := d.inputs
	p := d.policy
	e := &evaluation{
		Request: &in.Request, facts: &in.Facts, policy: p, claims: map[string][]events.Claim{},
		pkcs10: d.pkcs10, parseErr: d.parseErr, verifySignature: d.verifySignature,
	}
	if e.parseErr == nil {
		e.commonName = e.pkcs10.Subject.CommonName
		e.holder = events.ParseHolder(e.commonName)
		e.names = events.CanonicalizeNames(e.pkcs10.DNSNames, e.pkcs10.IPAddresses)
	}
	e.kind = LookupKind(ClassifyRequest(e.Request, e.commonName))
	e.permission, e.needsReview = GetRequiredPermission(e.Request, e.commonName)

	node := cmp.Or(e.facts.Node, &events.Node{})
	e.nodeNames = events.CanonicalizeNames(append([]string{e.holder.Node}, node.Addresses...), nil)
	e.encoded = &encodedAddressIndex{addresses: e.nodeNames}
	e.membership = p.getMembership(e.holder.Node, node.Labels)
	for _, claim := range e.facts.Claims {
		name := events.CanonicalizeName(claim.Name)
		e.claims[name] = append(e.claims[name], claim)
	}
	e.proof = proofFacts{Proof: cmp.Or(e.facts.Proof, &events.Proof{}), node: e.holder.Node, claims: e.claims}
	return e
}

// isNodeName reports whether name is a DNS name that equals the Node's name.
func (e *evaluation) isNodeName(name string) bool { return name == e.holder.Node && !isAddress(name) }

// isOnNode reports whether name is the Node's name or one of its addresses.
func (e *evaluation) isOnNode(name string) bool { return containsSorted(e.nodeNames, name) }

func (e *evaluation) isOverridden(reason events.Reason) bool {
	return e.facts.Override != nil && slices.Contains(e.facts.Override.Reasons(), reason)
}

// isThirdParty reports whether e is a serving request whose requester is neither a node nor listed by the node's
// groups. Some operators use that signer and approve their own requests, so it is never validated or denied.
func isThirdParty(e *evaluation) bool {
	return e.kind.Kind == events.Serving && !isNode(e.Request) && !e.membership.listsRequester(e.Username)
}

func needsValidation(e *evaluation) bool { return !isThirdParty(e) }

func isParsed(e *evaluation) bool { return needsValidation(e) && e.pkcs10 != nil }

func hasNodeIdentity(e *evaluation) bool { return isParsed(e) && e.holder.Node != "" }

func containsSorted(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
