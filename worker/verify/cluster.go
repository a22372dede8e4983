package verify

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence/lease"
	"github.com/countersign/countersign/worker/evidence/ocm"
)

// probeCluster passes if the managed cluster became Available, or its agent renewed its Lease, after issuance.
func (c *Checker) probeCluster(ctx context.Context, csr *kube.CSR, result *Result) error {
	name := csr.Holder.Cluster
	cluster, err := ocm.GetManagedCluster(ctx, c.Client, name)
	if err != nil {
		return err
	} else if cluster == nil {
		result.Failure = fmt.Errorf("no ManagedCluster %q exists", name)
		return nil
	}
	result.Ready = cluster.IsAvailable()
	if result.Ready && !cluster.Availability().LastTransitionTime.Time.Before(csr.IssuedAt) {
		return nil
	}
	object, err := c.Client.Leases(name).Get(ctx, ocm.LeaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		result.Failure = fmt.Errorf("the agent has no Lease %s/%s", name, ocm.LeaseName)
		return nil
	} else if err != nil {
		return fmt.Errorf("get Lease %s/%s: %w", name, ocm.LeaseName, err)
	}
	// The hub creates the Lease, so only a later write is the agent's.
	renewedAt := lease.ParseHeartbeat(object).ServerTime
	if !renewedAt.After(csr.IssuedAt) || !renewedAt.After(object.CreationTimestamp.Time) {
		result.Failure = fmt.Errorf("the agent has not renewed Lease %s/%s since issuance at %s", name, ocm.LeaseName,
			csr.IssuedAt.UTC().Format(time.RFC3339))
	}
	return nil
}
