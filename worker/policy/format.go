package policy

import (
	"crypto/ecdsa"
	"crypto/mldsa"
	"crypto/rsa"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
)

const (
	maxListedValues = 8
	maxValueBytes   = 640
)

// formatList formats values for a finding. The result is printable, bounded in size, and independent of their order.
func formatList(values []string) string {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	formatted := make([]string, 0, maxListedValues+1)
	for _, value := range values[:min(len(values), maxListedValues)] {
		formatted = append(formatted, formatValue(value))
	}
	if len(values) > maxListedValues {
		formatted = append(formatted, "…")
	}
	return strings.Join(formatted, ", ")
}

func formatListOrNone(values []string) string {
	if len(values) == 0 {
		return "none"
	}
	return formatList(values)
}

// formatValue never returns "", which a Rule.check reserves for success.
func formatValue(value string) string {
	if value == "" {
		return `""`
	}
	return events.QuoteUnprintable(events.Truncate(value, maxValueBytes))
}

func formatSize(e *evaluation) string               { return fmt.Sprintf("%d bytes", len(e.PEM)) }
func formatSignatureAlgorithm(e *evaluation) string { return e.pkcs10.SignatureAlgorithm.String() }
func formatUsages(e *evaluation) string             { return formatListOrNone(e.Usages) }
func formatNames(e *evaluation) string              { return formatListOrNone(e.names) }
func formatNodeNames(e *evaluation) string          { return "the Node has " + formatList(e.nodeNames) }
func formatCommonName(e *evaluation) string         { return formatValue(e.commonName) }
func formatOrganization(e *evaluation) string       { return formatList(e.pkcs10.Subject.Organization) }
func formatNodeName(e *evaluation) string           { return e.holder.Node }
func formatCluster(e *evaluation) string            { return formatValue(*e.ClusterLabel) }
func formatRequester(e *evaluation) string          { return formatValue(e.Username) }

func formatLifetime(e *evaluation) string {
	return (time.Duration(e.ExpirationSeconds) * time.Second).String()
}

func formatPermission(e *evaluation) string {
	return formatRequester(e) + " may " + formatValue(e.permission.String())
}

func formatKey(e *evaluation) string {
	switch key := e.pkcs10.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return "ECDSA " + key.Params().Name
	case *mldsa.PublicKey:
		return key.Parameters().String()
	case *rsa.PublicKey:
		return fmt.Sprintf("RSA of %d bits", key.N.BitLen())
	}
	return e.pkcs10.PublicKeyAlgorithm.String()
}

func formatLastCertificate(e *evaluation) string {
	certificates := e.proof.listLastCertificates()
	if len(certificates) == 0 {
		return "the node has no last certificate"
	}
	if e.proof.isFirstRequest() {
		return "this is the node's first request since it bootstrapped or was initialized"
	}
	return "its last certificate has " + formatListOrNone(certificates[len(certificates)-1].Names)
}

func formatGroups(e *evaluation) string {
	var names []string
	for _, group := range e.membership.groups {
		names = append(names, group.Name)
	}
	return formatList(names)
}
