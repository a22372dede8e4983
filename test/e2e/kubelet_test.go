package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

const verifiedHistory = "approve approved issued verified"

// startKubeadmControllers starts the signer and the client CSR approver, configured as by kubeadm.
func (w *testEnv) startKubeadmControllers() {
	w.AutoApproveBootstrap()
	w.StartControllers("csrapproving,csrsigning")
}

// assertNodeJoins asserts that the host's running kubelet gets both certificates, and that both are verified.
func (w *testEnv) assertNodeJoins(host *harness.Host, probe events.Probe) {
	w.WaitFor("the kubelet's /healthz", host.CheckHealth)
	w.assertExit(0, w.NewKubectl("get", "--raw", "/api/v1/nodes/"+host.Name+"/proxy/healthz"), "ok")
	verified := w.waitForOutcome(events.Verified, host.Name, events.Serving)
	assertEqual(w.t, "the probe", verified.Data.Probe, probe)
	// A kubelet may create its CSR before its Node is in a worker's cache.
	history := strings.TrimPrefix(sample.FormatHistory(w.readRecord(), verified.Data.CSR), "hold:NodeNotFound ")
	assertEqual(w.t, "serving CSR history", history, verifiedHistory)
	assertEqual(w.t, "the approval's reason", w.GetCSR(verified.Data.CSR).ApprovalCondition().Reason,
		events.ApprovedReason)

	bootstrap := w.waitForOutcome(events.Verified, host.Name, events.Bootstrap)
	assertEqual(w.t, "the bootstrap's probe", bootstrap.Data.Probe, events.ProbeHeartbeat)
}

func TestKubeletJoinsCluster(t *testing.T) {
	t.Parallel()
	for flag, probe := range map[string]events.Probe{"auto": events.ProbeTLS, "proxy": events.ProbeProxy} {
		t.Run(string(probe), func(t *testing.T) {
			runWithKubelet(t, harness.ClusterOptions{Grants: deploy.Options{Proxy: flag == "proxy"}},
				func(w *testEnv, host *harness.Host) {
					w.startKubeadmControllers()
					service := w.StartService("run", "--probe", flag)
					host.StartKubelet()
					w.assertNodeJoins(host, probe)
					assertEqual(t, "field manager of the bootstrap approval",
						w.waitForOutcome(events.Approved, host.Name,
							events.Bootstrap).Data.Manager, "kube-controller-manager")

					table := w.assertExit(0, w.audit, "decided", "approve", "verified", w.Dir).Stdout
					assertEqual(t, "exit code after SIGTERM", service.Stop(), 0)
					assertEqual(t, "audit table after shutdown", w.RunCommand(w.audit), table)
				})
		})
	}
}

func TestKubeletRenewsClientCertificate(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		// kube-controller-manager approves only the bootstrap CSR, so that it cannot approve the renewal first.
		w.AutoApproveBootstrap()
		approver := w.StartControllers("csrapproving")
		host.StartKubelet()
		w.WaitUntil("the bootstrap's approval", func() bool {
			return len(w.ListCSRs()) > 0 && harness.GetCSRState(w.ListCSRs()[0]) == "approved"
		})
		approver.Kill()
		w.StartService("run", "--approval-quota", "1000")
		w.StartControllers("csrsigning", "--cluster-signing-duration", "50s")

		verified := w.waitForOutcome(events.Verified, host.Name, events.Renewal)
		assertEqual(t, "the probe", verified.Data.Probe, events.ProbeHeartbeat)
		assertEqual(t, "the history",
			strings.TrimPrefix(sample.FormatHistory(w.readRecord(), verified.Data.CSR), "hold:NodeNotFound "),
			verifiedHistory)
	})
}

func TestStoppedKubeletFailsVerification(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		w.startKubeadmControllers()
		kubelet := host.StartKubelet()
		w.WaitUntil("the serving request", func() bool {
			return slices.ContainsFunc(w.ListCSRs(), func(csr *kube.CSR) bool {
				return slices.Contains(csr.Names, host.Address)
			})
		})
		kubelet.Kill()
		w.StartService("run", "--verify-timeout", "8s")

		failed := w.waitForOutcome(events.Failed, host.Name, events.Serving)
		assertEqual(t, "the history", sample.FormatHistory(w.readRecord(), failed.Data.CSR),
			"approve approved issued failed:NotAnswering")
		assertContains(t, failed.Data.Error, host.Address, "connection refused")
		if failed.Data.Attempts < 3 {
			t.Errorf("verification attempts: expected at least 3, actual %d", failed.Data.Attempts)
		}
		waitForEvent(w, failed.Data.CSR, "Failed", "connection refused")
	})
}
