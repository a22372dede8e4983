package block

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/sync/errgroup"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/tools/pager"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// Eviction lists what EvictNode changed.
type Eviction struct {
	DeniedCSRs  []string `json:"deniedCSRs"`
	NodeDeleted bool     `json:"nodeDeleted"`
	DeletedPods []string `json:"deletedPods"`
}

const maxConcurrentDeletes = 16

// EvictNode denies the pending CSRs of a blocked node, and deletes its Node and then its pods. The node can read its
// pods' Secrets for as long as the pods exist, so a failed step does not stop the later ones.
func (s Store) EvictNode(ctx context.Context, entry Entry) (*Eviction, error) {
	result := &Eviction{DeniedCSRs: []string{}, DeletedPods: []string{}}
	// A node can create any number of CSRs before it is blocked, so they must not delay the deletions.
	var denials errgroup.Group
	denials.Go(func() error { return s.denyCSRs(ctx, entry, result) })
	nodeErr := s.deleteNode(ctx, entry.Node, result)
	podsErr := s.deletePods(ctx, entry.Node, result)
	return result, errors.Join(denials.Wait(), nodeErr, podsErr)
}

func (s Store) denyCSRs(ctx context.Context, entry Entry, result *Eviction) error {
	var errs []error
	err := forEachCSR(ctx, s.Client, func(csr *certv1.CertificateSigningRequest) {
		if len(csr.Status.Conditions) > 0 || !isCSROfNode(csr, entry.Node) {
			return
		}
		name := events.TruncateName(csr.Name)
		if err := s.denyCSR(ctx, csr, entry); err == nil {
			result.DeniedCSRs = append(result.DeniedCSRs, name)
		} else if !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("deny CSR %q: %w", name, err))
		}
	})
	return errors.Join(append(errs, err)...)
}

func (s Store) denyCSR(ctx context.Context, csr *certv1.CertificateSigningRequest, entry Entry) error {
	if s.DryRun {
		return nil
	}
	csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{{
		Type: certv1.CertificateDenied, Status: corev1.ConditionTrue, Reason: string(policy.ReasonNodeBlocked),
		Message: "node " + entry.Node + " was blocked " + events.QuoteUnprintable(entry.Blocked.String()),
	}}
	return s.Client.UpdateApproval(ctx, csr)
}

func (s Store) deleteNode(ctx context.Context, name string, result *Eviction) error {
	node, err := s.Client.Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err == nil {
		err = forceDeleteObject(ctx, s.Client.Nodes().Client, node, s.getDryRunOption())
	}
	if err != nil {
		return fmt.Errorf("delete Node %q: %w", name, err)
	}
	result.NodeDeleted = true
	return nil
}

// deletePods lists and deletes the pods of node until none remains, because a controller may replace a pod before it
// sees the Node's deletion.
func (s Store) deletePods(ctx context.Context, node string, result *Eviction) error {
	return pollBackoff.Retry(ctx, func() error {
		pods, err := listPods(ctx, s.Client, node)
		if err != nil {
			return backoff.Permanent(err)
		}
		errs := make([]error, len(pods))
		var group errgroup.Group
		group.SetLimit(maxConcurrentDeletes)
		for i := range pods {
			group.Go(func() error {
				errs[i] = forceDeleteObject(ctx, s.Client.Pods(pods[i].Namespace).Client, &pods[i], s.getDryRunOption())
				return nil
			})
		}
		_ = group.Wait()
		for i, pod := range pods {
			name := pod.Namespace + "/" + pod.Name
			if errs[i] != nil {
				errs[i] = fmt.Errorf("delete pod %s: %w", name, errs[i])
			} else if !slices.Contains(result.DeletedPods, name) {
				result.DeletedPods = append(result.DeletedPods, name)
			}
		}
		if err := errors.Join(errs...); err != nil {
			return backoff.Permanent(err)
		}
		if len(pods) == 0 || s.DryRun {
			return nil
		}
		return fmt.Errorf("node %q still has %d pods: a controller may be recreating them", node, len(pods))
	})
}

// forceDeleteObject deletes object with no grace period, and then removes its finalizers, which a kubelet can set and
// which survive the deletion. No finalizer can be added after the deletion. An object that no longer exists, or that
// was replaced by one with the same name, is not an error.
func forceDeleteObject[T interface {
	runtime.Object
	metav1.Object
}](ctx context.Context, api *gentype.Client[T], object T, dryRun []string) error {
	err := api.Delete(ctx, object.GetName(), metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), DryRun: dryRun,
		Preconditions: metav1.NewUIDPreconditions(string(object.GetUID())),
	})
	if err == nil {
		// The UID is immutable, so the patch is invalid for a replacement.
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "finalizers": null}}`, object.GetUID())
		_, err = api.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun})
	}
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	if current, getErr := api.Get(ctx, object.GetName(), metav1.GetOptions{}); apierrors.IsNotFound(getErr) ||
		getErr == nil && current.GetUID() != object.GetUID() {
		return nil
	}
	return err
}

func listPods(ctx context.Context, client *kube.Client, node string) ([]corev1.Pod, error) {
	pods, err := client.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %q: %w", node, err)
	}
	return pods.Items, nil
}

// forEachCSR lists the CSRs in pages, and calls visit for each.
func forEachCSR(ctx context.Context, client *kube.Client, visit func(*certv1.CertificateSigningRequest)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.CSRs().List(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		visit(object.(*certv1.CertificateSigningRequest))
		return nil
	})
	if err != nil {
		return fmt.Errorf("list CSRs: %w", err)
	}
	return nil
}

// isCSROfNode reports whether csr requests the identity of node, or was created by node or one of its credentials.
func isCSROfNode(csr *certv1.CertificateSigningRequest, node string) bool {
	return slices.Contains([]string{
		kube.TrimCSR(csr.DeepCopy()).Holder.Node, events.ParseHolder(csr.Spec.Username).Node,
		policy.GetCredentialNode(csr.Spec.Username, csr.Spec.Groups),
	}, node)
}
