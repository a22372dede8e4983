package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/block"
	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// Status summarizes the CSRs that are pending, unsigned, being verified or failed. It lists each CSR once.
type Status struct {
	Nodes   int     `json:"nodes"`
	Pending int     `json:"pending"`
	Waiting []Group `json:"waiting"`
	// Unsigned lists the CSRs that are approved but not yet signed.
	Unsigned []Item `json:"unsigned"`
	// Failed lists failed verifications until their Events expire (after an hour by default) or their nodes recover.
	Failed []Item `json:"failed"`
	Pods   *Pods  `json:"pods,omitempty"`
	// Blocks lists the blocked nodes.
	Blocks []block.Status `json:"blocks,omitempty"`

	// Checking and Backlog are read from the record. RecordError is set if that read fails.
	Checking    []Item          `json:"checking"`
	Backlog     *record.Backlog `json:"backlog,omitempty"`
	RecordError string          `json:"recordError,omitempty"`

	// recovered is the set of UIDs of failed CSRs whose node was verified later.
	recovered map[string]bool
}

// Group lists the pending CSRs that have the same first violated rule.
type Group struct {
	Reason   events.Reason `json:"reason"`
	Fix      string        `json:"mend"`
	Requests []Item        `json:"requests"`
}

// Item identifies one CSR in a Status.
type Item struct {
	CSR  string      `json:"csr"`
	Kind events.Kind `json:"kind,omitempty"`
	events.Holder
	Since  time.Time `json:"since"`
	Detail string    `json:"detail,omitempty"`
	// Reasons lists every rule that a pending CSR violates.
	Reasons []events.Reason `json:"reasons,omitempty"`
}

// Pods holds the pod counts of an installation.
type Pods struct {
	Ready int `json:"ready"`
	Total int `json:"total"`
}

func newItem(csr *kube.CSR, detail string) Item {
	return Item{
		CSR: csr.TruncatedName(), Kind: cache.ClassifyCSR(csr), Holder: csr.Holder, Since: csr.CreationTimestamp.UTC(),
		Detail: detail,
	}
}

const (
	// maxReviews limits the SubjectAccessReviews that one GetStatus call creates for a large backlog.
	maxReviews = 300
	// recordTimeout is short because the node being diagnosed may be the reason that the record is unreachable.
	recordTimeout = 1200 * time.Millisecond
)

// GetStatus evaluates every pending CSR. If the record is unreadable, it sets Status.RecordError and does not fail.
func (d *Diagnoser) GetStatus(ctx context.Context, open OpenRecord) (*Status, error) {
	csrs := d.Cache.CSRs.List()
	if slices.ContainsFunc(csrs, (*kube.CSR).IsPending) { // only an evaluation reads the Nodes
		if err := d.Cache.LoadNodes(ctx); err != nil {
			return nil, err
		}
		csrs = d.Cache.CSRs.List() // some may have been decided in the meantime
	}
	s := &Status{Unsigned: []Item{}, Checking: []Item{}}
	var pending []*kube.CSR
	for _, csr := range csrs {
		if csr.IsPending() {
			pending = append(pending, csr)
		} else if csr.Stage() == events.CSRApproved {
			s.Unsigned = append(s.Unsigned, newItem(csr, ""))
		}
	}

	var fromRecord Status
	var recordReader sync.WaitGroup
	recordReader.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, recordTimeout)
		defer cancel()
		fromRecord = readRecord(ctx, d, open)
		if fromRecord.RecordError != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			fromRecord.RecordError = "read record: timed out after " + recordTimeout.String()
		}
	})

	var nodesErr, waitingErr, failedErr, blocksErr error
	s.Pending = len(pending)
	s.Waiting, waitingErr = groupByReason(ctx, d, pending)
	s.Nodes, nodesErr = d.Cache.CountNodes(ctx)
	if pods, err := installation.ListPods(ctx, d.Client, d.Namespace); err == nil && len(pods) > 0 {
		s.Pods = &Pods{Total: len(pods), Ready: len(slices.DeleteFunc(pods, func(p corev1.Pod) bool {
			return !installation.IsReady(p)
		}))}
	}

	s.Blocks, blocksErr = d.ListBlocks(ctx, open)

	recordReader.Wait()
	s.Checking = append(s.Checking, fromRecord.Checking...)
	s.Backlog = fromRecord.Backlog
	s.RecordError = fromRecord.RecordError
	s.Failed, failedErr = listFailures(ctx, d, fromRecord.recovered)
	failedNames := map[string]bool{}
	for _, item := range s.Failed {
		failedNames[item.CSR] = true
	}
	hasFailed := func(item Item) bool { return failedNames[item.CSR] }
	s.Unsigned = slices.DeleteFunc(s.Unsigned, hasFailed)
	s.Checking = slices.DeleteFunc(s.Checking, hasFailed)
	return s, errors.Join(waitingErr, nodesErr, failedErr, blocksErr)
}

func groupByReason(ctx context.Context, d *Diagnoser, pending []*kube.CSR) ([]Group, error) {
	var reviewCount atomic.Int32
	evaluations, err := evaluateCSRs(ctx, pending,
		func(ctx context.Context, csr *kube.CSR, mode evidence.Mode) (*evaluate.Evaluation, error) {
			if reviewCount.Load() >= maxReviews {
				return convertInventoryError(d.Evaluator.EvaluateAsAuthorized(ctx, csr, mode))
			}
			evaluation, err := convertInventoryError(d.Evaluator.Preview(ctx, csr, mode))
			if err == nil && (evaluation.Verdict == events.Approve ||
				slices.Equal(evaluation.Reasons(), []events.Reason{"NotAuthorized"})) {
				reviewCount.Add(1)
			}
			return evaluation, err
		})
	groups := map[events.Reason]Group{}
	for i, evaluation := range evaluations {
		findings := evaluation.Findings
		if evaluation.Verdict == events.Approve {
			findings = []events.Finding{{
				Reason: "NotDecidedYet",
				Fix:    "if this persists, check that a worker is running and that the node is within its quota",
			}}
		}
		if len(findings) == 0 {
			continue
		}
		first := findings[0]
		item := newItem(pending[i], first.Actual)
		item.Reasons = evaluation.Reasons()
		requests := append(groups[first.Reason].Requests, item)
		if general, found := policy.GetGeneralFix(first.Reason); found && len(requests) > 1 {
			first.Fix = general
		}
		groups[first.Reason] = Group{Reason: first.Reason, Fix: first.Fix, Requests: requests}
	}
	return append([]Group{}, slices.SortedFunc(maps.Values(groups), func(a, b Group) int {
		return cmp.Or(cmp.Compare(len(b.Requests), len(a.Requests)), cmp.Compare(a.Reason, b.Reason))
	})...), err
}

// listFailures returns the latest failure of each CSR, newest first.
func listFailures(ctx context.Context, d *Diagnoser, recovered map[string]bool) ([]Item, error) {
	warnings, err := d.Client.Events().List(ctx, metav1.ListOptions{FieldSelector: "source=countersign,reason=Failed"})
	if err != nil {
		return nil, fmt.Errorf("list Events with reason Failed: %w", err)
	}
	slices.SortStableFunc(warnings.Items, func(a, b corev1.Event) int {
		return b.LastTimestamp.Compare(a.LastTimestamp.Time)
	})
	failed := []Item{}
	listed := map[string]bool{}
	for _, warning := range warnings.Items {
		i := Item{CSR: warning.InvolvedObject.Name, Detail: warning.Message}
		uid := string(warning.InvolvedObject.UID)
		csr := d.Cache.CSRs.Get(uid)
		if listed[uid] || recovered[uid] || csr != nil && isIssuedAfterFailure(d, csr, &warning) {
			continue
		} else if csr != nil {
			i = newItem(csr, warning.Message)
		}
		listed[uid] = true
		i.Since = warning.LastTimestamp.UTC()
		failed = append(failed, i)
	}
	return failed, nil
}

// isIssuedAfterFailure reports whether failure is a NeverIssued Event and csr, or a newer CSR for the same identity,
// now has a certificate.
func isIssuedAfterFailure(d *Diagnoser, csr *kube.CSR, failure *corev1.Event) bool {
	return strings.HasPrefix(failure.Message, string(events.NeverIssued)) &&
		slices.ContainsFunc(d.Cache.CSRs.ListApprovedCSRs(cache.GetIdentity(csr)), func(other *kube.CSR) bool {
			return other.Stage() == events.CSRIssued && kube.CompareAge(other, csr) >= 0
		})
}
