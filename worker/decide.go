package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/inventory"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/quota"
)

// decideHandler handles the decide queue: pending CSRs, and Node changes that may affect them.
type decideHandler struct {
	settings        Settings
	shouldHandleCSR func(*kube.CSR) bool
	csrs            *cache.CSRs
	evaluator       *evaluate.Evaluator
	permissions     *Permissions
	quotas          *quota.Requests
	writer          *recordWriter
	decisions       *decisionRecorder
	progress        *progressRecorder
	approver        *approver
	handoff         *handoff
	events          *eventRecorder
	observer        Observer
	csrLocks        *keyedMutex
	log             zerolog.Logger
	decisionTimes   decisionTimes
}

func newDecideHandler(config *Config, shared *components) *decideHandler {
	csrs := config.Evaluator.Cache.CSRs
	return &decideHandler{
		settings: config.Settings, shouldHandleCSR: config.shouldHandleCSR, csrs: csrs, evaluator: config.Evaluator,
		permissions: config.Permissions, quotas: shared.quotas, writer: shared.writer, progress: shared.progress,
		decisions: &decisionRecorder{writer: shared.writer, csrs: csrs, quotas: shared.quotas, user: config.User},
		approver:  newApprover(config, shared), handoff: shared.handoff, events: shared.events,
		observer: config.Observer, csrLocks: shared.csrLocks, log: config.Log,
		decisionTimes: decisionTimes{byUID: map[types.UID]time.Time{}},
	}
}

// decideResult is the result of one attempt to decide a CSR.
type decideResult struct {
	// verdict is Ignore if the CSR is not pending or not handled, Hold also if it waits for a quota, a permission or a
	// backoff, and empty while a probe is in progress.
	verdict      events.Verdict
	requeueAfter time.Duration
}

// Handle implements queue.Handler. The message only identifies objects, which are read from the cache.
func (h *decideHandler) Handle(ctx context.Context, d *queue.Delivery) (queue.Result, error) {
	if d.Change == events.NodeChanged {
		return h.handleNodeChange(ctx, d)
	}
	csr := h.csrs.Get(d.CSR.UID)
	result, err := h.decideByUID(ctx, d.CSR.UID, d.Attempt)
	switch {
	case err != nil:
		return queue.Result{}, err
	case result.verdict == events.Ignore && h.settings.DryRun:
		return queue.Result{}, nil
	case result.verdict == events.Ignore:
		return queue.Result{}, h.handoff.enqueueVerification(ctx, d.Observation)
	case csr != nil && csr.Version != d.CSR.Version:
		return queue.Result{}, nil // the current version has its own message, which is requeued instead
	}
	return queue.Result{RequeueAfter: result.requeueAfter}, nil
}

// handleNodeChange decides the CSRs affected by a Node change. It requeues the message only for a CSR that must be
// retried before the CSR's own message is redelivered.
func (h *decideHandler) handleNodeChange(ctx context.Context, d *queue.Delivery) (result queue.Result, err error) {
	minDelay := min(events.SignerGrace, h.settings.HoldInterval/2)
	for _, csr := range h.csrs.ListAffectedCSRs(d.Node.Name, d.Released, h.settings.ApprovalQuota) {
		decided, decideErr := h.decideByUID(ctx, string(csr.UID), d.Attempt+1)
		err = errors.Join(err, decideErr)
		if decided.verdict == events.Hold && decided.requeueAfter < minDelay {
			minDelay = decided.requeueAfter
			result.RequeueAfter = minDelay
		}
	}
	return result, err
}

// decideByUID decides the cached CSR with uid. Every decision calls it, so it recovers from panics.
func (h *decideHandler) decideByUID(ctx context.Context, uid string, attempt int) (result decideResult, err error) {
	defer recoverPanic(h.log, &err)
	defer h.csrLocks.lockKey(uid)()
	csr := h.csrs.Get(uid)
	if csr == nil || !csr.IsPending() || !h.shouldHandleCSR(csr) {
		return decideResult{verdict: events.Ignore}, nil
	}
	h.decisionTimes.recordDecisionTime(csr.UID)
	result, err = h.decideCSR(ctx, csr, attempt)
	if errors.Is(err, inventory.ErrPending) { // a successful lookup enqueues the CSR sooner
		return decideResult{requeueAfter: min(inventoryBackoff.Delay(attempt), h.getHoldDelay())}, nil
	}
	if err == nil && result.verdict != "" {
		h.observer.OnDecided(csr, result.verdict)
	}
	return result, err
}

// decideCSR runs the steps for a pending CSR: admit, authorize, evaluate, record, approve.
func (h *decideHandler) decideCSR(ctx context.Context, csr *kube.CSR, attempt int) (decideResult, error) {
	held := decideResult{events.Hold, h.getHoldDelay()}
	if delay := h.approver.getRemainingBackoff(csr); delay > 0 {
		return decideResult{events.Hold, min(delay, held.requeueAfter)}, nil
	}
	if admitted, err := h.admitCSR(ctx, csr); !admitted || err != nil {
		return held, err
	}

	review, err := h.evaluator.Authorize(ctx, csr)
	if err != nil {
		return held, err
	}

	evaluation, err := h.evaluator.Evaluate(ctx, csr, review, evidence.Decide)
	if err != nil {
		return held, err
	}
	held.requeueAfter = h.getRetryDelay(evaluation, attempt)
	if evaluation.Pending {
		return decideResult{requeueAfter: held.requeueAfter}, nil // the probe result enqueues the CSR again
	}

	c := h.writer.openCSRChain(csr)
	if recorded, err := h.decisions.recordDecision(ctx, c, csr, evaluation, attempt); !recorded || err != nil {
		return held, err
	}

	switch {
	case h.settings.DryRun:
		return decideResult{evaluation.Verdict, held.requeueAfter}, nil
	case evaluation.Verdict == events.Hold:
		h.events.emitHeldEvent(ctx, csr, evaluation.Decision)
		return held, nil
	}
	updated, err := h.approver.updateApproval(ctx, csr, evaluation)
	if updated == nil {
		return decideResult{evaluation.Verdict, time.Second}, err
	}
	// The message is requeued once, to guarantee that the CSR reaches events.VerifyQueue.
	delay := min(events.SignerGrace, h.settings.IssueTimeout)
	return decideResult{evaluation.Verdict, delay}, h.progress.recordCondition(ctx, c, updated)
}

// admitCSR reports whether csr may be decided now. It runs before the SubjectAccessReview, so that a flood adds no API
// server load.
func (h *decideHandler) admitCSR(ctx context.Context, csr *kube.CSR) (bool, error) {
	if !h.permissions.MayApprove(csr.Spec.SignerName) {
		return false, nil
	}
	if err := h.writer.record.AdmitWork(); err != nil {
		return false, err
	}
	exceeded := h.quotas.PrecheckQuota(csr)
	if exceeded == nil {
		return true, nil
	}
	if exceeded.UnlessApproved {
		evaluation, err := h.evaluator.EvaluateAsAuthorized(ctx, csr, evidence.Decide)
		if err != nil || evaluation.Verdict == events.Approve {
			return err == nil, err
		}
	}
	return false, h.writer.recordThrottledOutcome(ctx, csr, exceeded)
}

var (
	dnsBackoff       = wait.Backoff{Initial: 250 * time.Millisecond, Max: 20 * time.Second}
	inventoryBackoff = wait.Backoff{Initial: 2 * time.Second, Max: time.Minute}
)

// getRetryDelay returns the hold delay, or less if an input of evaluation is expected to change sooner.
func (h *decideHandler) getRetryDelay(evaluation *evaluate.Evaluation, attempt int) time.Duration {
	delay := min(h.getHoldDelay(), cmp.Or(evaluation.RetryAfter, time.Hour))
	if slices.Contains(evaluation.Reasons(), policy.DNSUnavailable) {
		delay = min(delay, dnsBackoff.Delay(attempt))
	}
	return delay
}

// getHoldDelay returns HoldInterval with jitter. A held CSR is decided periodically because some inputs are not
// watched.
func (h *decideHandler) getHoldDelay() time.Duration {
	return wait.Backoff{Initial: h.settings.HoldInterval, Max: h.settings.HoldInterval}.Delay(1)
}
