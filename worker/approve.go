package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/quota"
)

type condition = certv1.CertificateSigningRequestCondition

// rejectionBackoff starts in seconds, because an RBAC or admission change may still be propagating.
var rejectionBackoff = wait.Backoff{Initial: 5 * time.Second, Max: 5 * time.Minute}

// approver writes the Approved or Denied condition of a CSR.
type approver struct {
	client          *kube.Client
	user            string
	events          *eventRecorder
	observer        Observer
	decisionSeconds prometheus.Histogram
	rejectedCount   prometheus.Counter
	log             zerolog.Logger
	rejections      quota.Expiring[types.UID, rejection]
}

// rejection is the backoff state of a CSR whose update the API server rejected.
type rejection struct {
	count   int
	retryAt time.Time
}

func newApprover(config *Config, shared *components) *approver {
	return &approver{
		client: config.Client, user: config.User, events: shared.events, observer: config.Observer,
		decisionSeconds: shared.metrics.decisionSeconds, rejectedCount: shared.metrics.rejectedUpdates,
		log: shared.sampledLog, rejections: quota.NewExpiring[types.UID, rejection](),
	}
}

// getRemainingBackoff returns a positive duration while csr must not be retried after a rejected update.
func (a *approver) getRemainingBackoff(csr *kube.CSR) time.Duration {
	last, _ := a.rejections.Get(csr.UID)
	return time.Until(last.retryAt)
}

// updateApproval sends an already recorded verdict to the API server, and returns the updated CSR. It returns nil
// without an error if the CSR has changed, or if the update was rejected and a backoff has started.
func (a *approver) updateApproval(
	ctx context.Context, csr *kube.CSR, evaluation *evaluate.Evaluation,
) (*kube.CSR, error) {
	// The API server ignores the spec in the update. The evaluated copy's UID and resourceVersion are preconditions.
	updated := *csr
	if csr.MetadataTruncated {
		full, err := a.client.CSRs().Get(ctx, csr.Name, metav1.GetOptions{})
		if err != nil || full.UID != csr.UID || full.ResourceVersion != csr.ResourceVersion {
			return nil, err
		}
		updated.ObjectMeta = full.ObjectMeta
	}
	c := a.buildCondition(evaluation)
	updated.Status.Conditions = append([]condition{c}, updated.Status.Conditions...)
	switch err := a.client.UpdateApproval(ctx, &updated.CertificateSigningRequest); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		// An admission webhook's denial is a BadRequest unless it sets a status code.
		a.startBackoff(ctx, csr, err)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("update approval of CSR %q: %w", csr.TruncatedName(), err)
	}
	a.decisionSeconds.Observe(time.Since(csr.CreationTimestamp.Time).Seconds())
	a.observer.OnUpdated(csr, evaluation.Verdict)
	a.events.emitCondition(ctx, csr, &c)
	updated.Manager = kube.FieldManager
	return &updated, nil
}

func (a *approver) startBackoff(ctx context.Context, csr *kube.CSR, cause error) {
	last, _ := a.rejections.Get(csr.UID)
	delay := rejectionBackoff.Delay(last.count + 1)
	a.rejections.Set(csr.UID, rejection{count: last.count + 1, retryAt: time.Now().Add(delay)}, time.Hour)
	a.rejectedCount.Inc()
	message := events.QuoteUnprintable(events.Truncate(cause.Error(), maxErrorBytes))
	a.log.Error().Str("error", message).Str("csr", events.QuoteUnprintable(csr.TruncatedName())).Dur("retryAfter",
		delay).
		Msg("the API server rejected the approval update")
	a.events.emitUpdateRejectedEvent(ctx, csr, message)
}

func (a *approver) buildCondition(evaluation *evaluate.Evaluation) condition {
	message := events.ConditionMessage{
		User: a.user, Verdict: evaluation.Verdict, Kind: evaluation.Kind, Override: evaluation.Override,
	}
	conditionType := certv1.CertificateApproved
	if evaluation.Verdict == events.Deny {
		conditionType = certv1.CertificateDenied
		message.Detail = policy.FormatFindings(evaluation.Findings)
	} else if node := evaluation.Inputs.Facts.Node; node != nil {
		message.Uninitialized = node.Uninitialized
	}
	return condition{
		Type: conditionType, Status: corev1.ConditionTrue, Reason: message.Reason(), Message: message.String(),
	}
}
