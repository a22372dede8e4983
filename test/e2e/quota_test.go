package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestQuotaThrottlesFloodWithOneSummary(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		nodes := w.AddNodes("n", 0, 2)
		var newest []string
		for range 60 {
			newest = append(newest, w.SubmitCSR(nodes[0].NewRenewalRequest()).Name)
		}
		harness.RunParallel(100, 8, func(i int) {
			w.SubmitCSR(sample.NewNumberedNode("unexpected", i).NewBootstrapRequest())
		})
		// Another user's CSRs for a node's name must not consume that node's quota.
		valid := w.SubmitCSR(nodes[1].NewServingRequest())
		for range 10 {
			attacker := nodes[1].NewServingRequest()
			attacker.Requester = "mallory"
			attacker.Groups = []string{"apps"}
			w.SubmitCSR(attacker)
		}
		listen := harness.AllocateAddress()
		w.StartService("run", "--approval-quota", "5", "--refusal-quota", "10", "--listen", listen)
		w.WaitForState(valid.Name, "approved")
		w.WaitUntil("every CSR to be processed", func() bool {
			return harness.SumMetric(listen, `countersign_messages_total{queue="decide"`) >= 171
		})

		for _, name := range newest[55:] {
			w.WaitForState(name, "approved")
		}
		for i, name := range newest {
			assertEqual(t, fmt.Sprint("renewal ", i, " is approved"), harness.GetCSRState(w.GetCSR(name)) == "approved",
				i >= 55)
		}
		// Further CSRs are throttled too.
		harness.RunParallel(40, 8, func(int) { w.SubmitCSR(nodes[0].NewRenewalRequest()) })
		harness.RunParallel(40, 8, func(i int) { w.SubmitCSR(sample.NewNumberedNode("late", i).NewBootstrapRequest()) })
		w.WaitUntil("the additional CSRs to be throttled", func() bool {
			return harness.SumMetric(listen, "countersign_throttled_total") >= 55+90+80
		})
		counts := map[string]int{}
		for _, o := range w.readRecord() {
			switch o.Type {
			case events.Throttled:
				counts[string(o.Data.Reason)]++
			case events.Decided:
				counts[string(o.Data.Kind)]++
			}
		}
		assertEqual(t, "renewals decided", counts["renewal"], 5)
		assertEqual(t, "bootstraps decided", counts["bootstrap"], 10)
		for _, quota := range []string{"ApprovalQuota", "RefusalQuota"} {
			if counts[quota] < 1 || counts[quota] > 2 { // two if the test crosses an hour boundary
				t.Errorf("%s summaries: expected 1 or 2, actual %d", quota, counts[quota])
			}
		}
	})
}

func TestQuotaCountsDeletedCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		w.StartService("run", "--approval-quota", "3")
		for range 3 {
			name := w.SubmitCSR(node.NewServingRequest()).Name
			w.waitForHistory(name, "approve approved")
			harness.CheckError(w.CSRs().Delete(w.Ctx, name, metav1.DeleteOptions{}))
			w.waitForHistory(name, "approve approved failed:Deleted")
		}
		fourth := w.SubmitCSR(node.NewServingRequest()).Name
		assertEqual(t, "the quota", w.waitForOutcome(events.Throttled, node.Name, events.Serving).Data.Reason,
			events.ApprovalQuota)
		assertEqual(t, "state of the fourth CSR", harness.GetCSRState(w.GetCSR(fourth)), "pending")
	})
}

func TestQuotaSummarizesExternalApprovals(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		approve := w.NewKubectl("certificate", "approve")
		for range 12 {
			approve = approve.WithArgs(w.SubmitCSR(node.NewRenewalRequest()).Name)
		}
		w.RunCommand(approve)
		listen := harness.AllocateAddress()
		w.StartService("run", "--approval-quota", "1", "--listen", listen)
		w.WaitUntil("every approval to be processed", func() bool {
			return harness.SumMetric(listen, `countersign_messages_total{queue="follow"`) >= 12
		})
		assertEqual(t, "the quota", w.waitForOutcome(events.Throttled, node.Name, events.Renewal).Data.Reason,
			events.FollowQuota)
		assertEqual(t, "approvals recorded", len(w.ReadOutcomes(w.audit.WithArgs("--type", "approved"))), 5)
	})
}

func TestThrottledCSRsCauseNoLeaseReads(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		node := sample.NewNumberedNode("n", 0)
		w.markNodeDown(node)
		harness.RunParallel(100, 8, func(int) { w.SubmitCSR(node.NewBootstrapRequest()) })
		listen := harness.AllocateAddress()
		start := time.Now()
		w.StartService("run", "--refusal-quota", "5", "--listen", listen)
		w.WaitUntil("every CSR to be processed", func() bool {
			return harness.SumMetric(listen, `countersign_messages_total{queue="decide"`) >= 100
		})
		reads := strings.Count(string(harness.Must(os.ReadFile(w.AuditLog))),
			`"requestURI":"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n-0"`)
		// The 5 held CSRs are re-evaluated periodically, so the upper bound grows with the elapsed time.
		if maxReads := 30 + int(time.Since(start).Seconds()); reads < 5 || reads > maxReads {
			t.Errorf("Lease reads for 5 decided CSRs: expected 5 to %d, actual %d", maxReads, reads)
		}
	})
}
