// Package sample builds the CSRs and Nodes that the tests, the demo and the benchmark use.
package sample

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/url"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
)

// Request specifies a CSR. Unset fields default to what a real client sends for Kind.
type Request struct {
	Name          string
	Kind          events.Kind
	Node, Cluster string

	Requester, Signer string
	Groups            []string
	Labels            map[string]string
	Usages            []certv1.KeyUsage
	ExpirationSeconds *int32

	Key            string // p224, p256 (the default), p384, ed25519, rsa1024 or rsa2048
	CN, O          []string
	DNS, IPs, URIs []string
	CA             bool
	Extensions     []pkix.Extension `json:"-"`
}

// BootstrapUser is the username of the test bootstrap token.
const BootstrapUser = "system:bootstrap:abcdef"

func setDefault[T any](field *[]T, defaults ...T) {
	if *field == nil {
		*field = defaults
	}
}

func (r Request) applyDefaults() Request {
	identity := events.NodePrefix + r.Node
	signer := certv1.KubeAPIServerClientKubeletSignerName
	auth := certv1.UsageClientAuth
	groups := []string{"system:nodes"}
	switch r.Kind {
	case events.Serving:
		signer = certv1.KubeletServingSignerName
		auth = certv1.UsageServerAuth
	case events.Bootstrap:
		r.Requester = cmp.Or(r.Requester, BootstrapUser)
		setDefault(&r.Groups, "system:bootstrappers")
	case events.Cluster:
		identity = events.ClusterPrefix + r.Cluster + ":agent"
		signer = certv1.KubeAPIServerClientSignerName
		groups = []string{events.ClusterPrefix + r.Cluster, events.ClusterPrefix + "managed-clusters"}
		if r.Labels == nil {
			r.Labels = map[string]string{"open-cluster-management.io/cluster-name": r.Cluster}
		}
	case events.Renewal:
	}
	r.Requester = cmp.Or(r.Requester, identity)
	r.Signer = cmp.Or(r.Signer, signer)
	setDefault(&r.Groups, groups...)
	setDefault(&r.O, groups...)
	setDefault(&r.CN, identity)
	setDefault(&r.Usages, certv1.UsageDigitalSignature, auth)
	return r
}

// Build returns the API object, with the username and groups that the API server would set, and its private key.
func (r Request) Build() (*certv1.CertificateSigningRequest, crypto.Signer) {
	r = r.applyDefaults()
	template := &x509.CertificateRequest{
		Subject: pkix.Name{Organization: r.O}, DNSNames: r.DNS, ExtraExtensions: r.Extensions,
	}
	for _, name := range r.CN {
		template.Subject.ExtraNames = append(template.Subject.ExtraNames, pkix.AttributeTypeAndValue{
			Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: name,
		})
	}
	for _, address := range r.IPs {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	for _, uri := range r.URIs {
		template.URIs = append(template.URIs, Must(url.Parse(uri)))
	}
	if r.CA {
		isCA := []byte{0x30, 0x03, 0x01, 0x01, 0xff}
		template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{
			Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Value: isCA,
		})
	}
	key := NewKey(r.Key)
	csr := &certv1.CertificateSigningRequest{Spec: certv1.CertificateSigningRequestSpec{
		Request: pem.EncodeToMemory(&pem.Block{
			Type: "CERTIFICATE REQUEST", Bytes: Must(x509.CreateCertificateRequest(rand.Reader, template, key)),
		}),
		SignerName: r.Signer, Usages: r.Usages, ExpirationSeconds: r.ExpirationSeconds, Username: r.Requester,
		Groups: r.Groups,
	}}
	csr.Name = r.Name
	csr.Labels = r.Labels
	if r.Name == "" {
		csr.GenerateName = "csr-"
	}
	return csr, key
}

// NewKey generates a private key of keyType. The default is P-256.
func NewKey(keyType string) crypto.Signer {
	switch keyType {
	case "rsa1024":
		return Must(rsa.GenerateKey(rand.Reader, 1024)) //nolint:gosec // Tests the WeakKey rule.
	case "rsa2048":
		return Must(rsa.GenerateKey(rand.Reader, 2048))
	case "ed25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return Must(key, err)
	}
	curve := map[string]elliptic.Curve{"p224": elliptic.P224(), "p384": elliptic.P384()}[keyType]
	return Must(ecdsa.GenerateKey(cmp.Or(curve, elliptic.P256()), rand.Reader))
}

// Must returns value, or panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
