// Package quota limits the approvals, probes and recorded outcomes of each node and requester. Its in-memory state
// expires, and can only make a quota stricter.
package quota

import (
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

const (
	// window equals the API server's retention of decided CSRs, from which approvals are counted.
	window = time.Hour
	// externalApprovalFactor is the multiple of the approval quota up to which other approvers' approvals are recorded.
	externalApprovalFactor = 5
	// These limit one requester's CSRs that another approver decided before Countersign observed them.
	externalBurst, externalPerHour = 10_000, 1000
)

// Usage counts the CSRs in the cluster that share a quota with one CSR. A certificate is one kind for one holder.
type Usage struct {
	Kind events.Kind
	// SelfRequested is true if the requester is the holder. Other requesters are counted separately, so that they
	// cannot exhaust the holder's quota.
	SelfRequested bool
	// NewerForCertificate counts the newer pending CSRs for the same certificate, and ForCertificate all pending ones.
	NewerForCertificate, ForCertificate int
	// NewerFromRequester counts the requester's newer pending CSRs, and FromRequester all its pending ones.
	NewerFromRequester, FromRequester int
	// Approved counts the certificate's approvals in the window that ends now, or at the CSR's own approval.
	Approved int
}

// Cluster is the CSR cache. Counts derived from it are the same for all workers.
type Cluster interface {
	GetUsage(csr *kube.CSR, window time.Duration) Usage
	Get(uid string) *kube.CSR
}

// Requests has the quotas on deciding and recording CSRs.
type Requests struct {
	maxApprovals, maxRejections int
	cluster                     Cluster

	mu                 sync.Mutex
	approvals          Expiring[certificate, []approval]
	rejected, external *Hourly // by requester
}

type certificate struct {
	events.Holder
	kind          events.Kind
	selfRequested bool
}

// approval is an approval by this worker. It may be missing from the cache, which lags, and from which a requester can
// remove its CSRs through garbage collection.
type approval struct {
	uid     string
	takenAt time.Time
}

// NewRequests returns hourly quotas of maxApprovals per certificate, and maxRejections holds and denials per requester.
func NewRequests(maxApprovals, maxRejections int, cluster Cluster) *Requests {
	return &Requests{
		maxApprovals: maxApprovals, maxRejections: maxRejections, cluster: cluster,
		approvals: NewExpiring[certificate, []approval](),
		rejected:  NewHourly(maxRejections, maxRejections), external: NewHourly(externalPerHour, externalBurst),
	}
}

// PrecheckQuota returns the quota that csr exceeds by its rank alone, or nil. It needs no evaluation.
func (q *Requests) PrecheckQuota(csr *kube.CSR) *Exceeded {
	switch s := q.cluster.GetUsage(csr, window); {
	case s.SelfRequested && s.Approved+s.NewerForCertificate >= q.maxApprovals:
		return q.newApprovalsExceeded(s)
	case s.NewerFromRequester < q.maxRejections:
		return nil
	default:
		// Many valid nodes may share a token, so this quota does not block approvals.
		exceeded := q.newRejectionsExceeded(s)
		superseded := policy.LookupKind(s.Kind).LatestOnly && s.NewerForCertificate > 0
		exceeded.UnlessApproved = !superseded
		return exceeded
	}
}

// TakeDecisionQuota consumes quota for a verdict that is about to be recorded, or returns the exceeded quota.
func (q *Requests) TakeDecisionQuota(csr *kube.CSR, verdict events.Verdict) *Exceeded {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.cluster.GetUsage(csr, window)
	if verdict != events.Approve {
		if s.NewerFromRequester >= q.maxRejections || !q.rejected.Allow(csr.Spec.Username) {
			return q.newRejectionsExceeded(s)
		}
		return nil
	}
	key := certificate{csr.Holder, s.Kind, s.SelfRequested}
	uid := string(csr.UID)
	local, _ := q.approvals.Get(key)
	local = slices.DeleteFunc(slices.Clone(local), func(a approval) bool {
		return a.uid == uid || time.Since(a.takenAt) > window
	})
	uncachedCount := 0
	for _, a := range local {
		if cached := q.cluster.Get(a.uid); cached == nil || cached.IsPending() {
			uncachedCount++
		}
	}
	// Read the usage again, so that an approval that just reached the cache is counted at least once.
	s = q.cluster.GetUsage(csr, window)
	if s.Approved+uncachedCount >= q.maxApprovals {
		return q.newApprovalsExceeded(s)
	}
	q.approvals.Set(key, append(local, approval{uid, time.Now()}), window)
	return nil
}

// TakeExternalQuota consumes quota for a CSR that another approver decided, so that a flood it accepts cannot fill the
// record.
func (q *Requests) TakeExternalQuota(csr *kube.CSR) *Exceeded {
	limit := externalApprovalFactor * q.maxApprovals
	if csr.Stage() != events.CSRDenied && q.cluster.GetUsage(csr, window).Approved >= limit {
		return &Exceeded{Quota: events.FollowQuota, Limit: limit, Waiting: 1}
	}
	if !q.external.Allow(csr.Spec.Username) {
		return &Exceeded{Quota: events.RequesterFollowQuota, Limit: externalPerHour, Waiting: 1}
	}
	return nil
}

func (q *Requests) newApprovalsExceeded(s Usage) *Exceeded {
	return &Exceeded{Quota: events.ApprovalQuota, Limit: q.maxApprovals, Waiting: s.ForCertificate}
}

func (q *Requests) newRejectionsExceeded(s Usage) *Exceeded {
	return &Exceeded{Quota: events.RefusalQuota, Limit: q.maxRejections, Waiting: s.FromRequester}
}
