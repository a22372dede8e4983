package fake

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/test/sample"
)

// Certificate is a certificate with its private key.
type Certificate = tls.Certificate

// Authority is a CA. All have the same subject, so only the signature distinguishes them.
type Authority struct {
	certificate *x509.Certificate
	key         crypto.Signer
}

// NewAuthority generates a CA.
func NewAuthority() *Authority {
	key := sample.NewKey("")
	config := cert.Config{CommonName: "cluster-ca", NotBefore: time.Now().Add(-24 * time.Hour)}
	return &Authority{sample.Must(cert.NewSelfSignedCACert(config, key)), key}
}

// PEM returns the CA certificate.
func (a *Authority) PEM() []byte { return encodePEM(a.certificate) }

func encodePEM(c *x509.Certificate) []byte { return sample.Must(cert.EncodeCertificates(c)) }

// IssueCertificate signs a serving certificate without a CSR.
func (a *Authority) IssueCertificate(commonName string, lifetime time.Duration, names ...string) *Certificate {
	request := &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: commonName, Organization: []string{"system:nodes"}},
	}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			request.IPAddresses = append(request.IPAddresses, address)
		} else {
			request.DNSNames = append(request.DNSNames, name)
		}
	}
	return a.signRequest(request, sample.NewKey(""), lifetime, true)
}

func (a *Authority) signRequest(
	r *x509.CertificateRequest, key crypto.Signer, lifetime time.Duration, serving bool,
) *Certificate {
	template := &x509.Certificate{
		Subject: r.Subject, DNSNames: r.DNSNames, IPAddresses: r.IPAddresses,
		NotBefore: time.Now().Add(-5 * time.Minute), NotAfter: time.Now().Add(lifetime),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if serving {
		template.ExtKeyUsage[0] = x509.ExtKeyUsageServerAuth
	}
	der := sample.Must(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key))
	return &Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: sample.Must(x509.ParseCertificate(der))}
}
