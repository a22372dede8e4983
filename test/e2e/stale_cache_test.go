package e2e

import (
	"crypto/x509"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestServiceDetectsEtcdRestore(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		valid := w.AddNode(sample.NewNodeAt("valid", "192.0.2.2"))
		w.AddNode(sample.NewNodeAt("attacker", "192.0.2.3"))
		restore := w.SnapshotEtcd()
		w.StartService("run")
		w.AddNodes("before", 0, 300)
		w.submitAndWaitForVerdict(valid.NewServingRequest(), "approve")

		restore()
		w.AddNode(sample.NewNodeAt("owner", "192.0.2.9"))
		w.WaitForState(w.SubmitCSR(valid.NewServingRequest()).Name, "approved")
		w.AddNodes("after", 0, 400) // the cluster's resourceVersion exceeds its value before the restore
		w.submitAndWaitForVerdict(w.AddNode(sample.NewNodeAt("attacker", "192.0.2.9")).NewServingRequest(),
			"hold:NameOfAnotherNode")
	})
}

func TestServiceRecordsReissueAfterEtcdRestore(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		name := w.SubmitCSR(w.AddNode(sample.NewNodeAt("a", "192.0.2.1")).NewServingRequest()).Name
		restore := w.SnapshotEtcd()
		signer := w.StartControllers("csrsigning")
		service := w.StartService("run", "--verify-timeout", "1s")
		w.waitForHistory(name, "approve approved issued failed:NotAnswering")
		first := harness.Must(w.GetCSR(name).ParseCertificate())
		service.Stop()

		restore()
		signer.Restart()
		service.Restart()
		w.WaitUntil("a second certificate", func() bool { return len(w.GetCSR(name).Status.Certificate) > 0 })
		for _, certificate := range []*x509.Certificate{first, harness.Must(w.GetCSR(name).ParseCertificate())} {
			w.WaitUntil("the issued outcome", func() bool {
				return len(w.ReadOutcomes(w.audit.WithArgs("--serial", certificate.SerialNumber.Text(16), "--type",
					"issued"))) > 0
			})
		}
		assertEqual(t, "certificates in the record", len(w.ReadOutcomes(w.audit.WithArgs("--type", "issued"))), 2)
	})
}

func TestServiceReservesNewAPIServerAddress(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartService("run")
		node := w.AddNode(sample.NewNodeAt("n", "192.0.2.200"))
		w.IssueServingCertificate("192.0.2.200")
		w.WaitUntil("the service to see the new certificate", func() bool {
			neverApproved := node.NewServingRequest()
			neverApproved.DNS = []string{"unlisted"}
			name := w.SubmitCSR(neverApproved).Name
			waitForEvent(w, name, "Held")
			return len(w.ReadOutcomes(w.audit.WithArgs("--reason", "ReservedName"))) > 0
		})
		w.submitAndWaitForVerdict(node.NewServingRequest(), "hold:ReservedName")
	})
}

func TestApproveFindsPolicyInAnyNamespace(t *testing.T) {
	requireSupport(t, harness.CheckPrograms("helm"))
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		policy := "version: 1\nnodeGroups: [{name: workers, nodes: [w-*], ipRanges: [192.0.2.0/28]}]"
		w.RunCommand(w.newHelmCommand("install", "countersign", getChartPath(), "-n", "security", "--create-namespace",
			"--set-file", "policy="+w.WriteFile("policy.yaml", policy)))
		name := w.SubmitCSR(w.AddNode(sample.NewNodeAt("w-1", "203.0.113.9")).NewServingRequest()).Name
		approve := harness.NewCountersignCommand(w.AdminConfig, "approve", "w-1", "--timeout", "1s")
		result := w.assertExit(1, withJSONOutput(approve), "security/"+deploy.PolicyConfigMap)
		node := parseJSON[approveReport](result).Nodes[0]
		assertEqual(t, "step", node.Step, "held")
		assertContains(t, node.Detail, "NotAllowedByGroup")
		assertEqual(t, "CSR state", harness.GetCSRState(w.GetCSR(name)), "pending")
	})
}
