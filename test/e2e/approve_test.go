package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func (w *testEnv) newApproveCommand(args ...string) harness.Command {
	return w.NewCommandAs(deploy.AllInOne, "approve", "--policy", "none").WithArgs(args...)
}

// waitForSteps reruns approve with a short timeout until it exits with code 1 and reports the expected step for each
// node. The command is idempotent, so each run continues where the previous one timed out.
func waitForSteps(w *testEnv, approve harness.Command, stdin string,
	expected map[string]string) map[string]nodeReport {
	reports := map[string]nodeReport{}
	w.WaitFor(fmt.Sprint("approve to report the steps ", expected), func() error {
		approve.Stdin = strings.NewReader(stdin)
		result := w.TryCommand(withJSONOutput(approve).WithArgs("--timeout", "1s"))
		nodes := parseJSON[approveReport](result).Nodes
		actual := map[string]string{}
		for _, node := range nodes {
			reports[node.Node] = node
			actual[node.Node] = node.Step
		}
		if result.ExitCode != 1 || len(nodes) != len(expected) || !maps.Equal(actual, expected) {
			return fmt.Errorf("unexpected result: %s", result)
		}
		return nil
	})
	return reports
}

func TestApproveJoinsKubelet(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		w.StartControllers("csrsigning,nodelifecycle", "--node-monitor-grace-period", "8s", "--node-monitor-period",
			"1s")
		unselected := w.SubmitCSR(w.AddNode(sample.NewNumberedNode("unnamed", 0)).NewServingRequest())
		host.LeaseSeconds = 4

		// approve starts before the kubelet does.
		command := w.StartProcess("approve", w.newApproveCommand("node/REAL-1"))
		kubelet := host.StartKubelet()
		assertEqual(t, "exit code", command.Wait(), 0)
		harness.CheckError(host.CheckHealth())
		for _, kind := range []events.Kind{events.Bootstrap, events.Serving} {
			assertEqual(t, "approval reason", w.waitForOutcome(events.Approved, host.Name, kind).Data.Reason,
				events.ApprovedReason)
		}
		assertEqual(t, "state of an unselected node's CSR", harness.GetCSRState(w.GetCSR(unselected.Name)), "pending")
		w.waitForOutcome(events.Verified, host.Name, events.Serving)
		assertEqual(t, "changed by the second run",
			runJSON[approveReport](w, 0, w.newApproveCommand(host.Name)).Changed, false)

		// A working node is not modified, and an attacker's bootstrap CSR for its name is held.
		attacker := w.SubmitCSR(sample.Node{Name: host.Name}.NewBootstrapRequest())
		w.assertExit(0, w.newApproveCommand(host.Name), "NodeIsLive")
		w.waitForHistory(attacker.Name, "hold:NodeIsLive")

		// Both certificates expire while the node is powered off.
		w.WaitUntil("a Lease", func() bool {
			return w.TryCommand(w.NewKubectl("-n", "kube-node-lease", "get", "lease", host.Name)).ExitCode == 0
		})
		kubelet.Kill()
		w.RunCommand(w.NewKubectl("delete", "csr", "--all"))
		expired := w.CA.IssueCertificateUntil("expired", pkix.Name{CommonName: events.NodePrefix + host.Name,
			Organization: []string{"system:nodes"}}, time.Now().Add(-time.Hour), host.Address)
		for _, file := range []string{"kubelet-client-current.pem", "kubelet-server-current.pem"} {
			harness.CheckError(os.WriteFile(host.Path("pki/"+file),
				append(harness.Must(os.ReadFile(expired.Cert)), harness.Must(os.ReadFile(expired.Key))...), 0o600))
		}
		waitForSteps(w, w.newApproveCommand(host.Name), "", map[string]string{host.Name: "no client request"})
		kubelet.Restart()
		rejoin := runJSON[approveReport](w, 0, w.newApproveCommand(host.Name))
		assertEqual(t, "approved CSRs", len(rejoin.Nodes[0].Changes), 2)
		harness.CheckError(host.CheckHealth())
	})
}

func TestCommandsReportSelfSignedKubelet(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		w.StartControllers("csrsigning")
		host.SelfSigned = true
		host.StartKubelet()
		node := runJSON[approveReport](w, 0, w.newApproveCommand(host.Name)).Nodes[0]
		assertEqual(t, "serving certificate state", node.Serves.State, "self-signed")
		assertContains(t, strings.Join(node.Notes, "\n"), "serverTLSBootstrap")
		report := runJSON[checkReport](w, 1, w.NewCommandAs(deploy.Auditor, "check"))
		w.assertFinding(report, "kubelets", "fault", host.Name, "serverTLSBootstrap")
		w.assertFinding(report, "signer", "ok")

		// The API server verifies kubelet certificates, so the proxy probe also detects a self-signed one.
		proxied := harness.NewCountersignCommand(w.AdminConfig, "approve", host.Name, "--probe", "proxy")
		node = runJSON[approveReport](w, 0, proxied).Nodes[0]
		assertEqual(t, "serving certificate state through the proxy", node.Serves.State, "self-signed")
	})
}

func TestApproveReportsStepPerNode(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		quiet := fakeKubelet.RegisterNode(sample.NewNumberedNode("quiet", 0))
		unsigned := fakeKubelet.RegisterNode(sample.NewNumberedNode("unsigned", 2))
		odd := sample.NewNumberedNode("odd", 1)
		odd.Addresses = append(odd.Addresses, "ExternalDNS=shop.example")
		harness.Must(fakeKubelet.RequestCertificate(fakeKubelet.RegisterNode(odd), "odd"))
		harness.Must(fakeKubelet.RequestCertificate(unsigned, "unsigned"))
		weak := w.AddNode(sample.NewNumberedNode("weak", 3)).NewServingRequest()
		weak.Key = "p224"
		w.SubmitCSR(weak)

		dryRun := runJSON[approveReport](w, 0, w.newApproveCommand("--dry-run", unsigned.Name))
		assertEqual(t, "dry run changes", fmt.Sprint(dryRun.Nodes[0].Changes), "[{unsigned serving approve}]")
		assertEqual(t, "CSR state after a dry run", harness.GetCSRState(w.GetCSR("unsigned")), "pending")
		nodeList := "\ufeff# rack 1\r\nABSENT, " + quiet.Name +
			"\r\n\r\nnode/odd-1 # the shop\r\nunsigned-2\r\nweak-3\r\nabsent\r\n"
		reports := waitForSteps(w, w.newApproveCommand("-f", "-"), nodeList, map[string]string{
			"absent": "no client request", "quiet-0": "no serving request", "odd-1": "held",
			"unsigned-2": "never issued", "weak-3": "denied",
		})
		assertContains(t, reports["absent"].Detail, "countersign bootstrap")
		assertContains(t, reports["odd-1"].Detail, "UnrelatedName", "shop.example")

		w.StartControllers("csrsigning")
		unroutable := w.AddNode(sample.NewNodeAt("far", "192.0.2.9"))
		w.SubmitCSR(unroutable.NewServingRequest())
		reports = waitForSteps(w, w.newApproveCommand("far"), "", map[string]string{"far": "not answering"})
		assertContains(t, reports["far"].Detail, "network is unreachable")

		// Overriding a different rule has no effect. A running service records who overrode the violated rule.
		waitForSteps(w, w.newApproveCommand("odd-1", "--override", "ReservedName", "--why", "x"), "",
			map[string]string{"odd-1": "held"})
		w.StartService("run", "--state-dir", w.Path("service"))
		w.assertExit(0, w.newApproveCommand("odd-1", "--override", "unrelatedname", "--why", "public DNS name"))
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))
		w.audit = w.audit.WithArgs("--state-dir", w.Path("service"))
		const approver = "system:serviceaccount:kube-system:countersign"
		assertContains(t, w.waitForOutcome(events.Approved, "odd-1", events.Serving).Data.Message,
			approver, "UnrelatedName", "public DNS name")
		for _, audit := range []harness.Command{w.audit, w.NewCommandAs(deploy.Auditor, "audit")} {
			table := w.assertExit(0, audit.WithArgs("--overridden"), approver, "UnrelatedName",
				"public DNS name").Stdout
			assertEqual(t, "rows about odd-1", strings.Count(table, "node/odd-1"), strings.Count(table, "node/"))
			w.assertExit(0, audit.WithArgs("--overridden", "-o", "csv"), ",UnrelatedName,public DNS name,\n")
		}
	})
}

// Ansible runs one approve command per host concurrently, all with the same state directory.
func TestConcurrentApprovesShareStateDir(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		var commands []*harness.Process
		for i := range 3 {
			node := fakeKubelet.RegisterNode(sample.NewNumberedNode("n", i))
			commands = append(commands,
				w.StartProcess("approve", w.newApproveCommand(node.Name, "--log-level", "debug")))
			commands[i].WaitForLog(w.Dir) // the default state directory is under $HOME
		}
		for i, command := range commands {
			node := sample.NewNumberedNode("n", i)
			harness.Must(fakeKubelet.RequestCertificate(node, node.Name))
			assertEqual(t, "exit code", command.Wait(), 0)
		}
		w.waitForInvariants(false)
	})
}

func TestApproveSkipsAbandonedCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		node := fakeKubelet.RegisterNode(sample.NewNumberedNode("n", 0))
		harness.RunParallel(120, 8, func(int) { w.SubmitCSR(node.NewBootstrapRequest()) })
		harness.Must(fakeKubelet.RequestCertificate(node, "serving"))
		w.assertExit(0, w.newApproveCommand(node.Name, "--timeout", harness.WaitTimeout.String()))
		w.assertError(w.NewCommandAs(deploy.AllInOne, "approve", node.Name),
			"kube-system/"+deploy.PolicyConfigMap, "--policy none")
	})
}
