package diagnose

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
)

const approversCheck = "approvers"

// CheckApprovers reports other approvers that approved or denied a CSR of a supported kind, in the cluster or in the
// last 24 hours of the record. It also reports the RBAC bindings that enable kube-controller-manager's approver.
func (d *Diagnoser) CheckApprovers(ctx context.Context, open OpenRecord) []Finding {
	var approvals []events.Data
	for _, csr := range d.Cache.CSRs.List() {
		if c := csr.ApprovalCondition(); c != nil {
			approvals = append(approvals,
				events.Data{Kind: cache.ClassifyCSR(csr), Reason: events.Reason(c.Reason), Manager: csr.Manager})
		}
	}
	r, err := open(ctx)
	for _, t := range []events.Type{events.Approved, events.Denied} {
		if err == nil {
			err = r.Read(ctx, record.Query{Types: []events.Type{t}, Since: time.Now().Add(-24 * time.Hour)},
				func(e *record.Entry) error { approvals = append(approvals, e.Data); return nil })
		}
	}

	approversByFinding := map[Finding][]string{}
	var order []Finding
	for _, approval := range approvals {
		if events.IsCountersignReason(string(approval.Reason)) &&
			cmp.Or(approval.Manager, kube.FieldManager) == kube.FieldManager {
			continue
		}
		f := classifyApprover(d, &approval)
		if approversByFinding[f] == nil {
			order = append(order, f)
		}
		approversByFinding[f] = append(approversByFinding[f],
			cmp.Or(approval.Manager, "unknown field manager")+" ("+string(approval.Reason)+")")
	}
	var findings []Finding
	for _, f := range order {
		f.Detail += ": " + formatNames(approversByFinding[f])
		findings = append(findings, f)
	}
	if len(findings) == 0 {
		period := "the last 24h"
		if err != nil || time.Since(r.StartTime()) < 24*time.Hour || !isRecordComplete(ctx, r, 24*time.Hour) {
			period = "the available history"
		}
		findings = append(findings,
			Finding{approversCheck, OK, "no CSR was approved or denied by another approver in " + period, ""})
	}
	return append(findings, d.checkAutoApproval(ctx)...)
}

// isRecordComplete reports whether r is fully readable and has no open gap in the most recent period.
func isRecordComplete(ctx context.Context, r *record.Record, period time.Duration) bool {
	gaps, err := r.ListOpenGaps(ctx, &record.Query{Since: time.Now().Add(-period)})
	return len(gaps) == 0 && err == nil && r.CheckCompleteness(ctx) == nil
}

func classifyApprover(d *Diagnoser, approval *events.Data) Finding {
	platform := d.Cache.Nodes.Platform()
	switch automatic := platform.IsBuiltInApproval(string(approval.Reason)); {
	case strings.HasPrefix(string(approval.Reason), "Kubectl"):
		return Finding{
			approversCheck, Warning, "CSRs were approved or denied manually",
			"list them with countersign audit --type approved,denied",
		}
	case approval.Kind == events.Cluster:
		return Finding{
			approversCheck, gradePolicyBypass(len(d.Evaluator.Policy().Clusters) > 0),
			"the OCM hub auto-approves managed cluster CSRs, including those that Countersign would hold",
			"disable the hub's auto-approval to enforce the policy",
		}
	case automatic && platform != "":
		return Finding{approversCheck, Info,
			string(platform) + "'s built-in approver approved CSRs, which is expected", ""}
	case automatic && approval.Kind != events.Serving:
		return Finding{approversCheck, Info, "kube-controller-manager approved client CSRs", ""}
	}
	return Finding{approversCheck, Fault, "another approver is competing with Countersign",
		"remove the other approver unless it is part of the platform: the first approval or denial takes effect"}
}

// gradePolicyBypass grades an approver that bypasses the rules: Fault if the policy restricts the CSRs that it
// approves, and Info otherwise.
func gradePolicyBypass(restrictedByPolicy bool) Grade {
	if restrictedByPolicy {
		return Fault
	}
	return Info
}
