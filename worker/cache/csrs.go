package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/quota"
)

// CSRs indexes CSRs by UID, Identity and requester.
type CSRs struct {
	client *kube.Client

	mu                 sync.RWMutex
	byUID              map[types.UID]*kube.CSR
	pending            sortedIndex[Identity] // oldest first
	pendingByRequester sortedIndex[string]   // oldest first
	approved           sortedIndex[Identity] // in order of approval
	rejected           sortedIndex[Identity]
	// deleted has the last state of approved and denied CSRs that were deleted within deletedRetention. A requester can
	// have its CSR deleted as soon as it is signed, and the certificate must still be recorded.
	deleted       map[types.UID]*kube.CSR
	deletedIssued map[Identity][]*kube.CSR // the newest deleted CSRs that have a certificate
}

func newCSRs(client *kube.Client) *CSRs {
	return &CSRs{
		client:             client,
		byUID:              map[types.UID]*kube.CSR{},
		pending:            newSortedIndex[Identity](kube.CompareAge),
		pendingByRequester: newSortedIndex[string](kube.CompareAge),
		rejected:           newSortedIndex[Identity](kube.CompareAge),
		approved: newSortedIndex[Identity](func(a, b *kube.CSR) int {
			return cmp.Or(GetApprovalTime(a).Compare(GetApprovalTime(b)), cmp.Compare(a.UID, b.UID))
		}),
		deleted:       map[types.UID]*kube.CSR{},
		deletedIssued: map[Identity][]*kube.CSR{},
	}
}

func (x *CSRs) applyChange(change kube.Change[kube.CSR]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if change.Old != nil {
		x.removeCSR(change.Old.UID)
		if change.New == nil || change.New.UID != change.Old.UID {
			x.retainDeletedCSR(change.Old)
		}
	}
	if change.New != nil {
		x.addCSR(change.New)
	}
}

func (x *CSRs) addCSR(csr *kube.CSR) {
	x.byUID[csr.UID] = csr
	switch identity := GetIdentity(csr); {
	case identity.Kind == "":
	case csr.IsPending():
		x.pending.insertCSR(identity, csr)
		x.pendingByRequester.insertCSR(csr.Spec.Username, csr)
	case !GetApprovalTime(csr).IsZero():
		x.approved.insertCSR(identity, csr)
	default:
		x.rejected.insertCSR(identity, csr)
	}
}

// removeCSR searches the indexes for the cached copy, because a delete event has its own resourceVersion.
func (x *CSRs) removeCSR(uid types.UID) {
	csr := x.byUID[uid]
	if csr == nil {
		return
	}
	delete(x.byUID, uid)
	identity := GetIdentity(csr)
	x.pending.deleteCSR(identity, csr)
	x.pendingByRequester.deleteCSR(csr.Spec.Username, csr)
	x.approved.deleteCSR(identity, csr)
	x.rejected.deleteCSR(identity, csr)
}

// Get returns the CSR with uid, or nil.
func (x *CSRs) Get(uid string) *kube.CSR {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byUID[types.UID(uid)]
}

// List returns every CSR of a handled kind, oldest first.
func (x *CSRs) List() []*kube.CSR {
	x.mu.RLock()
	csrs := slices.Collect(maps.Values(x.byUID))
	x.mu.RUnlock()
	csrs = slices.DeleteFunc(csrs, func(csr *kube.CSR) bool { return ClassifyCSR(csr) == "" })
	slices.SortFunc(csrs, kube.CompareAge)
	return csrs
}

// ListPendingCSRs returns every pending CSR of a handled kind, unordered.
func (x *CSRs) ListPendingCSRs() []*kube.CSR {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Concat(slices.Collect(maps.Values(x.pendingByRequester.entries))...)
}

// ListApprovedCSRs returns the approved CSRs for identity, in order of approval.
func (x *CSRs) ListApprovedCSRs(identity Identity) []*kube.CSR {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Clone(x.approved.entries[identity])
}

// ListByIdentity returns all CSRs for identity, unordered.
func (x *CSRs) ListByIdentity(identity Identity) []*kube.CSR {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Concat(x.pending.entries[identity], x.approved.entries[identity], x.rejected.entries[identity])
}

// ListAffectedCSRs returns the pending CSRs whose verdict may depend on a change to node: those of node itself, and
// those that request a name in released. It returns the newest limit CSRs of each Identity.
func (x *CSRs) ListAffectedCSRs(node string, released []string, limit int) []*kube.CSR {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var affected []*kube.CSR
	for _, kind := range policy.ListKinds() {
		affected = append(affected, selectNewestCSRs(x.pending.entries[NewNodeIdentity(node, kind.Kind)], limit)...)
	}
	// A node group's requesters create serving CSRs on behalf of its nodes.
	delegated := Identity{Node: node, Kind: events.Serving}
	affected = append(affected, selectNewestCSRs(x.pending.entries[delegated], limit)...)
	if len(released) == 0 {
		return affected
	}
	isReleased := func(name string) bool { return slices.Contains(released, name) }
	for identity, csrs := range x.pending.entries {
		for _, csr := range selectNewestCSRs(csrs, limit) {
			if identity.Node != node && slices.ContainsFunc(csr.Names, isReleased) {
				affected = append(affected, csr)
			}
		}
	}
	return affected
}

// GetUsage implements quota.Cluster.
func (x *CSRs) GetUsage(csr *kube.CSR, window time.Duration) quota.Usage {
	identity := GetIdentity(csr)
	end := x.client.Now()
	x.mu.RLock()
	defer x.mu.RUnlock()
	approved := x.approved.entries[identity]
	if index, found := x.approved.findCSRIndex(identity, csr); found {
		approved = approved[:index]
		end = GetApprovalTime(csr)
	}
	start, _ := slices.BinarySearchFunc(approved, end.Add(-window), func(other *kube.CSR, t time.Time) int {
		return GetApprovalTime(other).Compare(t)
	})
	return quota.Usage{
		Kind: identity.Kind, SelfRequested: identity.SelfRequested, Approved: len(approved) - start,
		NewerForCertificate: len(x.pending.listCSRsAfter(identity, csr)),
		ForCertificate:      len(x.pending.entries[identity]),
		NewerFromRequester:  len(x.pendingByRequester.listCSRsAfter(csr.Spec.Username, csr)),
		FromRequester:       len(x.pendingByRequester.entries[csr.Spec.Username]),
	}
}

// Conflicts describes the other CSRs for the Identity of a bootstrap CSR.
type Conflicts struct {
	// Newer is the name of a newer CSR that was not denied, and OtherRequester that of a pending CSR from another user.
	Newer, OtherRequester string
	LastApproval          time.Time
}

// FindConflicts returns the Conflicts of csr. A CSR with the node's own credential conflicts only with a newer CSR that
// also has one.
func (x *CSRs) FindConflicts(csr *kube.CSR) (conflicts Conflicts) {
	identity := GetIdentity(csr)
	hasCredential := HasNodeCredential(csr)
	canSupersede := func(other *kube.CSR) bool {
		return other.UID != csr.UID && (!hasCredential || HasNodeCredential(other))
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, other := range slices.Backward(x.pending.listCSRsAfter(identity, csr)) {
		if canSupersede(other) {
			conflicts.Newer = other.TruncatedName()
			break
		}
	}
	for _, other := range x.approved.entries[identity] {
		// An approval changes the resourceVersion, which then cannot order equal creation times. A tie is a conflict.
		if conflicts.Newer == "" && canSupersede(other) && !other.CreationTimestamp.Before(&csr.CreationTimestamp) {
			conflicts.Newer = other.TruncatedName()
		}
		conflicts.LastApproval = GetApprovalTime(other).UTC()
	}
	for _, other := range x.pending.entries[identity] {
		if !hasCredential && other.Spec.Username != csr.Spec.Username {
			conflicts.OtherRequester = other.TruncatedName()
			break
		}
	}
	return conflicts
}

func selectNewestCSRs(csrs []*kube.CSR, limit int) []*kube.CSR { return csrs[max(0, len(csrs)-limit):] }
