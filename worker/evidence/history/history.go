// Package history derives the names that a node's earlier certificates allow, from the cluster's CSRs and
// from the record.
package history

import (
	"context"
	"crypto/x509"
	"errors"
	"iter"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/policy"
)

// Record is a store of outcomes.
type Record interface {
	// Issued yields the issued outcomes of node, most recently stored first. It may also yield observed outcomes.
	Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error]
}

// Replica is a Record that copies outcomes from peers.
type Replica interface {
	// IncompleteBefore returns the record's creation time while older outcomes are not yet copied, and otherwise the
	// zero time.
	IncompleteBefore() time.Time
}

// ErrRecordUnreadable from a Record makes an evaluation fall back to the certificate that the kubelet serves. Any
// other error fails an evaluation in mode evidence.Decide.
var ErrRecordUnreadable = errors.New("record is unreadable")

// maxCertificateBytes bounds the PEM in an issued outcome. It fits a request of the maximum size with an intermediate.
const maxCertificateBytes = 2 * events.MaxRequestBytes

// Source is the source of a node's last certificates.
type Source struct {
	Client *kube.Client
	Cache  *cache.Cache
	CA     *kubelet.CA
	// Records is treated as unreadable if it is empty.
	Records []Record
}

// Gather implements evidence.Source. It sets q.Facts.Proof, reads q.Facts.Node, and annotates q.Facts.Claims.
func (s *Source) Gather(ctx context.Context, q *evidence.Query) error {
	if !q.HasRule("UnprovenName") || q.Facts.Node == nil || !q.IsFromNodeOrRequester() {
		return nil
	}
	reader := Reader{Cluster: cachedCluster{s, q.Policy}, Records: s.Records}
	if q.Mode != evidence.Decide {
		var cancel context.CancelFunc
		ctx, cancel = evidence.WithHalfTimeout(ctx)
		defer cancel()
		reader.IgnoreErrors = true
	}
	return reader.AddFacts(ctx, q.NodeName(), q.CSR.Names, q.Facts)
}

// IsManuallyApproved reports whether another approver approved csr, or an operator overrode a rule to approve it.
func IsManuallyApproved(csr *kube.CSR) bool {
	condition := csr.ApprovalCondition()
	message, isCountersign := events.ParseConditionMessage(condition.Reason, condition.Message)
	return !isCountersign || message.Override != nil
}

// DescribeIssuedCertificate returns the data of the issued outcome for csr. held has the inputs of the decision that a
// manual approval overruled, or is nil.
func (s *Source) DescribeIssuedCertificate(
	ctx context.Context, csr *kube.CSR, certificate *x509.Certificate, p *policy.Policy, held *events.Inputs,
) (data events.Data, err error) {
	cluster := cachedCluster{s, p}
	issuance := cluster.describeIssuance(csr, certificate)
	data = issuance.Data
	if len(csr.Status.Certificate) <= maxCertificateBytes {
		data.Certificate = string(csr.Status.Certificate)
	}
	if data.Kind != events.Serving || data.Node == "" {
		return data, nil
	}
	if held != nil {
		issuance.ApplyHold(held, p)
	}
	data.Lineage, err = Reader{Cluster: cluster, Records: s.Records}.ComputeLineage(ctx, issuance)
	return data, err
}

// ApplyHold describes a manually approved certificate by the inputs of the decision that the approval overruled. The
// Nodes may have changed since.
func (i *Issuance) ApplyHold(held *events.Inputs, p *policy.Policy) {
	i.ContestedNames = policy.ListContestedNames(held, p)
	i.Excluded = i.Excluded && p.ContainsUnlistedReservedName(i.Names[1:], i.Node, &held.Facts)
}
