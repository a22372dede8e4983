package history

import (
	"context"
	"crypto/x509"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/policy"
)

// cachedCluster implements Cluster with the informers' cache and the kubelet CA.
type cachedCluster struct {
	source *Source
	policy *policy.Policy
}

func (c cachedCluster) Now() time.Time { return c.source.Client.Now() }

func (c cachedCluster) GetCreationTime(node string) time.Time {
	if found := c.source.Cache.Nodes.Get(node); found != nil {
		return found.CreationTimestamp.Time
	}
	return time.Time{}
}

func (c cachedCluster) ListIssuances(node string) (issuances []*Issuance) {
	for _, kind := range []events.Kind{events.Serving, events.Bootstrap} {
		for _, csr := range c.source.Cache.CSRs.ListRecentlyApprovedCSRs(node, kind) {
			if certificate, err := csr.ParseCertificate(); err == nil {
				issuances = append(issuances, c.describeIssuance(csr, certificate))
			}
		}
	}
	return issuances
}

func (c cachedCluster) describeIssuance(csr *kube.CSR, certificate *x509.Certificate) *Issuance {
	nodes := c.source.Cache.Nodes
	issuance := &Issuance{Data: cache.DescribeCSR(csr), Time: csr.IssuedAt, InCluster: true}
	issuance.Serial = certificate.SerialNumber.Text(16)
	issuance.NotBefore = certificate.NotBefore
	issuance.NotAfter = certificate.NotAfter
	issuance.Names = events.ListCertificateNames(certificate)
	node := nodes.Get(issuance.Node)
	if node != nil && issuance.Kind != events.Bootstrap && !node.CreationTimestamp.After(csr.IssuedAt) {
		issuance.NodeUID = string(node.UID)
	}
	if issuance.Kind != events.Serving {
		return issuance
	}
	condition := csr.ApprovalCondition()
	message, isCountersign := events.ParseConditionMessage(condition.Reason, condition.Message)
	issuance.Uninitialized = message.Uninitialized ||
		!isCountersign && nodes.WasUninitializedAt(issuance.Node, cache.GetApprovalTime(csr))
	issuance.Manual = IsManuallyApproved(csr)
	if issuance.Manual {
		facts, err := c.source.Cache.DescribeNames(issuance.Node, issuance.Names[1:])
		issuance.Excluded = err == nil &&
			c.policy.ContainsUnlistedReservedName(issuance.Names[1:], issuance.Node, &facts)
	}
	return issuance
}

func (c cachedCluster) VerifyCertificate(ctx context.Context, node string, issued *events.Data) (bool, error) {
	chain, err := cert.ParseCertsPEM([]byte(issued.Certificate))
	if err != nil {
		return false, nil //nolint:nilerr // An outcome without a valid certificate is unverified.
	}
	leaf := chain[0]
	if leaf.Subject.CommonName != events.NodePrefix+node ||
		!slices.Contains(leaf.Subject.Organization, "system:nodes") ||
		!slices.Equal(issued.Names, events.ListCertificateNames(leaf)) ||
		!issued.NotBefore.Equal(leaf.NotBefore) || !issued.NotAfter.Equal(leaf.NotAfter) {
		return false, nil
	}
	if issued.Kind == events.Bootstrap {
		return c.source.CA.HasSignedClient(ctx, chain)
	}
	return c.source.CA.HasSigned(ctx, chain)
}
