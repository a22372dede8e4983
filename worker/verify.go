package worker

import (
	"context"
	"crypto/x509"
	"fmt"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/quota"
	"github.com/countersign/countersign/worker/verify"
)

var (
	handshakeBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 30 * time.Second}
	// A kubelet renews its Lease every 10 s, so faster polling would only load the API server.
	heartbeatBackoff = wait.Backoff{Initial: 500 * time.Millisecond, Max: 30 * time.Second}
)

// minAttempts prevents a worker that restarts after the deadline from failing a node on a single attempt.
const minAttempts = 3

// verifyHandler handles events.VerifyQueue: CSRs that are approved, denied or deleted.
type verifyHandler struct {
	settings        Settings
	shouldHandleCSR func(*kube.CSR) bool
	client          *kube.Client
	csrs            *cache.CSRs
	queue           *queue.Queue
	quotas          *quota.Requests
	writer          *recordWriter
	progress        *progressRecorder
	handoff         *handoff
	checker         *verify.Checker
	observer        Observer
	csrLocks        *keyedMutex
	attempts        *prometheus.CounterVec
	fastRetries     *rate.Limiter
}

func newVerifyHandler(config *Config, shared *components) *verifyHandler {
	return &verifyHandler{
		settings: config.Settings, shouldHandleCSR: config.shouldHandleCSR, client: config.Client,
		csrs: config.Evaluator.Cache.CSRs, queue: config.Queue, quotas: shared.quotas, writer: shared.writer,
		progress: shared.progress, handoff: shared.handoff, checker: shared.checker, observer: config.Observer,
		csrLocks: shared.csrLocks, attempts: shared.metrics.attempts, fastRetries: quota.NewFastRetries(),
	}
}

// Handle implements queue.Handler. It records the condition, waits for the certificate, records it, and probes the
// node. It skips each step that is already recorded.
func (h *verifyHandler) Handle(ctx context.Context, d *queue.Delivery) (result queue.Result, err error) {
	defer h.csrLocks.lockKey(d.CSR.UID)()
	csr, deleted := h.csrs.GetLastKnown(d.CSR.UID)
	if csr == nil {
		return result, h.progress.recordDeletion(ctx, d)
	}
	c := h.writer.openCSRChain(csr)
	if admitted, err := h.admitCSR(ctx, c, csr); !admitted || err != nil {
		return result, err
	}
	defer func() { h.observer.OnRecorded(csr, &c.head.Outcome) }()

	if err := h.progress.recordCondition(ctx, c, csr); err != nil || c.hasEnded() {
		return result, err
	}

	switch stage := csr.Stage(); {
	case stage == events.CSRApproved && deleted:
		return result, h.progress.recordDeletion(ctx, d)
	case stage == events.CSRApproved:
		return h.waitForCertificate(ctx, c, csr, d)
	case stage == events.CSRFailed:
		failure := csr.Condition(certv1.CertificateFailed)
		return result, h.progress.recordFailure(ctx, c, csr, events.SignerFailed, failure.Reason+": "+failure.Message)
	}

	certificate, err := csr.ParseCertificate()
	if err != nil {
		return result, h.progress.recordFailure(ctx, c, csr, events.BadCertificate, err.Error())
	}
	if err := h.progress.recordIssuance(ctx, c, csr, certificate); err != nil || c.hasEnded() {
		return result, err
	}

	switch {
	case deleted:
		return result, h.progress.recordDeletion(ctx, d)
	case d.Change != events.CSRIssued:
		// Only the message with the change events.CSRIssued triggers probes.
		return result, h.handoff.enqueueVerification(ctx, d.Observation)
	}
	return h.probeNode(ctx, c, csr, certificate, d)
}

// admitCSR loads the head of c, and reports whether the progress of csr is to be recorded.
func (h *verifyHandler) admitCSR(ctx context.Context, c *chain, csr *kube.CSR) (bool, error) {
	if csr.ApprovalCondition() == nil || !h.shouldHandleCSR(csr) {
		return false, nil
	}
	if err := c.loadHead(ctx); err != nil {
		return false, err
	}
	// The quota applies neither to a chain that has started nor to a CSR that Countersign decided.
	if c.head.State() == events.StateNone && !hasCountersignCondition(csr) {
		if exceeded := h.quotas.TakeExternalQuota(csr); exceeded != nil {
			return false, h.writer.recordThrottledOutcome(ctx, csr, exceeded)
		}
	}
	return true, nil
}

// waitForCertificate requeues the message until IssueTimeout. Issuance publishes a separate message.
func (h *verifyHandler) waitForCertificate(
	ctx context.Context, c *chain, csr *kube.CSR, d *queue.Delivery,
) (queue.Result, error) {
	elapsed := time.Since(d.Published)
	if hasCountersignCondition(csr) { // the message was delayed by up to SignerGrace
		sinceApproval := h.client.Now().Sub(csr.ApprovalCondition().LastUpdateTime.Time) - time.Second
		elapsed = max(elapsed, min(elapsed+events.SignerGrace, sinceApproval))
	}
	if remaining := h.settings.IssueTimeout - elapsed; remaining > 0 {
		return queue.Result{RequeueAfter: remaining}, nil
	}
	cause := fmt.Sprintf("no certificate after %s: check that the signer is running", h.settings.IssueTimeout)
	return queue.Result{}, h.progress.recordFailure(ctx, c, csr, events.NeverIssued, cause)
}

// probeNode makes one verification attempt. Between attempts the message waits in the queue, and occupies no worker.
func (h *verifyHandler) probeNode(
	ctx context.Context, c *chain, csr *kube.CSR, certificate *x509.Certificate, d *queue.Delivery,
) (queue.Result, error) {
	if err := h.writer.record.AdmitWork(); err != nil {
		return queue.Result{}, err
	}
	result, err := h.checker.Check(ctx, csr, certificate)
	if err != nil {
		return queue.Result{}, err
	}
	h.attempts.WithLabelValues(string(result.Probe), strconv.FormatBool(result.Failure == nil)).Inc()
	c.baseData.Probe = result.Probe
	// The timeout restarts if the issued outcome was recorded late.
	remaining := h.settings.VerifyTimeout - min(time.Since(d.Published), time.Since(c.head.Time))
	if result.Failure == nil || remaining <= 0 {
		failedCount, err := h.queue.CountFailedAttempts(ctx, d)
		if err != nil {
			return queue.Result{}, err
		}
		c.baseData.Attempts = failedCount + 1
	}
	if result.Failure == nil {
		data := c.baseData
		data.Seconds = getAgeSeconds(csr)
		data.Ready = &result.Ready
		data.NodeUID = result.NodeUID
		return queue.Result{}, c.advanceState(ctx, events.Verified, data)
	}
	cause := events.Truncate(result.Failure.Error(), maxErrorBytes)
	h.queue.PublishAttempt(d, events.Attempt{Time: time.Now().UTC(), Probe: result.Probe, Error: cause})
	if c.baseData.Attempts >= minAttempts {
		return queue.Result{}, h.progress.recordFailure(ctx, c, csr, events.NotAnswering, cause)
	}
	return queue.Result{RequeueAfter: h.getProbeDelay(result.Probe, d.Attempt, remaining)}, nil
}

func (h *verifyHandler) getProbeDelay(probe events.Probe, attempt int, remaining time.Duration) time.Duration {
	schedule := handshakeBackoff
	if probe == events.ProbeHeartbeat {
		schedule = heartbeatBackoff
	}
	delay := schedule.Delay(attempt)
	if delay < quota.SlowRetryDelay && !h.fastRetries.Allow() {
		delay = quota.SlowRetryDelay
	}
	return min(delay, h.settings.MaxProbeInterval, max(remaining, schedule.Initial))
}
