package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestRecordIncludesCertificateOfDeletedCSR(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		nodes := w.AddNodes("n", 0, 300)
		service := w.StartService("run")
		service.Signal(syscall.SIGSTOP)
		harness.RunParallel(len(nodes), 16, func(i int) { w.SubmitCSR(nodes[i].NewServingRequest()) })
		w.StartControllers("csrsigning")
		service.Signal(syscall.SIGCONT)
		w.WaitUntil("every CSR to be signed and deleted", func() bool {
			remaining := w.ListCSRs()
			for _, csr := range remaining {
				if len(csr.Status.Certificate) > 0 {
					harness.CheckError(w.CSRs().Delete(w.Ctx, csr.Name, metav1.DeleteOptions{}))
				}
			}
			return len(remaining) == 0
		})
		w.WaitUntil("every certificate", func() bool {
			return len(w.ReadOutcomes(w.audit.WithArgs("--type", "issued"))) == len(nodes)
		})
	})
}

func TestServiceReportsGapAfterStateDirRemoval(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.Path("state")
		listen := harness.AllocateAddress()
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		service := w.StartService("run", "--state-dir", stateDir, "--listen", listen)
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		w.submitAndWaitForVerdict(node.NewServingRequest(), "approve")
		w.WaitFor("the removal", func() error { return os.RemoveAll(stateDir) })
		csr := w.SubmitCSR(node.NewServingRequest()).Name
		w.WaitForState(csr, "approved")
		w.WaitUntil("the gap", func() bool { return harness.SumMetric(listen, "countersign_record_gaps") == 1 })
		assertEqual(t, "gap cause", listOpenGaps(w, w.audit)[0].Cause, events.GapRemoved)
		assertContains(t, w.TryCommand(w.NewCommandAs(deploy.Auditor, "check", "--state-dir", stateDir)).Stdout,
			string(events.GapRemoved))
		service.Kill()
		w.waitForVerdict(csr, "approve")
		w.assertExit(2, w.audit.WithArgs("--serial", "abc"), string(events.GapRemoved))
		w.assertExit(1, w.audit.WithArgs("--serial", "abc", "--since", time.Now().Add(time.Hour).Format(time.RFC3339)))
	})
}

func TestServiceExitsAfterMountedStateDirRemoval(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		hostPath, mountPath := w.MountHostPath("state")
		service := w.StartService("run", "--state-dir", mountPath)
		w.WaitFor("the removal", func() error { return os.RemoveAll(hostPath) })
		assertEqual(t, "exit code", service.Wait(), 2)
		lines := strings.Split(strings.TrimSpace(service.ReadLog()), "\n")
		assertContains(t, lines[len(lines)-1], mountPath, "no such file or directory")
	})
}

func TestRunWithoutFlagsPreservesRecordLimits(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.Path("state")
		w.StartService("run", "--state-dir", stateDir, "--retention", "0", "--record-size", "20Gi").Stop()
		w.StartService("run", "--state-dir", stateDir, "--dry-run").Stop()
		store := harness.Must(sqlite.OpenFileReader(sqlite.GetPath(stateDir, events.Names{})))
		defer store.Close()
		assertEqual(t, "free bytes exceed the default limit", harness.Must(store.GetInfo(w.Ctx)).FreeBytes > 8<<30,
			true)
	})
}

func TestDurableAuditResumesAfterRestore(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.Path("state")
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		service := w.StartService("run", "--state-dir", stateDir)
		submitHeldCSRs := func(prefix string, count int) {
			for i := range count {
				w.submitAndWaitForVerdict(sample.NewNumberedNode(prefix, i).NewBootstrapRequest(),
					"hold:NodeNotExpected")
			}
		}
		submitHeldCSRs("saved", 1)
		service.Stop()
		w.RunCommand(harness.NewCommand("tar", "-C", stateDir, "-czf", "backup.tar.gz", "."))
		service.Restart()
		submitHeldCSRs("lost", 3)
		w.RunCommand(w.audit.WithArgs("--durable", "siem"))
		service.Stop()
		w.RunCommand(w.NewKubectl("delete", "csr", "--all"))
		harness.CheckError(errors.Join(os.RemoveAll(stateDir), os.Mkdir(stateDir, 0o700)))
		w.RunCommand(harness.NewCommand("tar", "-C", stateDir, "-xzf", "backup.tar.gz"))
		service.Restart()
		submitHeldCSRs("new", 5)
		result := w.assertExit(0, w.audit.WithArgs("--durable", "siem", "-o", "json"), "warning")
		assertEqual(t, "new outcomes exported", strings.Count(result.Stdout, "\n"), 5)
		assertContains(t, result.Stdout, `"node":"new-0"`, `"node":"new-4"`)
	})
}

func TestFullRecordThrottlesReviewsAndDefersVerification(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.Path("state")
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		// The filler outcomes leave less than 128 KiB under the size limit, which the decisions alone exceed.
		filler := events.New(events.Approved, events.Data{Kind: events.Serving, Message: strings.Repeat("x", 8<<10)})
		w.RunCommand(newImportCommand(stateDir, generateExport(getOutcomeSource(w), filler, 106)))
		nodes := w.AddNodes("n", 0, 200)
		harness.RunParallel(len(nodes), 16, func(i int) { w.SubmitCSR(nodes[i].NewServingRequest()) })
		w.StartControllers("csrsigning")
		listen := harness.AllocateAddress()
		flags := []string{"--state-dir", stateDir, "--listen", listen, "--verify-timeout", "1s"}
		service := w.StartService("run", append(flags, "--record-size", "1Mi", "--concurrency", "8")...)
		waitForRetries := func(count float64) {
			const retried = `countersign_messages_total{queue="decide",result="retried"`
			target := harness.SumMetric(listen, retried) + count
			w.WaitUntil("retried decisions", func() bool { return harness.SumMetric(listen, retried) >= target })
		}
		countReviews := func() int {
			return strings.Count(string(harness.Must(os.ReadFile(w.AuditLog))), `"resource":"subjectaccessreviews"`)
		}
		w.waitForMetric(listen, "countersign_record_writable", 0)
		start := time.Now()
		initialCount := countReviews()
		waitForRetries(300)
		// One decision is admitted each second, in addition to those that were in flight.
		actual := countReviews() - initialCount
		if limit := 20 + int(time.Since(start).Seconds()); actual > limit {
			t.Errorf("reviews during 300 retries: expected at most %d, actual %d", limit, actual)
		}
		service.Stop()

		w.StartService("run", append(flags, "--record-size", "100Mi")...)
		var failed []events.Outcome
		w.WaitUntil("every verification to fail", func() bool {
			failed = w.ReadOutcomes(w.audit.WithArgs("--reason", "NotAnswering"))
			return len(failed) == len(nodes)
		})
		slices.SortFunc(failed, func(a, b events.Outcome) int { return a.Data.Attempts - b.Data.Attempts })
		assertEqual(t, "every node was probed at least 3 times", failed[0].Data.Attempts >= 3, true)
		// A delivery that is deferred because the record is full does not count as an attempt. The trace also includes
		// the failed outcome's error.
		last := failed[len(failed)-1].Data
		w.WaitUntil("the trace to have each counted attempt", func() bool {
			trace := w.RunCommand(
				harness.NewCountersignCommand("", "replay", "--state-dir", stateDir, "--trace", "--csr", last.CSR))
			return strings.Count(trace, "connection refused") > last.Attempts
		})
	})
}
