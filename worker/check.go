package worker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/quota"
	"github.com/countersign/countersign/worker/verify"
)

// debounceDelay is how long a kubelet must stay in a failure state before it is recorded. A kubelet passes through
// several such states when it joins or restarts.
const debounceDelay = 15 * time.Second

// checkHandler handles the check queue: Nodes that are due for a TLS handshake.
type checkHandler struct {
	client       *kube.Client
	cache        *cache.Cache
	queue        *queue.Queue
	writer       *recordWriter
	checker      *verify.Checker
	inventory    *inventoryReader
	issuers      *issuerDescriber
	changeQuota  *quota.Hourly
	addressQuota *quota.Addresses
	// unreachableSince has, by node name, the start of this worker's consecutive connection failures.
	unreachableSince quota.Expiring[string, time.Time]
	// failingSince has the time at which this worker first observed a failure state while handling a message.
	failingSince quota.Expiring[debounceKey, time.Time]
}

// debounceKey identifies a message across redeliveries, until a check or a verification of its node is recorded.
type debounceKey struct {
	node                        string
	publishedNano, recordedNano int64
}

func newCheckHandler(config *Config, shared *components, inventory *inventoryReader) *checkHandler {
	return &checkHandler{
		client: config.Client, cache: config.Evaluator.Cache, queue: config.Queue, writer: shared.writer,
		checker: shared.checker, inventory: inventory, issuers: shared.issuers,
		changeQuota: quota.NewCertificateChangeQuota(), addressQuota: quota.NewAddresses(),
		unreachableSince: quota.NewExpiring[string, time.Time](),
		failingSince:     quota.NewExpiring[debounceKey, time.Time](),
	}
}

// Handle implements queue.Handler. It probes the kubelet, and records any change in what it serves.
func (h *checkHandler) Handle(ctx context.Context, d *queue.Delivery) (queue.Result, error) {
	node := h.cache.Nodes.Get(d.Node.Name)
	if node == nil {
		return queue.Result{}, nil
	}
	served, err := h.probeKubelet(ctx, node)
	if err != nil {
		return queue.Result{}, err
	}
	check := &events.KubeletCheck{Time: time.Now().UTC(), Node: node.Name, Served: served}
	inventory := h.inventory.current.Load()
	change, recordedAt := inventory.CompareCheck(check)
	if change != certificates.NoChange {
		if err := h.inventory.syncNode(ctx, node.Name); err != nil {
			return queue.Result{}, err
		}
		inventory = h.inventory.current.Load()
		change, recordedAt = inventory.CompareCheck(check)
	}
	if change == certificates.NewCertificate && h.cache.CSRs.WasRecentlyIssued(node.Name, served.Serial) {
		return queue.Result{RequeueAfter: debounceDelay}, nil // verifyHandler is about to record it
	}
	if h.isUnreachableOnlyLocally(check, recordedAt) && change == certificates.NewState {
		return queue.Result{}, nil
	}
	inventory.AddCheck(check)
	h.queue.PublishKubeletCheck(check)
	if change == certificates.NoChange {
		return queue.Result{}, nil
	}
	if change == certificates.NewState && !served.IsClusterSigned() {
		if remaining := h.getRemainingDebounce(d, recordedAt); remaining > 0 {
			return queue.Result{RequeueAfter: remaining}, nil
		}
	}
	return queue.Result{}, h.recordObservedCertificate(ctx, node, check, change, recordedAt)
}

// getRemainingDebounce returns the remainder of debounceDelay, measured from the first failure that this worker
// observed for d after recordedAt. Neither the delivery count nor the message's age gives that time, because a message
// can be delayed or redelivered without a probe.
func (h *checkHandler) getRemainingDebounce(d *queue.Delivery, recordedAt time.Time) time.Duration {
	key := debounceKey{d.Node.Name, d.Published.UnixNano(), recordedAt.UnixNano()}
	since, found := h.failingSince.Get(key)
	if !found {
		since = time.Now()
		h.failingSince.Set(key, since, time.Hour)
	}
	return debounceDelay - time.Since(since)
}

// probeKubelet applies the address quota, so that a kubelet cannot scan a network by changing its addresses or port.
func (h *checkHandler) probeKubelet(ctx context.Context, node *kube.Node) (events.Served, error) {
	if !h.addressQuota.TakeQuota(node.Name, fmt.Sprint(verify.ListDialHosts(node), node.Port)) {
		return events.Served{
			State: events.ServesUnreachable, Probe: events.ProbeTLS,
			Error: fmt.Sprintf("not probed: the Node's addresses changed more than %d times in one hour",
				quota.AddressesPerHour),
		}, nil
	}
	return h.checker.InspectKubeletDirectly(ctx, node)
}

// isUnreachableOnlyLocally reports whether another worker recorded a handshake after this worker's connections started
// to fail. Without this check, the two workers would alternately record their results.
func (h *checkHandler) isUnreachableOnlyLocally(check *events.KubeletCheck, recordedAt time.Time) bool {
	if check.Served.State != events.ServesUnreachable {
		h.unreachableSince.Set(check.Node, time.Time{}, 0)
		return false
	}
	since, _ := h.unreachableSince.Get(check.Node)
	since = cmp.Or(since, check.Time)
	h.unreachableSince.Set(check.Node, since, 24*time.Hour)
	return recordedAt.After(since)
}

func (h *checkHandler) recordObservedCertificate(
	ctx context.Context, node *kube.Node, check *events.KubeletCheck, change certificates.Change, recordedAt time.Time,
) error {
	data := events.Data{Node: node.Name, NodeUID: string(node.UID), Kind: events.Serving, Served: &check.Served}
	if check.Served.IsClusterSigned() {
		data.Serial = check.Served.Serial
		h.issuers.setIssuer(ctx, &data, check.Served.SignedBy)
		data.Uninitialized = node.Uninitialized
	}
	id := events.NewKubeletChain(node.Name)
	if change == certificates.NewCertificate {
		id = events.NewCertificateChain(node.Name)
	}
	outcome := events.New(events.Observed, data)
	return h.writer.openChain(id).appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		if head.DeduplicationKey() == outcome.DeduplicationKey() && !head.Time.Before(recordedAt) ||
			!h.changeQuota.Allow(id.ID) {
			return nil, nil
		}
		return &outcome, nil
	})
}
