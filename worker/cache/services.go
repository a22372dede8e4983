package cache

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/background"
)

// serviceRanges watches the ServiceCIDRs once the cluster serves that API.
type serviceRanges struct {
	informer atomic.Pointer[kube.Informer[networkingv1.ServiceCIDR]]
	// kubernetesIP is the cluster IP of Service default/kubernetes. It is set only if there is no ServiceCIDR API.
	kubernetesIP netip.Addr
}

func watchServiceRanges(ctx context.Context, client *kube.Client, tasks *background.Group) (*serviceRanges, error) {
	r := &serviceRanges{}
	api := client.ServiceCIDRs()
	startInformer := func(ctx context.Context) error {
		if _, err := api.List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
			return nil
		} else if err != nil {
			return fmt.Errorf("list ServiceCIDRs: %w", err)
		}
		informer := kube.NewInformer("servicecidrs", api,
			func(cidr *networkingv1.ServiceCIDR) *networkingv1.ServiceCIDR { return cidr })
		r.informer.Store(informer)
		tasks.Go(informer.Run)
		return informer.WaitForSync(ctx)
	}
	if err := startInformer(ctx); err != nil || r.informer.Load() != nil {
		return r, err
	}
	var err error
	if r.kubernetesIP, err = getKubernetesServiceIP(ctx, client); err != nil {
		return nil, err
	}
	tasks.Go(func(ctx context.Context) {
		// A cluster upgrade adds the API. Until it can be listed, the inferred range stays in use.
		wait.RunPeriodically(ctx, time.Minute, func() {
			if r.informer.Load() != nil {
				return
			}
			if err := startInformer(ctx); err != nil && ctx.Err() == nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("ServiceCIDR discovery failed; retrying")
			}
		})
	})
	return r, nil
}

func getKubernetesServiceIP(ctx context.Context, client *kube.Client) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return wait.Backoff{Initial: 100 * time.Millisecond, Max: time.Second}.RetryWithResult(ctx,
		func() (netip.Addr, error) {
			service, err := kube.GetJSON[corev1.Service](ctx, client, "/api/v1/namespaces/default/services/kubernetes")
			if err == nil {
				return netip.ParseAddr(service.Spec.ClusterIP)
			}
			isNotFound := apierrors.IsNotFound(err) // a new API server creates it just after becoming ready
			err = fmt.Errorf("get Service default/kubernetes to infer the service CIDR: %w", err)
			if !isNotFound {
				err = backoff.Permanent(err)
			}
			return netip.Addr{}, err
		})
}

// maxServiceBits is the maximum number of host bits in the service range of an API server without ServiceCIDRs.
const maxServiceBits = 20

// inferCIDRs returns the widest possible service range for a cluster without ServiceCIDRs. The range starts one address
// before kubernetesIP, and contains no other address in serverNames.
func (r *serviceRanges) inferCIDRs(serverNames []string) []string {
	if !r.kubernetesIP.IsValid() || r.informer.Load() != nil {
		return nil
	}
	widest := netip.PrefixFrom(r.kubernetesIP, r.kubernetesIP.BitLen())
	for bits := r.kubernetesIP.BitLen() - 1; bits >= r.kubernetesIP.BitLen()-maxServiceBits; bits-- {
		wider := netip.PrefixFrom(r.kubernetesIP.Prev(), bits)
		if wider != wider.Masked() || slices.ContainsFunc(serverNames, func(name string) bool {
			address, _ := netip.ParseAddr(name)
			return address != r.kubernetesIP && wider.Contains(address)
		}) {
			break
		}
		widest = wider
	}
	return []string{widest.String()}
}

func (r *serviceRanges) Err() error {
	if informer := r.informer.Load(); informer != nil {
		return informer.Err()
	}
	return nil
}

func (r *serviceRanges) listCIDRs() []string {
	var cidrs []string
	if informer := r.informer.Load(); informer != nil {
		for _, cidr := range informer.List() {
			cidrs = append(cidrs, cidr.Spec.CIDRs...)
		}
	}
	slices.Sort(cidrs)
	return cidrs
}
