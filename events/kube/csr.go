package kube

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"time"
	"unique"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events"
)

// ClusterLabel identifies the CSR of a managed cluster. Its value is the cluster's name.
const ClusterLabel = "open-cluster-management.io/cluster-name"

const (
	addOnLabel = "open-cluster-management.io/addon-name"

	maxMetadataBytes = 4 << 10
)

// CSR is a CertificateSigningRequest as the informer caches it. It is shared, and must not be modified.
//
// Every field that a requester controls has a bounded size: the name by maxNameBytes, the other metadata by
// maxMetadataBytes, spec.request and the fields parsed from it by events.MaxRequestBytes, and the signer name and the
// usages by API validation. The authenticator sets the rest of the spec, and a requester can't write the status.
type CSR struct {
	// A pending CSR retains its metadata, because an approval writes it back.
	certv1.CertificateSigningRequest

	// MetadataTruncated is true if the name or other metadata was too large to cache. An approval must then use the
	// metadata that CSRClient.Get returns for Name.
	MetadataTruncated bool
	oversizedBytes    int // the length of a spec.request that was too large to cache

	Version    uint64
	CommonName string
	Holder     events.Holder
	Names      []string  // the requested SANs in canonical form; set only while the CSR is pending
	Manager    string    // the field manager that approved or denied the CSR, which its client chooses
	IssuedAt   time.Time // by the API server's clock, because the certificate's validity period is backdated
}

// TrimCSR takes ownership of full, and returns it without the fields that are unused or too large.
func TrimCSR(full *certv1.CertificateSigningRequest) *CSR {
	c := &CSR{CertificateSigningRequest: *full, Version: ParseResourceVersion(full.ResourceVersion)}
	c.ManagedFields = nil
	c.Name = truncateName(c.Name, c.UID)
	c.MetadataTruncated = isTruncatedName(c.Name) || c.ObjectMeta.Size()-len(c.Name) > maxMetadataBytes
	condition := c.ApprovalCondition()
	if c.MetadataTruncated || condition != nil || !c.IsWatched() {
		c.trimMetadata()
	}
	if !c.IsWatched() {
		c.Spec = certv1.CertificateSigningRequestSpec{}
		c.Status = certv1.CertificateSigningRequestStatus{}
		return c
	}
	if len(c.Spec.Request) > events.MaxRequestBytes {
		c.oversizedBytes = len(c.Spec.Request)
		c.Spec.Request = nil
	}
	c.internStrings()
	if request, err := events.ParseRequest(c.Spec.Request); err == nil {
		c.CommonName = request.Subject.CommonName
		c.Holder = events.ParseHolder(c.CommonName)
		if condition == nil {
			c.Names = events.CanonicalizeNames(request.DNSNames, request.IPAddresses)
		}
	}
	if condition != nil {
		c.Spec.Request = nil
		c.Spec.Extra = nil
		c.IssuedAt = condition.LastUpdateTime.Time
		for _, entry := range full.ManagedFields {
			if entry.Subresource == "approval" {
				c.Manager = entry.Manager
				internString(&c.Manager)
			} else if entry.Subresource == "status" && entry.Time != nil {
				c.IssuedAt = entry.Time.Time
			}
		}
	}
	return c
}

// trimMetadata retains only the metadata that identifies, orders or classifies the CSR.
func (c *CSR) trimMetadata() {
	labels := c.Labels
	c.ObjectMeta = metav1.ObjectMeta{
		Name: c.Name, UID: c.UID, ResourceVersion: c.ResourceVersion, CreationTimestamp: c.CreationTimestamp,
	}
	for _, key := range []string{ClusterLabel, addOnLabel} {
		if value, ok := labels[key]; ok {
			metav1.SetMetaDataLabel(&c.ObjectMeta, key, value)
		}
	}
}

// internStrings deduplicates the strings that most CSRs in a cluster have in common.
func (c *CSR) internStrings() {
	internString(&c.Spec.SignerName)
	for i := range c.Spec.Groups {
		internString(&c.Spec.Groups[i])
	}
	for i := range c.Spec.Usages {
		internString(&c.Spec.Usages[i])
	}
	for i := range c.Status.Conditions {
		internString(&c.Status.Conditions[i].Reason)
		internString(&c.Status.Conditions[i].Message)
	}
}

func internString[T ~string](text *T) { *text = unique.Make(*text).Value() }

// TruncatedName returns the truncated name that messages, outcomes and Events contain.
func (c *CSR) TruncatedName() string { return events.TruncateName(c.Name) }

// IsWatched reports whether the CSR's signer name and labels match a request kind that Countersign handles.
func (c *CSR) IsWatched() bool {
	switch c.Spec.SignerName {
	case certv1.KubeletServingSignerName, certv1.KubeAPIServerClientKubeletSignerName:
		return true
	case certv1.KubeAPIServerClientSignerName:
		_, labelled := c.Labels[ClusterLabel]
		return labelled
	}
	return false
}

// Condition returns the condition of this type if it is true, or nil.
func (c *CSR) Condition(t certv1.RequestConditionType) *certv1.CertificateSigningRequestCondition {
	for i := range c.Status.Conditions {
		if condition := &c.Status.Conditions[i]; condition.Type == t && condition.Status != corev1.ConditionFalse {
			return condition
		}
	}
	return nil
}

// ApprovalCondition returns the Approved or the Denied condition, or nil if there is neither.
func (c *CSR) ApprovalCondition() *certv1.CertificateSigningRequestCondition {
	return cmp.Or(c.Condition(certv1.CertificateDenied), c.Condition(certv1.CertificateApproved))
}

// Stage returns the CSR's lifecycle stage.
func (c *CSR) Stage() events.Change {
	switch {
	case c.Condition(certv1.CertificateDenied) != nil:
		return events.CSRDenied
	case len(c.Status.Certificate) > 0:
		return events.CSRIssued
	case c.Condition(certv1.CertificateFailed) != nil:
		return events.CSRFailed
	case c.Condition(certv1.CertificateApproved) != nil:
		return events.CSRApproved
	}
	return events.CSRPending
}

// IsPending reports whether the CSR has no Approved, Denied or Failed condition and no certificate.
func (c *CSR) IsPending() bool { return c.Stage() == events.CSRPending }

// ParseCertificate parses the issued certificate.
func (c *CSR) ParseCertificate() (*x509.Certificate, error) {
	chain, err := cert.ParseCertsPEM(c.Status.Certificate)
	if err != nil {
		return nil, err
	}
	return chain[0], nil
}

// Observation returns the OBSERVED message for the CSR's current stage.
func (c *CSR) Observation() events.Observation {
	o := events.Observation{
		Change: c.Stage(), Holder: c.Holder,
		CSR: events.Ref{Name: c.TruncatedName(), UID: string(c.UID), Version: c.Version},
	}
	if condition := c.ApprovalCondition(); condition != nil {
		o.Instance = events.ComputeDigest(fmt.Sprint(condition.LastUpdateTime.Unix(), string(c.Status.Certificate)))[:8]
	}
	return o
}

// ClassificationFields returns only the fields that classification reads.
func (c *CSR) ClassificationFields() events.Request {
	r := events.Request{
		Signer: c.Spec.SignerName, Username: c.Spec.Username, Groups: c.Spec.Groups,
		AddOn: metav1.HasLabel(c.ObjectMeta, addOnLabel),
	}
	if cluster, ok := c.Labels[ClusterLabel]; ok {
		r.ClusterLabel = new(cluster)
	}
	return r
}

// Request returns all the fields of a pending CSR that a decision reads.
func (c *CSR) Request() events.Request {
	r := c.ClassificationFields()
	r.Name = c.TruncatedName()
	r.ResourceVersion = c.ResourceVersion
	r.Created = c.CreationTimestamp.UTC()
	for _, usage := range c.Spec.Usages {
		r.Usages = append(r.Usages, string(usage))
	}
	if c.Spec.ExpirationSeconds != nil {
		r.ExpirationSeconds = *c.Spec.ExpirationSeconds
	}
	r.PEM = string(c.Spec.Request)
	r.OversizedBytes = c.oversizedBytes
	return r
}

// CompareAge orders CSRs from oldest to newest. Creation timestamps have a resolution of one second, so the
// resourceVersion breaks ties.
func CompareAge(a, b *CSR) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Version, b.Version),
		cmp.Compare(a.UID, b.UID))
}
