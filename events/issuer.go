package events

import (
	"crypto/ecdsa"
	"crypto/mldsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/hex"
	"strconv"
)

// Issuer identifies the CA that signed a certificate. A rotated CA usually keeps its subject, so only KeyID
// distinguishes it from its predecessor.
type Issuer struct {
	Subject string `json:"subject" jsonschema:"The CA's distinguished name."`
	KeyID   string `json:"keyID,omitempty" jsonschema:"The certificate's authority key identifier, in lower-case hex."`
}

// maxKeyIDBytes is the length of a SHA-256 digest. A kubelet can serve a certificate with an identifier of any length.
const maxKeyIDBytes = 32

// FormatKeyID returns a subject or authority key identifier in the format of Issuer.KeyID.
func FormatKeyID(id []byte) string { return hex.EncodeToString(id[:min(len(id), maxKeyIDBytes)]) }

// DescribeIssuer returns the Issuer that c names. It does not verify the signature.
func DescribeIssuer(c *x509.Certificate) Issuer {
	return Issuer{Subject: Truncate(c.Issuer.String(), 256), KeyID: FormatKeyID(c.AuthorityKeyId)}
}

// FormatKeyAlgorithm returns the algorithm and size of c's public key, such as ECDSA-P-256, RSA-2048 or ML-DSA-65.
func FormatKeyAlgorithm(c *x509.Certificate) string {
	switch key := c.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return "ECDSA-" + key.Params().Name
	case *mldsa.PublicKey:
		return key.Parameters().String()
	case *rsa.PublicKey:
		return "RSA-" + strconv.Itoa(key.N.BitLen())
	}
	return c.PublicKeyAlgorithm.String()
}
