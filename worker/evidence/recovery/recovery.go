// Package recovery gathers the evidence for a request that is made with a node's recovery token.
package recovery

import (
	"context"
	"errors"
	"slices"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
)

// Source is the source of a Node's identity and of its client certificates.
type Source struct {
	Client *kube.Client
	Cache  *cache.Cache
	// Records is treated as unreadable if it is empty.
	Records []history.Record
}

// Gather implements evidence.Source. It sets q.Facts.Recovery if q.Facts.Node is set and the token has that Node's
// name.
func (s Source) Gather(ctx context.Context, q *evidence.Query) error {
	if !q.HasRule(policy.ReasonCertificateNotExpired) || q.Facts.Node == nil || !cache.HasNodeCredential(q.CSR) {
		return nil
	}
	node := s.Cache.Nodes.Get(q.NodeName())
	if node == nil {
		return cache.ErrStale // the Node was deleted during this evaluation
	}
	facts := &events.RecoveryFacts{
		NodeUID: string(node.UID), NodeDeleting: node.Deleting,
		// Checked before the outcomes are read, because replication may complete in between.
		RecordUnreadable: len(s.Records) == 0 || s.isAwaitingReplication(node),
	}
	// Checked before the certificates, because a CSR may be signed in between.
	for _, csr := range s.listApprovedCSRs(node.Name) {
		if csr.Stage() == events.CSRApproved && csr.UID != q.CSR.UID {
			facts.Unsigned = csr.TruncatedName()
		}
	}
	if q.Mode != evidence.Decide {
		var cancel context.CancelFunc
		ctx, cancel = evidence.WithHalfTimeout(ctx)
		defer cancel()
	}
	latest, err := s.FindClientCertificate(ctx, node.Name)
	if err != nil && q.Mode == evidence.Decide && !errors.Is(err, history.ErrRecordUnreadable) {
		return err
	}
	facts.RecordUnreadable = facts.RecordUnreadable || err != nil
	if now := s.Client.Now(); latest != nil && !now.After(latest.NotAfter) {
		facts.ValidSerial = latest.Serial
		facts.ValidUntil = latest.NotAfter.UTC()
		q.LimitRetryAfter(latest.NotAfter.Sub(now) + time.Second)
	}
	q.Facts.Recovery = facts
	return nil
}

func (s Source) isAwaitingReplication(node *kube.Node) bool {
	return slices.ContainsFunc(s.Records, func(record history.Record) bool {
		replica, ok := record.(history.Replica)
		return ok && node.CreationTimestamp.Time.Before(replica.IncompleteBefore())
	})
}

// ClientCertificate identifies a client certificate of a node.
type ClientCertificate struct {
	Serial   string
	NotAfter time.Time
}

// FindClientCertificate returns the known client certificate of node that expires last, or nil. If it fails to read a
// record, it returns the error together with the result from the CSRs and the other records.
func (s Source) FindClientCertificate(ctx context.Context, node string) (latest *ClientCertificate, err error) {
	addCertificate := func(serial string, notAfter time.Time) {
		if latest == nil || notAfter.After(latest.NotAfter) {
			latest = &ClientCertificate{Serial: serial, NotAfter: notAfter}
		}
	}
	for _, csr := range s.listApprovedCSRs(node) {
		if certificate, parseErr := csr.ParseCertificate(); parseErr == nil {
			addCertificate(certificate.SerialNumber.Text(16), certificate.NotAfter)
		}
	}
	for _, record := range s.Records {
		for outcome, readErr := range record.Issued(ctx, node) {
			if readErr != nil {
				err = errors.Join(err, readErr)
				break
			}
			if data := &outcome.Data; isClientKind(data.Kind) && !data.NotAfter.IsZero() {
				addCertificate(data.Serial, data.NotAfter)
			}
		}
	}
	return latest, err
}

func (s Source) listApprovedCSRs(node string) (csrs []*kube.CSR) {
	for _, kind := range policy.ListKinds() {
		if isClientKind(kind.Kind) {
			csrs = append(csrs, s.Cache.CSRs.ListRecentlyApprovedCSRs(node, kind.Kind)...)
		}
	}
	return csrs
}

func isClientKind(kind events.Kind) bool {
	return policy.LookupKind(kind).Signer == certv1.KubeAPIServerClientKubeletSignerName
}
