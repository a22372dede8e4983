package cache

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// ControlPlaneLabel marks a control-plane Node on OKD, where a kubelet can set the standard role label itself.
const ControlPlaneLabel = "node-restriction.kubernetes.io/control-plane"

// okdRoles are the role labels that OKD lets a kubelet set when it registers its Node.
var okdRoles = []string{"control-plane", "master", "etcd", "worker"}

// Platform returns the detected Kubernetes distribution.
func (x *Nodes) Platform() events.Platform {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.platform
}

func (x *Nodes) detectPlatform(ctx context.Context) error {
	platform, err := x.client.DetectPlatform(ctx)
	if err != nil {
		return err
	}
	x.mu.Lock()
	x.platform = platform
	x.mu.Unlock()
	return x.refreshAPIServers(ctx)
}

// ListTrustedLabels returns the labels of node that its kubelet cannot have set.
func (x *Nodes) ListTrustedLabels(node *kube.Node) []string {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.filterTrustedLabels(node)
}

func (x *Nodes) filterTrustedLabels(node *kube.Node) []string {
	if x.platform != events.OKD {
		return node.TrustedLabels
	}
	isControlPlane := x.runsAPIServer(node)
	return slices.DeleteFunc(slices.Clone(node.TrustedLabels), func(label string) bool {
		key, _, _ := strings.Cut(label, "=")
		role, _ := strings.CutPrefix(key, "node-role.kubernetes.io/")
		return slices.Contains(okdRoles, role) && (!isControlPlane || role == "worker")
	})
}

// runsAPIServer reports whether node has ControlPlaneLabel, or is the only control-plane Node that lists an API
// server's address. The chart selects its nodes by the same rule.
func (x *Nodes) runsAPIServer(node *kube.Node) bool {
	isControlPlaneLabel := func(label string) bool { return strings.HasPrefix(label, ControlPlaneLabel+"=") }
	if slices.ContainsFunc(node.TrustedLabels, isControlPlaneLabel) {
		return true
	}
	isOtherControlPlane := func(name string) bool {
		return name != node.Name && policy.IsControlPlane(x.byName[name].TrustedLabels)
	}
	return slices.ContainsFunc(x.apiServers, func(address string) bool {
		return slices.Contains(x.byAddress[address], node.Name) &&
			!slices.ContainsFunc(x.byAddress[address], isOtherControlPlane)
	})
}

// refreshAPIServers reads the API servers' advertised addresses on OKD. Without the permission, the list is empty.
func (x *Nodes) refreshAPIServers(ctx context.Context) error {
	if x.Platform() != events.OKD {
		return nil
	}
	slice, err := kube.GetJSON[struct {
		Endpoints []struct{ Addresses []string }
	}](ctx, x.client, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return fmt.Errorf("get EndpointSlice default/kubernetes: %w", err)
	}
	var addresses []string
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.apiServers = events.CanonicalizeNames(addresses, nil)
	return nil
}
