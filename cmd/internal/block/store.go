package block

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/evidence/block"
)

// Entry is one block of one node.
type Entry = block.Entry

// ErrUnsupported means that the cluster does not serve the ValidatingAdmissionPolicy API.
var ErrUnsupported = errors.New(
	"blocking a node requires the ValidatingAdmissionPolicy API of Kubernetes 1.30 or later")

// ErrNotEnforced means that the policy or its binding was modified or deleted.
var ErrNotEnforced = errors.New("node blocks may not be enforced")

// Store reads and writes the blocks in the API server.
type Store struct {
	Client *kube.Client
	// DryRun makes the API server validate each write without persisting it.
	DryRun bool
}

var conflictBackoff = wait.Backoff{Initial: 20 * time.Millisecond, Max: time.Second}

// retryConflicts calls write until it does not conflict with a concurrent write.
func retryConflicts(ctx context.Context, write func() error) error {
	return conflictBackoff.Retry(ctx, func() error {
		err := write()
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return backoff.Permanent(err)
		}
		return err
	})
}

func (s Store) getDryRunOption() []string {
	if s.DryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// getPolicy returns the stored policy, or a new one without a resourceVersion if none exists.
func (s Store) getPolicy(ctx context.Context) (*registrationv1.ValidatingAdmissionPolicy, block.Entries, error) {
	list, err := s.Client.AdmissionPolicies().List(ctx,
		metav1.ListOptions{FieldSelector: "metadata.name=" + block.PolicyName})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil, ErrUnsupported
	case err != nil:
		return nil, nil, fmt.Errorf("read ValidatingAdmissionPolicy %s: %w", block.PolicyName, s.Client.WrapError(err))
	case len(list.Items) == 0:
		return &registrationv1.ValidatingAdmissionPolicy{Name: block.PolicyName}, nil, nil
	}
	entries, err := block.ParseEntries(&list.Items[0])
	return &list.Items[0], entries, err
}

func (s Store) savePolicy(
	ctx context.Context, object *registrationv1.ValidatingAdmissionPolicy, entries block.Entries,
) error {
	err := writeEntries(object, entries)
	if err == nil && object.ResourceVersion == "" {
		_, err = s.Client.AdmissionPolicies().Create(ctx, object, metav1.CreateOptions{DryRun: s.getDryRunOption()})
	} else if err == nil {
		_, err = s.Client.AdmissionPolicies().Update(ctx, object, metav1.UpdateOptions{DryRun: s.getDryRunOption()})
	}
	if err != nil {
		return fmt.Errorf("write ValidatingAdmissionPolicy %s: %w", block.PolicyName, err)
	}
	return nil
}

func (s Store) saveBinding(ctx context.Context) error {
	api := s.Client.AdmissionPolicyBindings()
	binding, err := api.Get(ctx, block.PolicyName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		binding = &registrationv1.ValidatingAdmissionPolicyBinding{Name: block.PolicyName, Spec: buildBindingSpec()}
		_, err = api.Create(ctx, binding, metav1.CreateOptions{DryRun: s.getDryRunOption()})
	} else if err == nil {
		binding.Spec = buildBindingSpec()
		_, err = api.Update(ctx, binding, metav1.UpdateOptions{DryRun: s.getDryRunOption()})
	}
	if err != nil {
		return fmt.Errorf("write ValidatingAdmissionPolicyBinding %s: %w", block.PolicyName, err)
	}
	return nil
}

// AddBlock blocks node, and returns its entry. If node is already blocked, it retains that entry and created is false.
// In both cases it repairs the policy's spec and its binding.
func (s Store) AddBlock(ctx context.Context, node string, action events.BlockAction) (_ Entry, created bool, _ error) {
	if !events.IsValidNodeName(node) {
		return Entry{}, false, fmt.Errorf("invalid node name %q", events.TruncateName(node))
	}
	added := Entry{ID: strings.ToLower(rand.Text()[:16]), Node: node, Blocked: action}
	var current Entry
	err := retryConflicts(ctx, func() error {
		object, entries, err := s.getPolicy(ctx)
		if err != nil {
			return err
		}
		if entries.FindActiveBlock(node) == nil {
			entries = append(entries, added)
		}
		current = *entries.FindActiveBlock(node)
		// The binding is written first, so that a block is never listed without being enforced.
		if err := s.saveBinding(ctx); err != nil {
			return err
		}
		return s.savePolicy(ctx, object, entries)
	})
	return current, current.ID == added.ID, err
}

// RemoveBlock unblocks node, and returns its entry, or nil if node is not blocked.
func (s Store) RemoveBlock(ctx context.Context, node string, action events.BlockAction) (removed *Entry, _ error) {
	err := retryConflicts(ctx, func() error {
		object, entries, err := s.getPolicy(ctx)
		if removed = entries.FindActiveBlock(node); removed == nil {
			return err
		}
		removed.Unblocked = &action
		return s.savePolicy(ctx, object, entries)
	})
	return removed, err
}

// ListBlocks returns the active blocks, oldest first.
func (s Store) ListBlocks(ctx context.Context) ([]Entry, error) {
	_, entries, err := s.getPolicy(ctx)
	return entries.ListActiveBlocks(), err
}

// CheckSpecs returns ErrNotEnforced if there is an active block, and the policy's spec or its binding is not as
// AddBlock writes it.
func (s Store) CheckSpecs(ctx context.Context) error {
	object, entries, err := s.getPolicy(ctx)
	if len(entries.ListActiveBlocks()) == 0 {
		return err
	}
	if !equality.Semantic.DeepEqual(object.Spec, buildPolicySpec(entries)) {
		return fmt.Errorf("%w: the spec of ValidatingAdmissionPolicy %s was modified", ErrNotEnforced, block.PolicyName)
	}
	binding, err := s.Client.AdmissionPolicyBindings().Get(ctx, block.PolicyName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !equality.Semantic.DeepEqual(binding.Spec, buildBindingSpec()) {
		return fmt.Errorf("%w: ValidatingAdmissionPolicyBinding %s was deleted or modified",
			ErrNotEnforced, block.PolicyName)
	} else if err != nil {
		return fmt.Errorf("get ValidatingAdmissionPolicyBinding %s: %w", block.PolicyName, err)
	}
	return nil
}
