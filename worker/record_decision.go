package worker

import (
	"context"
	"encoding/json"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/quota"
)

// rolloutWindow is how long workers are assumed to run different policies during a rollout.
const rolloutWindow = 15 * time.Minute

// decisionRecorder appends decided outcomes.
type decisionRecorder struct {
	writer *recordWriter
	csrs   *cache.CSRs
	quotas *quota.Requests
	user   string
}

// recordDecision reports whether evaluation is now the head of c, which is the precondition for acting on it.
func (r *decisionRecorder) recordDecision(
	ctx context.Context, c *chain, csr *kube.CSR, evaluation *evaluate.Evaluation, attempt int,
) (bool, error) {
	outcome := r.buildOutcome(c.baseData, csr, evaluation)
	// On a first delivery the chain is almost always empty, so an approval skips the read. A hold or denial does not,
	// because a wrong assumption would consume the requester's quota.
	c.headLoaded = attempt == 1 && evaluation.Verdict == events.Approve

	var recorded, quotaTaken bool
	err := c.appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		recorded = isSameDecision(head, &outcome)
		if recorded || isHeldForPendingLookup(head, evaluation) || isRolloutFlap(head, &outcome) {
			return nil, nil
		}
		if pending, err := r.confirmCSRPending(ctx, head, csr); !pending || err != nil {
			return nil, err
		}
		if !quotaTaken {
			if exceeded := r.quotas.TakeDecisionQuota(csr, evaluation.Verdict); exceeded != nil {
				return nil, r.writer.recordThrottledOutcome(ctx, csr, exceeded)
			}
			quotaTaken = true
		}
		recorded = true
		return &outcome, nil
	})
	return recorded && err == nil, err
}

func (r *decisionRecorder) buildOutcome(data events.Data, csr *kube.CSR, e *evaluate.Evaluation) events.Outcome {
	data.Verdict = e.Verdict
	data.Reasons = e.Reasons()
	data.Findings = e.Findings
	data.Policy = e.Policy.Hash
	data.Inputs = e.Inputs
	data.Approver = r.user
	if e.Verdict == events.Approve {
		data.Override = e.Override
	}
	if e.Policy.Hash != policy.NewDefault().Hash {
		excerpt := e.Policy.BuildExcerpt(e.Inputs, csr.Holder, e.Kind, csr.Names)
		data.Excerpt, _ = json.Marshal(excerpt) // every field of a Policy is serializable
	}
	outcome := events.New(events.Decided, data)
	outcome.DryRun = r.writer.dryRun
	return outcome
}

func isSameDecision(head *record.Head, decision *events.Outcome) bool {
	return head.DeduplicationKey() == decision.DeduplicationKey() && head.Data.UID == decision.Data.UID
}

// isHeldForPendingLookup reports whether an already held CSR is held again while a DNS lookup is in progress.
func isHeldForPendingLookup(head *record.Head, evaluation *evaluate.Evaluation) bool {
	return head.Data.Verdict == events.Hold && evaluation.Verdict == events.Hold && evaluation.HasPendingLookup()
}

// isRolloutFlap reports whether decision repeats an earlier hold, and head is a recent hold under another policy.
// Without this check, workers with different policies would alternately record their reasons.
func isRolloutFlap(head *record.Head, decision *events.Outcome) bool {
	return head.Data.Verdict == events.Hold && decision.Data.Verdict == events.Hold &&
		head.Data.Policy != decision.Data.Policy && head.HasDecision(decision) && time.Since(head.Time) < rolloutWindow
}

// confirmCSRPending reads csr from the API server if head shows it as not pending. In that case either the cache is
// stale or the record is wrong.
func (r *decisionRecorder) confirmCSRPending(ctx context.Context, head *record.Head, csr *kube.CSR) (bool, error) {
	if head.State().IsPending() {
		return true, nil
	}
	live, err := r.csrs.GetLive(ctx, csr.Name, string(csr.UID))
	return live != nil && live.IsPending(), err
}
