package worker

import (
	"context"
	"crypto/x509"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
)

const maxErrorBytes = 1024

// progressRecorder appends the outcomes that follow a decision.
type progressRecorder struct {
	writer    *recordWriter
	cache     *cache.Cache
	history   *history.Source
	getPolicy func() *policy.Policy
	events    *eventRecorder
	overruled prometheus.Counter
	issuers   *issuerDescriber
}

// recordCondition records the Approved or Denied condition of csr, regardless of who set it.
func (r *progressRecorder) recordCondition(ctx context.Context, c *chain, csr *kube.CSR) error {
	if err := r.recordRestart(ctx, c, csr); err != nil {
		return err
	}
	outcome, verdict := buildConditionOutcome(c.baseData, csr)
	// Another worker with different facts may have recorded a hold between the decision and the update. The last
	// decision in the chain must be the one that was acted on, so that decision is appended again.
	err := c.appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		outcome.Data.Overruled = nil
		if verdict == events.Approve && r.overrulesHold(csr, &head.Data) {
			outcome.Data.Overruled = head.Data.Reasons
		}
		if !hasCountersignCondition(csr) || head.Type != events.Decided || head.Data.Verdict == verdict {
			return skipIfReached(head, &outcome), nil
		}
		applied, err := r.writer.record.FindLastDecision(ctx, c.id, verdict)
		if err != nil || applied.Type == "" {
			return &outcome, err
		}
		applied.Time = time.Now().UTC()
		return &applied, nil
	})
	if err == nil && len(outcome.Data.Overruled) > 0 {
		r.overruled.Inc()
	}
	if err == nil && c.head.Type == events.Decided {
		return r.recordCondition(ctx, c, csr)
	}
	return err
}

// hasCountersignCondition reports whether Countersign approved or denied csr, which must not be pending.
func hasCountersignCondition(csr *kube.CSR) bool {
	return events.IsCountersignReason(csr.ApprovalCondition().Reason)
}

// overrulesHold reports whether another approver approved csr after the hold in head. It excludes the platform's
// approval of a join if the policy does not list the expected nodes, because every kubeadm join would otherwise count
// as an overruled hold.
func (r *progressRecorder) overrulesHold(csr *kube.CSR, head *events.Data) bool {
	if hasCountersignCondition(csr) || head.Verdict != events.Hold {
		return false
	}
	approvalReason := csr.ApprovalCondition().Reason
	if approvalReason == events.AutoApprovedReason && slices.Contains(head.Reasons, policy.LeftToPlatform) {
		return false
	}
	isUnrelatedToJoin := func(reason events.Reason) bool {
		return reason != "NodeNotExpected" && reason != "RejoinNotAllowed"
	}
	return !r.cache.Nodes.Platform().IsBuiltInApproval(approvalReason) || r.getPolicy().RestrictsBootstrap() ||
		slices.ContainsFunc(head.Reasons, isUnrelatedToJoin)
}

func buildConditionOutcome(data events.Data, csr *kube.CSR) (events.Outcome, events.Verdict) {
	c := csr.ApprovalCondition()
	data.Reason = events.Reason(events.Truncate(c.Reason, 256))
	data.Message = events.Truncate(c.Message, 4096)
	data.Manager = csr.Manager
	message, _ := events.ParseConditionMessage(c.Reason, data.Message)
	data.Approver = message.User
	if c.Type == certv1.CertificateDenied {
		return events.New(events.Denied, data), events.Deny
	}
	return events.New(events.Approved, data), events.Approve
}

func (r *progressRecorder) recordIssuance(
	ctx context.Context, c *chain, csr *kube.CSR, certificate *x509.Certificate,
) error {
	c.baseData.Serial = certificate.SerialNumber.Text(16)
	if c.head.State() >= events.StateIssued {
		return nil
	}
	data, err := r.buildIssuedData(ctx, c, csr, certificate)
	if err != nil {
		return err
	}
	return c.advanceState(ctx, events.Issued, data)
}

// buildIssuedData returns the data of the issued outcome that follows the head of c.
func (r *progressRecorder) buildIssuedData(
	ctx context.Context, c *chain, csr *kube.CSR, certificate *x509.Certificate,
) (events.Data, error) {
	held, err := r.findOverruledInputs(ctx, c, csr)
	if err != nil {
		return events.Data{}, err
	}
	data, err := r.history.DescribeIssuedCertificate(ctx, csr, certificate, r.getPolicy(), held)
	data.KeyAlgorithm = events.FormatKeyAlgorithm(certificate)
	data.Overruled = c.head.Data.Overruled
	r.issuers.setIssuer(ctx, &data, events.DescribeIssuer(certificate))
	return data, err
}

// findOverruledInputs returns the inputs of the decision that held a manually approved serving CSR, or of the one that
// overrode its hold. It returns nil for any other CSR.
func (r *progressRecorder) findOverruledInputs(ctx context.Context, c *chain, csr *kube.CSR) (*events.Inputs, error) {
	if c.baseData.Kind != events.Serving || !history.IsManuallyApproved(csr) {
		return nil, nil
	}
	decision, err := r.writer.record.FindLastDecision(ctx, c.id, events.Hold)
	if err == nil && decision.Type == "" && hasCountersignCondition(csr) {
		decision, err = r.writer.record.FindLastDecision(ctx, c.id, events.Approve)
	}
	return decision.Data.Inputs, err
}

// recordRestart restarts a chain whose head has a certificate or verdict that csr no longer has. This happens when a
// CSR is signed again, or decided by another approver, after an etcd restore.
func (r *progressRecorder) recordRestart(ctx context.Context, c *chain, csr *kube.CSR) error {
	if c.head.State().IsPending() {
		return nil
	}
	certificate, parseErr := csr.ParseCertificate()
	return c.appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		newlyDenied := csr.Stage() == events.CSRDenied && head.Type != events.Denied && !head.State().IsPending()
		reissued := parseErr == nil && head.State() >= events.StateIssued &&
			head.Data.Serial != certificate.SerialNumber.Text(16)
		if !newlyDenied && !reissued {
			return nil, nil
		}
		// Confirm with the API server, or workers with caches from before and after the restore would alternate.
		live, err := r.cache.CSRs.GetLive(ctx, csr.Name, string(csr.UID))
		if live == nil || live.Observation().Instance != csr.Observation().Instance {
			return nil, err
		}
		if newlyDenied || csr.ApprovalCondition().LastUpdateTime.After(head.Time) {
			outcome, _ := buildConditionOutcome(c.baseData, csr)
			return &outcome, nil
		}
		data, err := r.buildIssuedData(ctx, c, csr, certificate)
		return new(events.New(events.Issued, data)), err
	})
}

func (r *progressRecorder) recordFailure(
	ctx context.Context, c *chain, csr *kube.CSR, reason events.Reason, cause string,
) error {
	data := c.baseData
	data.Reason = reason
	data.Error = events.Truncate(cause, maxErrorBytes)
	data.Seconds = getAgeSeconds(csr)
	if err := c.advanceState(ctx, events.Failed, data); err != nil {
		return err
	}
	if c.head.Data.Reason == reason {
		r.events.emitFailedEvent(ctx, csr, &data)
	}
	return nil
}

// recordDeletion ends the chain of a deleted CSR. It never starts a chain, because the untrusted message would be the
// only evidence that the CSR existed.
func (r *progressRecorder) recordDeletion(ctx context.Context, d *queue.Delivery) error {
	c := r.writer.openChain(events.Chain{Holder: d.Holder, Name: d.CSR.Name, ID: d.CSR.UID})
	return c.appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		data := head.Data.Identity()
		data.Reason = events.Deleted
		data.Serial = head.Data.Serial
		data.Error = "the request was deleted after it was " + head.Type.ShortName()
		outcome := events.New(events.Failed, data)
		if !head.State().Accepts(&outcome) {
			return nil, nil
		}
		if live, err := r.cache.CSRs.GetLive(ctx, data.CSR, data.UID); live != nil || err != nil {
			return nil, errors.Join(err, cache.ErrStale)
		}
		return &outcome, nil
	})
}

func getAgeSeconds(csr *kube.CSR) float64 {
	return math.Round(time.Since(csr.CreationTimestamp.Time).Seconds()*1000) / 1000
}
