package diagnose

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// NodePreview lists the rules that a Node's next serving CSR would violate.
type NodePreview struct {
	Node     string           `json:"node"`
	Findings []events.Finding `json:"findings,omitempty"`
}

// PreviewServingCSRs evaluates the serving CSR that each Node's kubelet would create from the Node's current addresses.
func (d *Diagnoser) PreviewServingCSRs(ctx context.Context) ([]NodePreview, error) {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	var csrs []*kube.CSR
	nodes := d.Cache.Nodes.List()
	for _, node := range nodes {
		if csr := newServingCSR(node, key); csr != nil {
			csrs = append(csrs, csr)
		}
	}
	evaluations, err := evaluateCSRs(ctx, csrs, d.Evaluator.EvaluateAsAuthorized)
	findings := map[string][]events.Finding{}
	for i, evaluation := range evaluations {
		findings[csrs[i].Holder.Node] = evaluation.Findings
	}
	previews := make([]NodePreview, len(nodes))
	for i, node := range nodes {
		previews[i] = NodePreview{Node: node.Name, Findings: findings[node.Name]}
	}
	return previews, err
}

// newServingCSR builds the CSR that node's kubelet would create. It returns nil if the Node has no addresses or an
// address cannot be encoded, in which case the kubelet cannot create a CSR either.
func newServingCSR(node *kube.Node, key crypto.Signer) *kube.CSR {
	subject := pkix.Name{CommonName: events.NodePrefix + node.Name, Organization: []string{"system:nodes"}}
	template := &x509.CertificateRequest{Subject: subject}
	for _, address := range node.Addresses {
		if ip := net.ParseIP(address.Address); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if address.Address != "" {
			template.DNSNames = append(template.DNSNames, address.Address)
		}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	if err != nil || len(node.Addresses) == 0 {
		return nil
	}
	return kube.TrimCSR(&certv1.CertificateSigningRequest{Spec: certv1.CertificateSigningRequestSpec{
		Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
		SignerName: certv1.KubeletServingSignerName,
		Usages:     []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth},
		Username:   subject.CommonName, Groups: subject.Organization,
	}})
}
