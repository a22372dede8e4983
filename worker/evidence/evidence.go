// Package evidence defines the interface between the evaluator and the sources of facts in its subpackages.
package evidence

import (
	"cmp"
	"context"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence/network"
	"github.com/countersign/countersign/worker/policy"
)

// Source adds one type of evidence to a Query. It must be safe for concurrent use.
type Source interface {
	// Gather writes to q.Facts, which is recorded with the decision and is all that the rules can read. It does nothing
	// for a CSR that needs no such evidence. An error means that no decision can be made, and the evaluation is
	// retried.
	Gather(ctx context.Context, q *Query) error
}

// SourceFunc adapts a function to the Source interface.
type SourceFunc func(context.Context, *Query) error

// Gather calls f.
func (f SourceFunc) Gather(ctx context.Context, q *Query) error { return f(ctx, q) }

// Query is the state of one evaluation while evidence is gathered.
type Query struct {
	CSR    *kube.CSR
	Policy *policy.Policy
	Mode   Mode
	// Facts has the evidence of the preceding sources.
	Facts *events.Facts
	// Targets are the addresses and DNS names that the rules need probed. They are set only for probe sources.
	Targets policy.ProbeTargets
	// Pending is set by a probe source if a result is not available yet.
	Pending bool
	// RetryAfter, if not zero, is the time after which a fact may change without any watch event.
	RetryAfter time.Duration
}

// LimitRetryAfter lowers q.RetryAfter to delay, which must be positive.
func (q *Query) LimitRetryAfter(delay time.Duration) {
	q.RetryAfter = min(delay, cmp.Or(q.RetryAfter, delay))
}

// NodeName returns the node that the CSR names, or "" if it names none.
func (q *Query) NodeName() string { return q.CSR.Holder.Node }

// HasRule reports whether the kind of the CSR has the rule with reason. A source gathers evidence only for the kinds
// that have a rule that reads it.
func (q *Query) HasRule(reason events.Reason) bool {
	return policy.LookupKind(cache.ClassifyCSR(q.CSR)).HasRule(reason)
}

// IsFromNodeOrRequester reports whether the requester is the node itself, or is listed by one of its node groups. It
// reads q.Facts.Node.
func (q *Query) IsFromNodeOrRequester() bool {
	return cache.GetIdentity(q.CSR).SelfRequested ||
		q.Policy.IsGroupRequester(q.CSR.Spec.Username, q.NodeName(), q.Facts)
}

// Mode selects whether an evaluation waits for probes, and how it treats an unreadable record.
type Mode int

// Only Decide fails if the record is unreadable. The other modes fall back to the certificate that the kubelet serves.
const (
	// Decide is for workers. It never waits for a probe: the CSR is queued again when the result arrives.
	Decide Mode = iota
	// Explain is for the webhook and for commands that evaluate one CSR. It waits up to ProbeTimeout.
	Explain
	// Survey is for commands that evaluate many CSRs. It does not wait, and the caller retries pending evaluations.
	Survey
)

// ProbeTimeout is the longest wait for one TLS handshake or DNS lookup.
const ProbeTimeout = network.DialTimeout + time.Second

// WithHalfTimeout returns a context that expires after half of the time remaining in ctx, which reserves the other half
// for the caller's later steps.
func WithHalfTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return context.WithCancel(ctx)
}
