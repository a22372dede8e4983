package block

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/evidence/block"
)

// enforcementTimeout bounds the wait for the API server, which reloads its admission policies once a second.
const enforcementTimeout = 30 * time.Second

var pollBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 500 * time.Millisecond}

// WaitForEnforcement impersonates node, and repeats a dry-run write until the API server rejects it because of the
// block (if blocked is true), or accepts it (if blocked is false).
func WaitForEnforcement(ctx context.Context, client *kube.Client, node string, blocked bool) error {
	config := rest.CopyConfig(client.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: events.NodePrefix + node, Groups: []string{"system:nodes"}}
	nodeClient, err := kube.NewClient(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, enforcementTimeout)
	defer cancel()
	event := &corev1.Event{GenerateName: "countersign-",
		InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: node}}
	err = pollBackoff.Retry(ctx, func() error {
		_, err := nodeClient.Events().Create(ctx, event, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		switch rejected := isRejectedByBlock(err); {
		case err != nil && !rejected:
			return backoff.Permanent(err)
		case rejected == blocked:
			return nil
		case blocked:
			return fmt.Errorf("API server accepted a write from blocked node %q", node)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("verify the change with a dry-run write as %s: %w", config.Impersonate.UserName, err)
	}
	return nil
}

// isRejectedByBlock reports whether err is an admission error whose cause names the policy. An authorization error has
// no cause.
func isRejectedByBlock(err error) bool {
	statusErr, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsForbidden(err) && statusErr.ErrStatus.Details != nil &&
		slices.ContainsFunc(statusErr.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool {
			return strings.Contains(cause.Message, "'"+block.PolicyName+"'")
		})
}
