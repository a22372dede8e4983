package block

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// ErrUnavailable means that the cluster does not serve the ValidatingAdmissionPolicy API, or that the process has never
// had permission to watch the policy.
var ErrUnavailable = errors.New("node blocks are unavailable")

const (
	// discoveryInterval is how often a Source that is unavailable checks for the API and the permission.
	discoveryInterval = 30 * time.Second
	startTimeout      = 30 * time.Second
)

// storedPolicy is the admission policy as the informer caches it.
type storedPolicy struct {
	kube.Meta
	entries  Entries
	parseErr error
}

func trimPolicy(full *registrationv1.ValidatingAdmissionPolicy) *storedPolicy {
	stored := &storedPolicy{}
	stored.Name = full.Name
	stored.ResourceVersion = full.ResourceVersion
	stored.entries, stored.parseErr = ParseEntries(full)
	return stored
}

// policyListWatcher selects PolicyName in every call, because the roles grant access to only that name.
type policyListWatcher struct{ client *kube.Client }

func (w policyListWatcher) List(
	ctx context.Context, options metav1.ListOptions,
) (*registrationv1.ValidatingAdmissionPolicyList, error) {
	options.FieldSelector = "metadata.name=" + PolicyName
	return w.client.AdmissionPolicies().List(ctx, options)
}

func (w policyListWatcher) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.FieldSelector = "metadata.name=" + PolicyName
	return w.client.AdmissionPolicies().Watch(ctx, options)
}

// checkAccess makes both calls of an informer once.
func (w policyListWatcher) checkAccess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	list, err := w.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	watcher, err := w.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err == nil {
		watcher.Stop()
	}
	return err
}

// Source watches the blocks. It reports no block while it is unavailable, so that a cluster without the API or a role
// without the grant still works. Once the watch has started, every failure is an error, including Forbidden.
type Source struct {
	api      policyListWatcher
	tasks    *background.Group
	onChange func(node string)
	changed  chan struct{}

	informer       atomic.Pointer[kube.Informer[storedPolicy]]
	unavailableErr error // the cause at startup
}

// Watch starts the watch in tasks, and returns once it has synced or is found to be unavailable. onChange is called
// with each node that is blocked or unblocked.
func Watch(ctx context.Context, tasks *background.Group, client *kube.Client, onChange func(string)) (*Source, error) {
	s := &Source{api: policyListWatcher{client}, tasks: tasks, onChange: onChange, changed: make(chan struct{}, 1)}
	err := s.startInformer(ctx)
	if !errors.Is(err, ErrUnavailable) {
		return s, err
	}
	s.unavailableErr = err
	tasks.Go(func(ctx context.Context) {
		for s.informer.Load() == nil && wait.Sleep(ctx, discoveryInterval) {
			if err := s.startInformer(ctx); err != nil && !errors.Is(err, ErrUnavailable) && ctx.Err() == nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("failed to start watching node blocks")
			}
		}
	})
	return s, nil
}

func (s *Source) startInformer(ctx context.Context) error {
	if err := s.api.checkAccess(ctx); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: watch ValidatingAdmissionPolicy %s: %w", ErrUnavailable, PolicyName, err)
	} else if err != nil {
		return fmt.Errorf("watch ValidatingAdmissionPolicy %s: %w", PolicyName, err)
	}
	informer := kube.NewInformer("validatingadmissionpolicies", s.api, trimPolicy)
	s.informer.Store(informer)
	s.tasks.Go(informer.Run)
	return informer.Subscribe(ctx, s.handleChange)
}

func (s *Source) handleChange(change kube.Change[storedPolicy]) {
	before := cmp.Or(change.Old, &storedPolicy{}).entries.ListActiveBlocks()
	after := cmp.Or(change.New, &storedPolicy{}).entries.ListActiveBlocks()
	for _, entry := range slices.Concat(before, after) {
		if before.FindActiveBlock(entry.Node) == nil || after.FindActiveBlock(entry.Node) == nil {
			s.onChange(entry.Node)
		}
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Changed returns a channel that is ready if the entries may have changed since the last receive. It supports one
// receiver.
func (s *Source) Changed() <-chan struct{} { return s.changed }

// ListEntries returns the cached entries, which the caller must not modify. It fails if they may be stale, or with
// ErrUnavailable.
func (s *Source) ListEntries() (Entries, error) {
	informer := s.informer.Load()
	if informer == nil {
		return nil, s.unavailableErr
	}
	if err := informer.Err(); err != nil {
		return nil, err
	}
	if stored := informer.Get(PolicyName); stored != nil {
		return stored.entries, stored.parseErr
	}
	return nil, nil
}

// Err returns the reason why Gather fails, or nil.
func (s *Source) Err() error {
	if _, err := s.ListEntries(); !errors.Is(err, ErrUnavailable) {
		return err
	}
	return nil
}

// Gather implements evidence.Source. It sets q.Facts.Block.
func (s *Source) Gather(_ context.Context, q *evidence.Query) error {
	if q.NodeName() == "" || !q.HasRule(policy.ReasonNodeBlocked) {
		return nil
	}
	entries, err := s.ListEntries()
	if errors.Is(err, ErrUnavailable) {
		return nil
	}
	if entry := entries.FindActiveBlock(q.NodeName()); entry != nil {
		q.Facts.Block = &entry.Blocked
	}
	return err
}
