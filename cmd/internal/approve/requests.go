package approve

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/cmd/internal/service"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// RequestResult is the result for one CSR.
type RequestResult struct {
	CSR  string      `json:"csr"`
	Kind events.Kind `json:"kind,omitempty"`
	events.Holder
	// OK is true if the CSR is approved, or would be in a dry run. Changed is true if this command updated the CSR.
	OK      bool   `json:"ok"`
	Changed bool   `json:"changed"`
	Detail  string `json:"detail"`
}

// recordTimeout is the maximum time to wait after an approval for the certificate and its verification to be recorded.
const recordTimeout = 3 * time.Second

// requestTracker is the selector for a fixed set of CSRs. It excludes other CSRs of the same nodes.
type requestTracker struct {
	mu       sync.Mutex
	progress map[types.UID]*requestProgress
}

type requestProgress struct {
	verdict   events.Verdict
	decidedAt time.Time
	updated   bool
	ended     bool
}

// RunForRequests decides only csrs. The node of each CSR is treated as expected, as in RunForNodes, so its bootstrap
// CSR can be approved.
func RunForRequests(
	ctx context.Context, config service.Config, csrs []*kube.CSR, timeout time.Duration,
) (results []RequestResult, err error) {
	t := &requestTracker{progress: map[types.UID]*requestProgress{}}
	config.Evaluation.Named = map[string]bool{}
	for _, csr := range csrs {
		if cache.ClassifyCSR(csr) == "" {
			return nil, fmt.Errorf("CSR %q has an unsupported request kind", csr.TruncatedName())
		}
		t.progress[csr.UID] = &requestProgress{}
		config.Evaluation.Named[csr.Holder.Node] = csr.Holder.Node != ""
	}
	var resultErr error
	err = runService(ctx, config, t, timeout, func(waitCtx context.Context, diagnoser *diagnose.Diagnoser) {
		if resultErr = checkInventory(waitCtx, diagnoser, csrs); resultErr != nil {
			return
		}
		for !t.isDone(diagnoser.Cache.CSRs, config.Worker.DryRun) && wait.Sleep(waitCtx, 20*time.Millisecond) {
			continue
		}
		for _, csr := range csrs {
			result, err := t.getResult(ctx, diagnoser, csr, config.Worker.DryRun)
			results = append(results, result)
			resultErr = cmp.Or(resultErr, err)
		}
	})
	return results, cmp.Or(err, resultErr)
}

func (t *requestTracker) selectsCSR(csr *kube.CSR) bool { return t.progress[csr.UID] != nil }

func (t *requestTracker) updateState(csr *kube.CSR, mutate func(*requestProgress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	mutate(t.progress[csr.UID])
}

// OnDecided implements worker.Observer.
func (t *requestTracker) OnDecided(csr *kube.CSR, verdict events.Verdict) {
	t.updateState(csr, func(p *requestProgress) {
		p.verdict = verdict
		p.decidedAt = time.Now()
	})
}

// OnUpdated implements worker.Observer.
func (t *requestTracker) OnUpdated(csr *kube.CSR, _ events.Verdict) {
	t.updateState(csr, func(p *requestProgress) {
		p.updated = true
		p.decidedAt = time.Now()
	})
}

// OnRecorded implements worker.Observer.
func (t *requestTracker) OnRecorded(csr *kube.CSR, last *events.Outcome) {
	t.updateState(csr, func(p *requestProgress) { p.ended = last.State() == events.StateEnded })
}

func (t *requestTracker) isDone(csrs *cache.CSRs, dryRun bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for uid, p := range t.progress {
		switch csr := csrs.Get(string(uid)); {
		case csr == nil:
		case csr.IsPending():
			if p.verdict == "" || p.verdict != events.Hold && !dryRun {
				return false
			}
		case p.updated && !p.ended && time.Since(p.decidedAt) < recordTimeout:
			return false
		}
	}
	return true
}

func (t *requestTracker) getResult(
	ctx context.Context, d *diagnose.Diagnoser, target *kube.CSR, dryRun bool,
) (RequestResult, error) {
	r := RequestResult{CSR: target.TruncatedName(), Kind: cache.ClassifyCSR(target), Holder: target.Holder}
	var verdict events.Verdict
	t.updateState(target, func(p *requestProgress) {
		verdict = p.verdict
		r.Changed = p.updated
	})
	csr, err := d.Cache.CSRs.GetLive(ctx, target.Name, string(target.UID))
	switch {
	case err != nil:
		return r, err
	case csr == nil:
		r.Detail = "deleted"
	case csr.Stage() == events.CSRDenied:
		r.Detail = "denied: " + csr.ApprovalCondition().Message
	case !csr.IsPending():
		r.OK = csr.Stage() != events.CSRFailed
		r.Detail = map[events.Change]string{
			events.CSRApproved: "approved, not yet signed",
			events.CSRIssued:   "approved and signed",
			events.CSRFailed:   "approved, but the signer failed",
		}[csr.Stage()]
	case dryRun && verdict == events.Approve:
		r.OK = true
		r.Changed = true
		r.Detail = "would be approved"
	default:
		evaluation, err := d.Evaluator.Preview(ctx, csr, evidence.Explain)
		if err != nil {
			return r, err
		}
		r.Detail = map[events.Verdict]string{
			events.Hold:    "held: ",
			events.Deny:    "would be denied: ",
			events.Approve: "pending: the quota is exhausted, or the approve permission for the signer is missing",
		}[evaluation.Verdict] + policy.FormatFindings(evaluation.Findings)
	}
	return r, nil
}
