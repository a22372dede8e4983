package harness

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/countersign/countersign/test/sample"
)

// KeyPair has the file paths of a certificate and its private key.
type KeyPair struct{ Cert, Key string }

// CertificateAuthority is a temporary test CA.
type CertificateAuthority struct {
	KeyPair
	harness     *Harness
	certificate *x509.Certificate
	key         crypto.Signer
}

// NewCA creates a CA, and writes it to name.crt and name.key.
func (r *Harness) NewCA(name string) *CertificateAuthority {
	a := &CertificateAuthority{harness: r, key: sample.NewKey("")}
	a.certificate = &x509.Certificate{
		Subject: pkix.Name{CommonName: "test-ca"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign,
	}
	a.KeyPair, a.certificate = a.signCertificate(name, a.certificate, a.key)
	return a
}

// IssueCertificate signs a client and server certificate with names as its DNS and IP SANs.
func (a *CertificateAuthority) IssueCertificate(file string, subject pkix.Name, names ...string) KeyPair {
	return a.IssueCertificateUntil(file, subject, time.Time{}, names...)
}

// IssueCertificateUntil signs a certificate that is valid from two days ago until notAfter, which may be in the past.
func (a *CertificateAuthority) IssueCertificateUntil(
	file string, subject pkix.Name, notAfter time.Time, names ...string,
) KeyPair {
	template := &x509.Certificate{
		Subject: subject, NotAfter: notAfter, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	pair, _ := a.signCertificate(file, template, sample.NewKey(""))
	return pair
}

func (a *CertificateAuthority) signCertificate(
	file string, template *x509.Certificate, key crypto.Signer) (KeyPair, *x509.Certificate,
) {
	template.NotBefore = time.Now().Add(-48 * time.Hour)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().AddDate(2, 0, 0)
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key))
	return KeyPair{
		Cert: a.harness.WriteFile(file+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))),
		Key:  a.harness.WriteFile(file+".key", string(Must(keyutil.MarshalPrivateKeyToPEM(key)))),
	}, Must(x509.ParseCertificate(der))
}
