package policy

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
)

// The rules decode these extensions directly, because crypto/x509 ignores values that it has no field for.
var (
	oidSubjectAltName   = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidBasicConstraints = asn1.ObjectIdentifier{2, 5, 29, 19}
)

// generalNameTypes lists the GeneralName choices, indexed by tag (RFC 5280, section 4.2.1.6).
var generalNameTypes = []string{
	"otherName", "email", "DNS", "x400Address", "directoryName", "ediPartyName", "URI", "IP", "registeredID",
}

const (
	tagDNS = 2
	tagIP  = 7
)

// findExtension returns the value of the requested extension with the given oid. crypto/x509 rejects duplicates.
func findExtension(request *x509.CertificateRequest, oid asn1.ObjectIdentifier) ([]byte, bool) {
	for _, extension := range request.Extensions {
		if extension.Id.Equal(oid) {
			return extension.Value, true
		}
	}
	return nil, false
}

func checkNotCA(e *evaluation) string {
	raw, ok := findExtension(e.pkcs10, oidBasicConstraints)
	if !ok {
		return ""
	}
	var constraints struct {
		CA bool `asn1:"optional"`
	}
	if rest, err := asn1.Unmarshal(raw, &constraints); err != nil || len(rest) > 0 {
		return "invalid basicConstraints extension"
	}
	if constraints.CA {
		return "CA:TRUE"
	}
	return ""
}

func checkNameTypes(e *evaluation) string {
	raw, ok := findExtension(e.pkcs10, oidSubjectAltName)
	if !ok {
		return ""
	}
	var names []asn1.RawValue
	if rest, err := asn1.Unmarshal(raw, &names); err != nil || len(rest) > 0 {
		return "invalid subjectAltName extension"
	}
	var forbidden []string
	for _, name := range names {
		switch known := name.Class == asn1.ClassContextSpecific && name.Tag < len(generalNameTypes); {
		case !known:
			forbidden = append(forbidden, fmt.Sprintf("class %d tag %d", name.Class, name.Tag))
		case name.Tag != tagDNS && name.Tag != tagIP:
			forbidden = append(forbidden, generalNameTypes[name.Tag])
		case name.IsCompound:
			forbidden = append(forbidden, "constructed "+generalNameTypes[name.Tag])
		}
	}
	return formatList(forbidden)
}
