// Package sasecret lists and edits the Secret references of a service account.
package sasecret

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v7"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
)

// Usage selects one of a service account's two lists of Secret references.
type Usage string

// The values of Usage.
const (
	Mount Usage = "mount" // the secrets field
	Pull  Usage = "pull"  // the imagePullSecrets field
)

// Editor edits the Secret references of one service account.
type Editor struct {
	Client    *kube.Client
	Namespace string
	Account   string
	DryRun    bool
}

// Result contains a service account's Secret references after an operation.
type Result struct {
	Account   string   `json:"account"`
	Namespace string   `json:"namespace"`
	Changed   bool     `json:"changed"`
	Mount     []string `json:"mount"`
	Pull      []string `json:"pull"`
}

func newResult(account *corev1.ServiceAccount) Result {
	result := Result{Account: account.Name, Namespace: account.Namespace, Mount: []string{}, Pull: []string{}}
	for _, secret := range account.Secrets {
		result.Mount = append(result.Mount, secret.Name)
	}
	for _, secret := range account.ImagePullSecrets {
		result.Pull = append(result.Pull, secret.Name)
	}
	return result
}

// ListSecrets returns the account's Secret references.
func (e *Editor) ListSecrets(ctx context.Context) (Result, error) {
	return e.updateAccount(ctx, func(*corev1.ServiceAccount) {})
}

// LinkSecrets adds each of secrets to the lists that usages selects, unless it is already present.
func (e *Editor) LinkSecrets(ctx context.Context, usages []Usage, secrets []string) (Result, error) {
	return e.updateAccount(ctx, func(account *corev1.ServiceAccount) {
		for _, name := range secrets {
			current := newResult(account)
			if slices.Contains(usages, Mount) && !slices.Contains(current.Mount, name) {
				account.Secrets = append(account.Secrets, corev1.ObjectReference{Name: name})
			}
			if slices.Contains(usages, Pull) && !slices.Contains(current.Pull, name) {
				account.ImagePullSecrets = append(account.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
			}
		}
	})
}

// UnlinkSecrets removes secrets from the lists that usages selects. It does not delete the Secret objects.
func (e *Editor) UnlinkSecrets(ctx context.Context, usages []Usage, secrets []string) (Result, error) {
	return e.updateAccount(ctx, func(account *corev1.ServiceAccount) {
		account.Secrets = slices.DeleteFunc(account.Secrets, func(secret corev1.ObjectReference) bool {
			return slices.Contains(usages, Mount) && slices.Contains(secrets, secret.Name)
		})
		account.ImagePullSecrets = slices.DeleteFunc(account.ImagePullSecrets,
			func(secret corev1.LocalObjectReference) bool {
				return slices.Contains(usages, Pull) && slices.Contains(secrets, secret.Name)
			})
	})
}

// updateAccount gets the account, calls mutate and writes any change. It retries on a resourceVersion conflict.
func (e *Editor) updateAccount(ctx context.Context, mutate func(*corev1.ServiceAccount)) (Result, error) {
	accounts := e.Client.ServiceAccounts(e.Namespace)
	return wait.Backoff{Initial: 10 * time.Millisecond, Max: time.Second}.RetryWithResult(ctx, func() (Result, error) {
		account, err := accounts.Get(ctx, e.Account, metav1.GetOptions{})
		if err != nil {
			return Result{}, backoff.Permanent(
				fmt.Errorf("get ServiceAccount %s/%s: %w", e.Namespace, e.Account, e.Client.WrapError(err)))
		}
		before := newResult(account)
		mutate(account)
		after := newResult(account)
		after.Changed = !slices.Equal(before.Mount, after.Mount) || !slices.Equal(before.Pull, after.Pull)
		if !after.Changed || e.DryRun {
			return after, nil
		}
		if _, err = accounts.Update(ctx, account, metav1.UpdateOptions{}); err != nil {
			err = fmt.Errorf("update ServiceAccount %s/%s: %w", e.Namespace, e.Account, err)
			if !apierrors.IsConflict(err) {
				err = backoff.Permanent(err)
			}
		}
		return after, err
	})
}

// CheckSecretsExist returns a warning for each of secrets that is missing or unreadable. It requests only metadata,
// never a Secret's data.
func (e *Editor) CheckSecretsExist(ctx context.Context, secrets []string) (warnings []error) {
	client, err := metadata.NewForConfig(e.Client.Config)
	if err != nil {
		return []error{fmt.Errorf("create the metadata client: %w", err)}
	}
	resource := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(e.Namespace)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(secrets))) {
		if _, err := resource.Get(ctx, name, metav1.GetOptions{}); err != nil {
			warnings = append(warnings, fmt.Errorf("get Secret %s/%s: %w", e.Namespace, name, err))
		}
	}
	return warnings
}
