package cache

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

const (
	// deletedRetention is just under the hour after which kube-controller-manager deletes an approved or denied CSR.
	deletedRetention = 55 * time.Minute
	// maxIssued exceeds the default approval quota, so only a flood approved by another approver reaches it.
	maxIssued = 32
)

func (x *CSRs) retainDeletedCSR(csr *kube.CSR) {
	if csr.ApprovalCondition() == nil || x.client.Now().Sub(csr.IssuedAt) > deletedRetention {
		return
	}
	x.deleted[csr.UID] = csr
	if csr.Stage() == events.CSRIssued {
		identity := GetIdentity(csr)
		x.deletedIssued[identity] = selectNewestCSRs(append(x.deletedIssued[identity], csr), maxIssued)
	}
}

func (x *CSRs) pruneDeletedCSRs() {
	now := x.client.Now()
	x.mu.Lock()
	defer x.mu.Unlock()
	isExpired := func(csr *kube.CSR) bool { return now.Sub(csr.IssuedAt) > deletedRetention }
	maps.DeleteFunc(x.deleted, func(_ types.UID, csr *kube.CSR) bool { return isExpired(csr) })
	maps.DeleteFunc(x.deletedIssued, func(_ Identity, csrs []*kube.CSR) bool { return isExpired(csrs[len(csrs)-1]) })
}

// GetLastKnown is like Get, but also returns an approved or denied CSR that was deleted within deletedRetention.
func (x *CSRs) GetLastKnown(uid string) (csr *kube.CSR, deleted bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if csr := x.byUID[types.UID(uid)]; csr != nil {
		return csr, false
	}
	return x.deleted[types.UID(uid)], true
}

// ListRecentlyApprovedCSRs returns the newest approved CSRs of kind for node, from any requester. It includes recently
// deleted CSRs that have a certificate.
func (x *CSRs) ListRecentlyApprovedCSRs(node string, kind events.Kind) (csrs []*kube.CSR) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, selfRequested := range []bool{true, false} {
		identity := Identity{Holder: events.Holder{Node: node}, Kind: kind, SelfRequested: selfRequested}
		csrs = slices.Concat(csrs, x.deletedIssued[identity], selectNewestCSRs(x.approved.entries[identity], maxIssued))
	}
	return csrs
}

// WasRecentlyIssued reports whether the serving certificate of node with serial was signed so recently that it may not
// be recorded yet.
func (x *CSRs) WasRecentlyIssued(node, serial string) bool {
	return slices.ContainsFunc(x.ListApprovedCSRs(NewNodeIdentity(node, events.Serving)), func(csr *kube.CSR) bool {
		if x.client.Now().Sub(csr.IssuedAt) > time.Minute {
			return false
		}
		certificate, err := csr.ParseCertificate()
		return err == nil && certificate.SerialNumber.Text(16) == serial
	})
}
