package diagnose

import (
	"cmp"
	"context"
	"slices"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence/ocm"
)

// ClusterReport is the status of one managed cluster.
type ClusterReport struct {
	Cluster string `json:"cluster"`
	Step    Step   `json:"step"`
	Detail  string `json:"detail"`
	// Request is the name of the cluster's newest CSR, if it has one.
	Request string `json:"request,omitempty"`
}

// DiagnoseCluster reports why the newest CSR of the named managed cluster has no certificate, or else whether the
// cluster is available.
func (d *Diagnoser) DiagnoseCluster(ctx context.Context, name string) (ClusterReport, error) {
	cluster, err := ocm.GetManagedCluster(ctx, d.Client, name)
	if err != nil {
		return ClusterReport{}, err
	}
	first := cache.Identity{Holder: events.Holder{Cluster: name}, Kind: events.Cluster}
	renewal := first
	renewal.SelfRequested = true
	status, err := d.getNewestCSRStatus(ctx,
		slices.Concat(d.Cache.CSRs.ListByIdentity(first), d.Cache.CSRs.ListByIdentity(renewal)))
	r := ClusterReport{Cluster: name, Step: status.Step, Detail: status.Detail, Request: status.Request}
	switch {
	case status.Step != "" && status.Step != NotAnswering:
	case cluster == nil:
		r.Step = cmp.Or(r.Step, NoClientRequest)
		r.Detail = "ManagedCluster not found"
	case cluster.IsAvailable():
		r.Step = Working
		r.Detail = "the ManagedCluster is Available"
	default:
		r.Step = cmp.Or(r.Step, NoClientRequest)
		r.Detail = "the ManagedCluster is not Available; check the registration agent's log"
	}
	return r, err
}
