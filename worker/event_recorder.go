package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/quota"
)

const (
	// An Approved Event only repeats the condition, and costs the API server as much as the approval.
	approvalEventsPerSecond, approvalEventBurst = 1, 20
	// eventResendInterval is needed because an Event expires after an hour, while a CSR may be held for a day.
	eventResendInterval  = 5 * time.Minute
	updateRejectedReason = "UpdateRejected"
)

// eventRecorder creates the Kubernetes Events that `kubectl describe csr` shows. The record is authoritative, so a
// failure to create an Event is only logged.
type eventRecorder struct {
	client          *kube.Client
	log             zerolog.Logger
	sent            quota.Expiring[string, struct{}]
	approvals       chan *corev1.Event // Events are dropped when it is full
	approvalLimiter *rate.Limiter
}

func newEventRecorder(client *kube.Client, log zerolog.Logger) *eventRecorder {
	return &eventRecorder{
		client: client, log: log,
		sent: quota.NewExpiring[string, struct{}](), approvals: make(chan *corev1.Event, approvalEventBurst),
		approvalLimiter: rate.NewLimiter(approvalEventsPerSecond, approvalEventBurst),
	}
}

// Run creates the Approved Events until ctx ends.
func (r *eventRecorder) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-r.approvals:
			r.createEvent(ctx, event)
		}
	}
}

func (r *eventRecorder) emitHeldEvent(ctx context.Context, csr *kube.CSR, d policy.Decision) {
	r.createEvent(ctx,
		newEvent(csr, corev1.EventTypeWarning, "Held", events.JoinReasons(d.Reasons()),
			policy.FormatFindings(d.Findings)))
}

func (r *eventRecorder) emitFailedEvent(ctx context.Context, csr *kube.CSR, data *events.Data) {
	r.createEvent(ctx, newEvent(csr, corev1.EventTypeWarning, "Failed", string(data.Reason),
		string(data.Reason)+": "+events.QuoteUnprintable(data.Error)))
}

func (r *eventRecorder) emitUpdateRejectedEvent(ctx context.Context, csr *kube.CSR, message string) {
	r.createEvent(ctx, newEvent(csr, corev1.EventTypeWarning, updateRejectedReason, message, message))
}

func (r *eventRecorder) emitCondition(ctx context.Context, csr *kube.CSR, c *condition) {
	if c.Type == certv1.CertificateDenied {
		r.createEvent(ctx, newEvent(csr, corev1.EventTypeWarning, "Denied", "", c.Message))
		return
	}
	if !r.approvalLimiter.Allow() {
		return
	}
	select {
	case r.approvals <- newEvent(csr, corev1.EventTypeNormal, "Approved", "", c.Message):
	default:
	}
}

// newEvent derives the Event's name from reason and variant, which deduplicates it across workers.
func newEvent(csr *kube.CSR, eventType, reason, variant, message string) *corev1.Event {
	now := metav1.Now()
	return &corev1.Event{
		Name: "countersign." + string(csr.UID) + "." + events.ComputeDigest(reason + variant)[:8],
		InvolvedObject: corev1.ObjectReference{
			APIVersion: certv1.SchemeGroupVersion.String(), Kind: "CertificateSigningRequest",
			Name: csr.TruncatedName(),
			UID:  csr.UID,
		},
		Type: eventType, Reason: reason, Message: events.Truncate(message, 4096),
		Source: corev1.EventSource{Component: "countersign"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
}

func (r *eventRecorder) createEvent(ctx context.Context, event *corev1.Event) {
	if _, sent := r.sent.Get(event.Name); sent {
		return
	}
	_, err := r.client.Events().Create(ctx, event, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
		r.log.Warn().Err(err).Str("event", event.Name).Msg("failed to create Kubernetes Event")
		return
	}
	r.sent.Set(event.Name, struct{}{}, eventResendInterval)
}

// FindUpdateRejection returns the error with which the API server last rejected a worker's approval or denial of the
// CSR with uid, or "" if there is none. It reads Events, which any kubelet can create, so the result is only a
// diagnostic.
func FindUpdateRejection(ctx context.Context, client *kube.Client, uid types.UID) (string, error) {
	selector := fields.SelectorFromSet(fields.Set{"involvedObject.uid": string(uid), "reason": updateRejectedReason})
	list, err := client.Events().List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return "", fmt.Errorf("list Events of CSR %s: %w", uid, err)
	}
	if len(list.Items) == 0 {
		return "", nil
	}
	latest := slices.MaxFunc(list.Items, func(a, b corev1.Event) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	return events.QuoteUnprintable(events.Truncate(latest.Message, maxErrorBytes)), nil
}
