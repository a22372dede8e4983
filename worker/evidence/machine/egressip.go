package machine

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence"
)

// EgressIPs counts each address that OVN-Kubernetes has assigned to a node as an address of its Machine. A kubelet
// requests those addresses, but they accept no inbound traffic and so cannot be proven.
type EgressIPs struct{ Client *kube.Client }

// Gather implements evidence.Source. It amends the facts that Source has set, and calls the API server only for a CSR
// with a claim or with an IP address that its Machine does not list.
func (s EgressIPs) Gather(ctx context.Context, q *evidence.Query) error {
	if !q.HasRule("NameNotOnMachine") || q.Facts.Machines == nil || len(q.Facts.Machines.Found) == 0 {
		return nil
	}
	machine := &q.Facts.Machines.Found[0]
	isUnlisted := func(name string) bool {
		_, err := netip.ParseAddr(name)
		return err == nil && !slices.Contains(machine.Addresses, name)
	}
	if len(q.Facts.Claims) == 0 && !slices.ContainsFunc(q.CSR.Names, isUnlisted) {
		return nil
	}
	assigned, err := s.listAssignedAddresses(ctx)
	if err != nil {
		return err
	}
	machine.Addresses = events.CanonicalizeNames(slices.Concat(machine.Addresses, assigned[q.NodeName()]), nil)
	for i := range q.Facts.Claims {
		if claim := &q.Facts.Claims[i]; slices.Contains(assigned[claim.Node], claim.Name) {
			claim.OnMachine = new(true)
		}
	}
	return nil
}

// listAssignedAddresses returns canonical addresses by node name. There are none if the cluster uses another network
// plugin, or if the optional permission is not granted.
func (s EgressIPs) listAssignedAddresses(ctx context.Context) (map[string][]string, error) {
	list, err := kube.GetJSON[struct {
		Items []struct {
			Status struct {
				Items []struct{ Node, EgressIP string }
			}
		}
	}](ctx, s.Client, "/apis/k8s.ovn.org/v1/egressips")
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("list EgressIPs: %w", err)
	}
	assigned := map[string][]string{}
	for _, egressIP := range list.Items {
		for _, item := range egressIP.Status.Items {
			if _, err := netip.ParseAddr(item.EgressIP); err == nil {
				assigned[item.Node] = append(assigned[item.Node], events.CanonicalizeName(item.EgressIP))
			}
		}
	}
	return assigned, nil
}
