package policy

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
)

const (
	denialFix      = "no kubelet or agent sends such a request: identify the client that created it"
	unsupportedFix = "upgrade Countersign, or inspect the request and run kubectl certificate approve"
)

// validationRules check the CSR itself, for every kind. A denial is final, so a deny rule matches only values that are
// known to be invalid. An unrecognized value may be valid for a later kubelet, and is held instead. Those holds are not
// overridable, because the request has not been fully validated.
var validationRules = []Rule{{
	Reason: "Malformed", Effect: events.Deny, applies: needsValidation, check: checkRequestFormat,
	formatValue: formatSize, skipped: skipIfViolated(checkEncodingSupported),
	Requires: "a PEM-encoded PKCS #10 request", Fix: denialFix,
}, {
	Reason: "UnsupportedEncoding", Effect: events.Hold, notOverridable: true, applies: needsValidation,
	check: checkEncodingSupported, skipped: skipIfViolated(checkRequestFormat),
	Requires: "the request is at most 16 KiB, and this version can parse its key and extensions", Fix: unsupportedFix,
}, {
	Reason: "BadSignature", Effect: events.Deny, applies: isParsed, check: checkSignature,
	formatValue: formatSignatureAlgorithm, skipped: skipIfViolated(checkAlgorithmSupported),
	Requires: "a valid self-signature", Fix: denialFix,
}, {
	Reason: "WeakKey", Effect: events.Deny, applies: isParsed, check: checkKeyStrength,
	formatValue: formatKey, skipped: skipIfViolated(checkAlgorithmSupported),
	Requires: "the key is not DSA, ECDSA under 256 bits, or RSA under 2048 bits", Fix: denialFix,
}, {
	Reason: "UnsupportedAlgorithm", Effect: events.Hold, notOverridable: true, applies: isParsed,
	check:    checkAlgorithmSupported,
	Requires: "the key and signature use ECDSA, Ed25519, ML-DSA or RSA", Fix: unsupportedFix,
}, {
	Reason: "WrongUsages", Effect: events.Deny, applies: needsValidation, check: checkUsagePrivileges,
	formatValue: formatUsages,
	Requires:    "the kind's auth usage, no other extended key usage, and no cert sign or crl sign", Fix: denialFix,
}, {
	Reason: "UnsupportedUsages", Effect: events.Hold, notOverridable: true, applies: needsValidation,
	check: checkUsagesSupported, skipped: skipIfViolated(checkUsagePrivileges),
	Requires: "the other usages are digital signature and, optionally, key encipherment", Fix: unsupportedFix,
}, {
	Reason: "CARequested", Effect: events.Deny, applies: isParsed, check: checkNotCA,
	Requires: "no CA constraint", Fix: denialFix,
}, {
	Reason: "ForbiddenNameType", Effect: events.Deny, applies: isParsed, check: checkNameTypes,
	Requires: "only DNS and IP names", Fix: denialFix,
}}

var noNamesRule = Rule{
	Reason: "NoNames", Effect: events.Deny, applies: isParsed, check: checkHasNames, formatValue: formatNames,
	Requires: "a serving request has at least one name", Fix: denialFix,
}

var clientNamesRule = Rule{
	Reason: "NamesOnClientRequest", Effect: events.Deny, applies: isParsed, check: checkHasNoNames,
	formatValue: formatNames,
	Requires:    "a client request has no names", Fix: denialFix,
}

// hasPKCS10Structure reports whether text holds the outer ASN.1 structure of a PKCS #10 request, whatever its contents.
func hasPKCS10Structure(text string) bool {
	block, _ := pem.Decode([]byte(text))
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return false
	}
	var request struct {
		Info      asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}
	rest, err := asn1.Unmarshal(block.Bytes, &request)
	return err == nil && len(rest) == 0
}

func checkRequestFormat(e *evaluation) string {
	if e.parseErr != nil && checkEncodingSupported(e) == "" {
		return formatValue(e.parseErr.Error())
	}
	return ""
}

// checkEncodingSupported matches requests that a later API server could parse, such as one with a new elliptic curve or
// with a large post-quantum signature.
func checkEncodingSupported(e *evaluation) string {
	switch {
	case e.OversizedBytes > 0:
		return fmt.Sprintf("%d bytes", e.OversizedBytes)
	case e.parseErr != nil && hasPKCS10Structure(e.PEM):
		return formatValue(e.parseErr.Error())
	}
	return ""
}

func checkSignature(e *evaluation) string {
	if err := e.verifySignature(); err != nil && !errors.Is(err, x509.ErrUnsupportedAlgorithm) {
		return formatValue(err.Error())
	}
	return ""
}

func checkKeyStrength(e *evaluation) string {
	isWeak := e.pkcs10.PublicKeyAlgorithm == x509.DSA
	switch key := e.pkcs10.PublicKey.(type) {
	case *ecdsa.PublicKey:
		isWeak = key.Params().BitSize < 256
	case *rsa.PublicKey:
		isWeak = key.N.BitLen() < 2048
	}
	if isWeak {
		return formatKey(e)
	}
	return ""
}

// supportedKeyAlgorithms is explicit, so that an algorithm added to crypto/x509 is not approved without review.
var supportedKeyAlgorithms = []x509.PublicKeyAlgorithm{x509.ECDSA, x509.Ed25519, x509.MLDSA, x509.RSA}

func checkAlgorithmSupported(e *evaluation) string {
	switch {
	case !slices.Contains(supportedKeyAlgorithms, e.pkcs10.PublicKeyAlgorithm):
		return "unsupported key algorithm"
	case errors.Is(e.verifySignature(), x509.ErrUnsupportedAlgorithm):
		return "unsupported signature algorithm"
	}
	return ""
}

// privilegedUsages make a certificate valid for a purpose: the extended key usages, and the key usages of a CA.
var privilegedUsages = []certv1.KeyUsage{
	certv1.UsageAny, certv1.UsageServerAuth, certv1.UsageClientAuth, certv1.UsageCodeSigning,
	certv1.UsageEmailProtection, certv1.UsageSMIME, certv1.UsageIPsecEndSystem, certv1.UsageIPsecTunnel,
	certv1.UsageIPsecUser, certv1.UsageTimestamping, certv1.UsageOCSPSigning, certv1.UsageMicrosoftSGC,
	certv1.UsageNetscapeSGC, certv1.UsageCertSign, certv1.UsageCRLSign,
}

func checkUsagePrivileges(e *evaluation) string {
	for _, usage := range privilegedUsages {
		if slices.Contains(e.Usages, string(usage)) != (usage == e.kind.authUsage) {
			return formatUsages(e)
		}
	}
	return ""
}

func checkUsagesSupported(e *evaluation) string {
	supported := []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageKeyEncipherment, e.kind.authUsage}
	isUnsupported := func(usage string) bool { return !slices.Contains(supported, certv1.KeyUsage(usage)) }
	hasSignature := slices.Contains(e.Usages, string(certv1.UsageDigitalSignature))
	if checkUsagePrivileges(e) == "" && (!hasSignature || slices.ContainsFunc(e.Usages, isUnsupported)) {
		return formatUsages(e)
	}
	return ""
}

func checkHasNames(e *evaluation) string {
	if len(e.names) == 0 {
		return "none"
	}
	return ""
}

func checkHasNoNames(e *evaluation) string { return formatList(e.names) }
