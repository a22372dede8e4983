package evaluate

import (
	"context"
	"fmt"
	"slices"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/dns"
	"github.com/countersign/countersign/worker/policy"
)

// Evaluation is a decision with its inputs and policy.
type Evaluation struct {
	policy.Decision
	Inputs *events.Inputs
	Policy *policy.Policy
	// Pending is true if a probe or DNS lookup that may change the verdict is in progress.
	Pending bool
	// RetryAfter, if not zero, is the time after which a Node that claims a requested name could be considered down.
	RetryAfter time.Duration
}

// HasPendingLookup reports whether a DNS lookup for the evaluation is in progress.
func (e *Evaluation) HasPendingLookup() bool {
	return slices.ContainsFunc(e.Inputs.Facts.Resolved, dns.IsPending)
}

// Authorize creates the SubjectAccessReview for the requester of csr. It returns nil if the CSR requires none.
func (e *Evaluator) Authorize(ctx context.Context, csr *kube.CSR) (*events.Review, error) {
	request := csr.ClassificationFields()
	permission, required := policy.GetRequiredPermission(&request, csr.CommonName)
	if !required {
		return nil, nil
	}
	requester := kube.Subject{
		Client: e.client, Username: csr.Spec.Username, UID: csr.Spec.UID, Groups: csr.Spec.Groups,
		Extra: make(map[string]authnv1.ExtraValue, len(csr.Spec.Extra)),
	}
	for key, values := range csr.Spec.Extra {
		requester.Extra[key] = authnv1.ExtraValue(values)
	}
	status, err := requester.ReviewAccess(ctx, authzv1.ResourceAttributes{
		Verb: permission.Verb, Group: permission.Group, Resource: permission.Resource,
		Subresource: permission.Subresource, Name: permission.Name,
	})
	if err != nil {
		return nil, fmt.Errorf("create SubjectAccessReview for user %q: %w", csr.Spec.Username, err)
	}
	review := &events.Review{Allowed: status.Allowed}
	if !review.Allowed {
		review.Detail = events.Truncate(status.Reason+status.EvaluationError, 256)
	}
	return review, nil
}

// Evaluate gathers the evidence for csr and applies the active policy. review is the result of Authorize.
func (e *Evaluator) Evaluate(
	ctx context.Context, csr *kube.CSR, review *events.Review, mode evidence.Mode,
) (*Evaluation, error) {
	if err := e.Cache.Err(); err != nil {
		return nil, err
	}
	active := e.active.Load()
	inputs := &events.Inputs{Request: csr.Request(), Facts: events.Facts{Review: review}}
	if e.options.Named[csr.Holder.Node] {
		inputs.Facts.Named = true
		inputs.Facts.Override = e.options.Override
	}
	query := &evidence.Query{CSR: csr, Policy: active.policy, Mode: mode, Facts: &inputs.Facts}
	if err := gatherEvidence(ctx, active.sources, query); err != nil {
		return nil, err
	}
	decider := policy.NewDecider(inputs, active.policy)
	if mode != evidence.Explain { // explain also evaluates CSRs from files
		decider.AssumeValidSignature()
	}
	result := &Evaluation{
		Decision: decider.Decide(), Inputs: inputs, Policy: active.policy, RetryAfter: query.RetryAfter,
	}
	if err := active.runProbes(ctx, query, decider, result); err != nil {
		return nil, err
	}
	return result, nil
}

// runProbes probes every target that could change result, and then decides again.
func (p *pipeline) runProbes(ctx context.Context, q *evidence.Query, decider *policy.Decider,
	result *Evaluation) error {
	proof := q.Facts.Proof
	if proof == nil || result.Verdict == events.Deny {
		return nil
	}
	// A probe can also turn an approval into a hold, if it finds a last certificate or another kubelet.
	isProvisional := proof.RecordUnreadable || len(q.Facts.Claims) > 0
	if result.Verdict == events.Approve && !isProvisional {
		return nil
	}
	var timeout time.Duration
	if q.Mode == evidence.Explain {
		timeout = evidence.ProbeTimeout
	}
	ctx, cancel := evidence.WithHalfTimeout(ctx)
	defer cancel()
	ctx, cancelWait := context.WithTimeout(ctx, timeout)
	defer cancelWait()

	q.Targets = decider.ListProbeTargets()
	if q.Targets.IsEmpty() {
		return nil
	}
	for ; !q.Targets.IsEmpty(); q.Targets = decider.ListProbeTargets() {
		if err := gatherEvidence(ctx, p.probes, q); err != nil {
			return err
		}
	}
	result.Decision = decider.Decide()
	result.Pending = q.Pending && (result.Verdict == events.Hold || isProvisional)
	return nil
}

// Preview returns the verdict that a worker would reach, and creates the SubjectAccessReview only if all other rules
// pass. The findings of a held CSR may therefore omit NotAuthorized.
func (e *Evaluator) Preview(ctx context.Context, csr *kube.CSR, mode evidence.Mode) (*Evaluation, error) {
	result, err := e.EvaluateAsAuthorized(ctx, csr, mode)
	if err != nil || result.Verdict != events.Approve {
		return result, err
	}
	review, err := e.Authorize(ctx, csr)
	result.Inputs.Facts.Review = review
	if review != nil && !review.Allowed {
		result.Decision = policy.Decide(result.Inputs, result.Policy)
	}
	return result, err
}

// EvaluateAsAuthorized evaluates csr as if its SubjectAccessReview were allowed. Its result must never be used to
// approve csr.
func (e *Evaluator) EvaluateAsAuthorized(ctx context.Context, csr *kube.CSR, mode evidence.Mode) (*Evaluation, error) {
	return e.Evaluate(ctx, csr, &events.Review{Allowed: true}, mode)
}
