// Package ocm reads and watches the ManagedClusters of an Open Cluster Management hub.
package ocm

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence"
)

// LeaseName is the name of the Lease that an agent renews, in the hub namespace that is named after its cluster.
const LeaseName = "managed-cluster-lease"

var resource = schema.GroupVersionResource{
	Group: "cluster.open-cluster-management.io", Version: "v1", Resource: "managedclusters",
}

// GetResource returns the API resource of ManagedClusters.
func GetResource() schema.GroupVersionResource { return resource }

// ManagedCluster has the fields of a ManagedCluster object that Countersign reads.
type ManagedCluster struct {
	Spec struct {
		HubAcceptsClient bool `json:"hubAcceptsClient"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// GetManagedCluster reads a ManagedCluster from the API server. It returns nil if there is none.
func GetManagedCluster(ctx context.Context, client *kube.Client, name string) (*ManagedCluster, error) {
	cluster, err := kube.GetJSON[ManagedCluster](ctx, client, "/apis", resource.Group, resource.Version,
		resource.Resource, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("get ManagedCluster %q: %w", name, err)
	}
	return &cluster, nil
}

// Availability returns the Available condition, or nil if neither the agent nor the hub has set it.
func (c *ManagedCluster) Availability() *metav1.Condition {
	return meta.FindStatusCondition(c.Status.Conditions, "ManagedClusterConditionAvailable")
}

// IsAvailable reports whether the Available condition is True.
func (c *ManagedCluster) IsAvailable() bool {
	return c.Availability() != nil && c.Availability().Status == metav1.ConditionTrue
}

// toFacts returns the facts of c. A nil c represents a cluster that does not exist.
func (c *ManagedCluster) toFacts() events.ManagedCluster {
	if c == nil {
		return events.ManagedCluster{}
	}
	return events.ManagedCluster{
		Exists: true, Accepted: c.Spec.HubAcceptsClient,
		Joined:      meta.IsStatusConditionTrue(c.Status.Conditions, "ManagedClusterJoined"),
		Unavailable: c.Availability() != nil && !c.IsAvailable(),
	}
}

// Source is the source of the ManagedCluster for a cluster's first CSR. It always reads from the API server: first CSRs
// are rare, and a stale "not joined" would issue a joined cluster's identity.
type Source struct{ Client *kube.Client }

// Gather implements evidence.Source.
func (s Source) Gather(ctx context.Context, q *evidence.Query) error {
	name := q.CSR.Holder.Cluster
	isRenewal := q.CSR.Spec.Username == q.CSR.CommonName
	if !q.HasRule("ClusterAlreadyJoined") || name == "" || isRenewal || len(q.Policy.Clusters) == 0 {
		return nil
	}
	cluster, err := GetManagedCluster(ctx, s.Client, name)
	q.Facts.ManagedCluster = new(cluster.toFacts())
	return err
}
