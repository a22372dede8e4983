package events

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
)

// ParseRequest parses the first PEM block of text, which is the one that the signer signs. It does not verify the
// signature.
func ParseRequest(text []byte) (*x509.CertificateRequest, error) {
	if len(text) > MaxRequestBytes {
		return nil, fmt.Errorf("request of %d bytes exceeds the limit of %d", len(text), MaxRequestBytes)
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("no CERTIFICATE REQUEST PEM block")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}

// CanonicalizeNames returns names and addresses in canonical form, sorted and deduplicated.
func CanonicalizeNames(names []string, addresses []net.IP) []string {
	all := make([]string, 0, len(names)+len(addresses))
	for _, name := range names {
		all = append(all, CanonicalizeName(name))
	}
	for _, address := range addresses {
		all = append(all, address.String())
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// ListCertificateNames returns a certificate's common name, and then its DNS names and addresses.
func ListCertificateNames(c *x509.Certificate) []string {
	return append([]string{c.Subject.CommonName}, CanonicalizeNames(c.DNSNames, c.IPAddresses)...)
}
