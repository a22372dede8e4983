package admission

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Data keys of the Secret. The CA's private key is required only for renewal.
const (
	caCertKey = "ca.crt"
	caKeyKey  = "ca.key"
	tokenKey  = "token"
)

// secretData is the data of the webhook's Secret.
type secretData map[string][]byte

// loadServingCertificate parses the serving key pair, and checks that the CA certificate is present.
func (d secretData) loadServingCertificate() (*tls.Certificate, error) {
	keyPair, err := d.loadKeyPair(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	if err == nil && len(d[caCertKey]) == 0 {
		err = fmt.Errorf("missing data key %s", caCertKey)
	}
	return keyPair, err
}

func (d secretData) loadKeyPair(certKey, privateKeyKey string) (*tls.Certificate, error) {
	for _, key := range []string{certKey, privateKeyKey} {
		if len(d[key]) == 0 {
			return nil, fmt.Errorf("missing data key %s", key)
		}
	}
	keyPair, err := tls.X509KeyPair(d[certKey], d[privateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("parse key pair %s and %s: %w", certKey, privateKeyKey, err)
	}
	return &keyPair, nil
}

const (
	caLifetime = 10 * 365 * 24 * time.Hour
	// backdate tolerates clock skew between the API server and this process.
	backdate = time.Hour
)

// needsRenewal reports whether two thirds of the certificate's lifetime have elapsed.
func needsRenewal(c *x509.Certificate) bool {
	return time.Until(c.NotAfter) < (c.NotAfter.Sub(c.NotBefore)-backdate)/3
}

// renewCertificate returns a copy of d with a new serving certificate for host, and with a new CA if d is empty or its
// CA needs renewal. The SANs of old are retained, because other replicas may use them.
func (d secretData) renewCertificate(host string, old *x509.Certificate, lifetime time.Duration) (secretData, error) {
	next := secretData{}
	maps.Copy(next, d)
	ca, err := d.loadKeyPair(caCertKey, caKeyKey)
	if len(d) == 0 || err == nil && needsRenewal(ca.Leaf) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "countersign-webhook-ca"}, IsCA: true, BasicConstraintsValid: true,
			KeyUsage: x509.KeyUsageCertSign,
		}
		next[caCertKey], next[caKeyKey], err = issueCertificate(template, nil, caLifetime)
		if err == nil {
			ca, err = next.loadKeyPair(caCertKey, caKeyKey)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("load the CA to renew the certificate for %q: %w", host, err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "countersign-webhook"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, DNSNames: old.DNSNames,
		IPAddresses: old.IPAddresses,
	}
	if address := net.ParseIP(host); old.VerifyHostname(host) != nil && address != nil {
		template.IPAddresses = append(template.IPAddresses, address)
	} else if old.VerifyHostname(host) != nil {
		template.DNSNames = append(template.DNSNames, host)
	}
	next[corev1.TLSCertKey], next[corev1.TLSPrivateKeyKey], err = issueCertificate(template, ca, lifetime)
	return next, err
}

// issueCertificate generates a key and a certificate that ca signs. If ca is nil, the certificate is self-signed.
func issueCertificate(
	template *x509.Certificate, ca *tls.Certificate, lifetime time.Duration,
) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template.NotBefore = time.Now().Add(-backdate)
	template.NotAfter = time.Now().Add(lifetime)
	parent, signer := template, crypto.PrivateKey(key)
	if ca != nil {
		parent, signer = ca.Leaf, ca.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = cert.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}
