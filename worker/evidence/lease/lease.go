// Package lease determines from Node conditions and kubelet Leases whether a Node is live.
package lease

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
)

const (
	// firstLeaseTimeout is how long a new Node is live without a Lease. A kubelet creates one after about 10 s.
	firstLeaseTimeout    = time.Minute
	defaultLeaseDuration = 40 * time.Second
	// StartupGrace is twice the interval at which a kubelet retries its Lease renewal.
	StartupGrace = 15 * time.Second
)

// Heartbeat is the last renewal of a kubelet's Lease.
type Heartbeat struct {
	ServerTime  time.Time // by the API server's clock, truncated to seconds; zero if there is no Lease
	KubeletTime time.Time // by the kubelet's clock
	Duration    time.Duration
}

// GetHeartbeat reads the Lease of node. Leases are not watched, because 5,000 nodes renew 500 per second.
func GetHeartbeat(ctx context.Context, client *kube.Client, node string) (Heartbeat, error) {
	object, err := client.NodeLeases().Get(ctx, node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Heartbeat{}, nil
	} else if err != nil {
		return Heartbeat{}, fmt.Errorf("get Lease of Node %q: %w", node, err)
	}
	return ParseHeartbeat(object), nil
}

// ParseHeartbeat returns the last renewal of object.
func ParseHeartbeat(object *coordinationv1.Lease) Heartbeat {
	heartbeat := Heartbeat{Duration: defaultLeaseDuration}
	if seconds := object.Spec.LeaseDurationSeconds; seconds != nil {
		heartbeat.Duration = time.Duration(*seconds) * time.Second
	}
	// spec.renewTime uses the kubelet's clock. The API server timestamps each write in managedFields.
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Time.After(heartbeat.ServerTime) {
			heartbeat.ServerTime = entry.Time.Time
		}
	}
	if object.Spec.RenewTime != nil {
		heartbeat.KubeletTime = object.Spec.RenewTime.Time
	}
	heartbeat.ServerTime = cmp.Or(heartbeat.ServerTime, heartbeat.KubeletTime)
	heartbeat.KubeletTime = cmp.Or(heartbeat.KubeletTime, heartbeat.ServerTime)
	return heartbeat
}

// Source is the source of Node liveness.
type Source struct {
	client   *kube.Client
	nodes    *cache.Nodes
	graceEnd time.Time
}

// NewSource returns a Source that treats every Node as live until startupGrace has elapsed.
func NewSource(client *kube.Client, nodes *cache.Nodes, startupGrace time.Duration) *Source {
	return &Source{client: client, nodes: nodes, graceEnd: time.Now().Add(startupGrace)}
}

// Gather implements evidence.Source. It sets the liveness of q.Facts.Node for a bootstrap CSR, and the downtime of each
// Node in q.Facts.Claims.
func (s *Source) Gather(ctx context.Context, q *evidence.Query) (err error) {
	requester := s.nodes.Get(q.NodeName())
	if q.HasRule("NodeIsLive") && q.Facts.Node != nil {
		if requester == nil {
			return cache.ErrStale // the Node was deleted during this evaluation
		}
		downtime, err := s.getDowntime(ctx, requester)
		if err != nil {
			return err
		}
		q.Facts.Node.Live = downtime <= 0
		if q.Facts.Node.Live && !requester.IsReady() {
			q.LimitRetryAfter(time.Second - downtime)
		}
	}
	downByNode := map[string]*events.Down{}
	for i := range q.Facts.Claims {
		claim := &q.Facts.Claims[i]
		if claim.IsName || q.Policy.AllowsSharing(q.NodeName(), claim.Name, nil) {
			continue
		}
		if downByNode[claim.Node] == nil && len(downByNode) < cache.MaxClaims {
			claimant := s.nodes.Get(claim.Node)
			if downByNode[claim.Node], err = s.describeDowntime(ctx, q, claimant, requester); err != nil {
				return err
			}
		}
		claim.Down = downByNode[claim.Node]
	}
	return nil
}

// describeDowntime describes claimant, and lowers q.RetryAfter to the time at which it could become down. Either Node
// is nil if it was just deleted.
func (s *Source) describeDowntime(
	ctx context.Context, q *evidence.Query, claimant, requester *kube.Node,
) (*events.Down, error) {
	if claimant == nil || requester == nil {
		return &events.Down{}, nil
	}
	downtime, err := s.getDowntime(ctx, claimant)
	if !claimant.IsReady() && downtime < time.Second {
		q.LimitRetryAfter(time.Second - downtime)
	}
	isOlder := claimant.CreationTimestamp.Before(&requester.CreationTimestamp)
	return &events.Down{Seconds: int64(max(downtime, 0).Seconds()), Older: isOlder}, err
}

// IsLive reports whether node is Ready, has an unexpired Lease, or is too new to have a Lease.
func (s *Source) IsLive(ctx context.Context, node *kube.Node) (bool, error) {
	downtime, err := s.getDowntime(ctx, node)
	return downtime <= 0, err
}

// getDowntime returns the time since node stopped being live. For a live Node it returns the negative time until
// liveness could expire, or zero if the Node is Ready.
func (s *Source) getDowntime(ctx context.Context, node *kube.Node) (time.Duration, error) {
	if node.IsReady() {
		return 0, nil
	}
	heartbeat, err := GetHeartbeat(ctx, s.client, node.Name)
	// The kubelet's clock may be wrong, as may the Lease duration before Kubernetes 1.34. They shorten liveness only
	// once the node controller has also set Ready to Unknown.
	expiry := heartbeat.ServerTime.Add(max(heartbeat.Duration, defaultLeaseDuration) + time.Second)
	if node.Ready == corev1.ConditionUnknown {
		renewed := slices.MinFunc([]time.Time{heartbeat.ServerTime, heartbeat.KubeletTime}, time.Time.Compare)
		expiry = renewed.Add(heartbeat.Duration + time.Second)
	}
	// A Lease older than the Node belongs to a previous Node with that name.
	if heartbeat.ServerTime.Before(node.CreationTimestamp.Time) {
		expiry = node.CreationTimestamp.Add(firstLeaseTimeout)
	}
	// Kubelets cannot renew during an API server outage, and this process may reconnect or restart before they do.
	if grace := max(defaultLeaseDuration-s.client.AvailableFor(), time.Until(s.graceEnd)); grace > 0 {
		return min(-grace, s.client.Now().Sub(expiry)), err
	}
	return s.client.Now().Sub(expiry), err
}
