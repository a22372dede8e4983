package evaluate

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
)

const (
	// maxAffectedPerKind is how many of a node's newest pending CSRs a change enqueues. A kubelet waits for only one.
	maxAffectedPerKind = 20
	// probeRepeatWindow is the CSR age up to which its addresses are probed continuously. After that they are probed
	// once per evaluation.
	probeRepeatWindow = 5 * time.Minute
)

// changeTracker queues the pending CSRs whose evidence has changed.
type changeTracker struct {
	client  *kube.Client
	csrs    *cache.CSRs
	enabled bool
	queue   workqueue.TypedInterface[types.UID]
}

func newChangeTracker(client *kube.Client, csrs *cache.CSRs, enabled bool) *changeTracker {
	return &changeTracker{client: client, csrs: csrs, enabled: enabled, queue: workqueue.NewTyped[types.UID]()}
}

func (t *changeTracker) enqueueCSRs(csrs []*kube.CSR) {
	if !t.enabled {
		return
	}
	for _, csr := range csrs {
		t.queue.Add(csr.UID)
	}
}

func (t *changeTracker) enqueueNode(node string) {
	t.enqueueCSRs(t.csrs.ListAffectedCSRs(node, nil, maxAffectedPerKind))
}

// enqueueCluster enqueues the newest pending first CSRs of a managed cluster.
func (t *changeTracker) enqueueCluster(name string) {
	csrs := t.csrs.ListByIdentity(cache.Identity{Holder: events.Holder{Cluster: name}, Kind: events.Cluster})
	csrs = slices.DeleteFunc(csrs, func(csr *kube.CSR) bool { return !csr.IsPending() })
	slices.SortFunc(csrs, kube.CompareAge)
	t.enqueueCSRs(csrs[max(0, len(csrs)-maxAffectedPerKind):])
}

// isAwaitingProbe reports whether node has a pending CSR for address that is within probeRepeatWindow.
func (t *changeTracker) isAwaitingProbe(node, address string) bool {
	now := t.client.Now()
	return t.enabled &&
		slices.ContainsFunc(t.csrs.ListAffectedCSRs(node, nil, maxAffectedPerKind), func(c *kube.CSR) bool {
			return now.Sub(c.CreationTimestamp.Time) < probeRepeatWindow && slices.Contains(c.Names, address)
		})
}
