package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestStartupValidatesEnvironment(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.assertError(w.audit, w.Dir, "kube-system")
		w.assertError(w.NewCommandAs(deploy.Publisher, "run"), "[certificatesigningrequests/approval], verbs: [update]",
			"[leases], verbs: [get]", "kube-node-lease")
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run", "--probe", "proxy"), "nodes/proxy")
		closedAddress := harness.AllocateAddress()
		w.assertError(harness.NewCountersignCommand(w.WriteKubeconfig(closedAddress, "x"), "run"),
			"https://"+closedAddress)
		w.assertError(harness.NewCountersignCommand(w.WriteKubeconfig(w.Address, "wrong"), "run"), w.Address,
			"kubeconfig")
		// The error names the NATS server without its password.
		worker := w.NewCommandAs(deploy.Worker, "worker", "--nats-url", "nats://user:hunter2@"+closedAddress)
		assertEqual(t, "error contains the password",
			strings.Contains(w.assertExit(2, worker, "NATS", closedAddress).Stderr, "hunter2"), false)

		stateDir := w.Path(strings.Repeat("deep/", 30))
		service := w.StartService("run", "--state-dir", stateDir)
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run", "--state-dir", stateDir), stateDir, "in use")
		w.assertExit(0, harness.NewCountersignCommand("", "audit", "--state-dir", stateDir), "TIME")
		assertEqual(t, "log lines for the signer without an approve permission",
			strings.Count(service.ReadLog(), `"`+certv1.KubeAPIServerClientSignerName+`"`), 1)
		assertEqual(t, "ports that run listens on", countListeningPorts(service), 0)
		assertEqual(t, "ports that the API server listens on", countListeningPorts(w.APIServer), 1)

		cluster := w.SubmitCSR(sample.Request{Kind: events.Cluster, Cluster: "prod"})
		w.WaitForState(w.SubmitCSR(w.AddNode(sample.NewNumberedNode("n", 0)).NewRenewalRequest()).Name, "approved")
		assertEqual(t, "state of a CSR for that signer", harness.GetCSRState(w.GetCSR(cluster.Name)), "pending")

		service.Stop()
		other := w.NewCluster(harness.ClusterOptions{})
		clusterID := w.RunCommand(w.NewKubectl("get", "namespace", "kube-system", "-o", "jsonpath={.metadata.uid}"))
		w.assertError(other.NewCommandAs(deploy.AllInOne, "run", "--state-dir", stateDir), clusterID, "--state-dir")
	})
}

func countListeningPorts(p *harness.Process) (ports int) {
	descriptors := map[string]bool{}
	for _, fd := range harness.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.PID()))) {
		target, _ := os.Readlink(fd)
		descriptors[target] = true
	}
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", p.PID(), table))
		for line := range strings.Lines(string(text)) {
			const state, inode, listening = 3, 9, "0A"
			if fields := strings.Fields(line); fields[state] == listening && descriptors["socket:["+fields[inode]+"]"] {
				ports++
			}
		}
	}
	return ports
}

func TestDryRunPreservesClusterAndQueue(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		natsServers, _ := w.startExternalNATS()
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		weak := node.NewServingRequest()
		weak.Key = "p224"
		valid := w.SubmitCSR(node.NewServingRequest())
		bad := w.SubmitCSR(weak)
		// The auditor's read-only role is sufficient for a dry run.
		w.StartProcess("dry-run", w.NewCommandAs(deploy.Auditor, "run", "--dry-run", "--nats-url", natsServers.URL()))
		w.waitForHistory(valid.Name, "approve")
		w.waitForHistory(bad.Name, "deny:WeakKey")
		for _, o := range w.readRecord() {
			assertEqual(t, "dryrun", o.DryRun, true)
			assertEqual(t, "CSR state", harness.GetCSRState(w.GetCSR(o.Data.CSR)), "pending")
		}
		assertEqual(t, "Events", len(harness.Must(w.Admin.CoreV1().Events("default").List(w.Ctx,
			metav1.ListOptions{FieldSelector: "source=countersign"})).Items), 0)

		w.StartService("worker", "--nats-url", natsServers.URL())
		w.waitForHistory(valid.Name, "approve approve approved")
		w.waitForHistory(bad.Name, "deny:WeakKey deny:WeakKey denied")
	})
}

func TestEveryApprovalReachesFinalOutcome(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{OCM: true, Proxy: true}}, func(w *testEnv) {
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		node := fakeKubelet.RegisterNode(sample.NewNumberedNode("n", 0))
		// The fake kubelet listens on both of these addresses, which the probe must nevertheless reject.
		harness.AssignPrefix(netip.MustParsePrefix("169.254.77.1/32"))
		loopback := w.AddNode(sample.Node{
			Name: "loop", Addresses: []string{"InternalIP=127.0.0.1", "InternalIP=169.254.77.1"},
			Port: fakeKubelet.Port,
		})
		// Each phase shortens only the timeout that it expects to expire.
		service := w.StartService("run", "--issue-timeout", "1s", "--probe", "tls")

		late := harness.Must(fakeKubelet.RequestCertificate(node, "late"))
		signerFailure := w.SubmitCSR(node.NewRenewalRequest())
		manual := w.SubmitCSR(sample.NewNumberedNode("new", 1).NewBootstrapRequest())
		w.waitForHistory(late.Name, "approve approved failed:NeverIssued")
		w.waitForHistory(manual.Name, "hold:NodeNotExpected")
		w.RunCommand(w.NewKubectl("certificate", "deny", manual.Name))
		w.waitForHistory(manual.Name, "hold:NodeNotExpected denied")

		w.waitForHistory(signerFailure.Name, "approve approved failed:NeverIssued")
		failing := w.GetCSR(signerFailure.Name).CertificateSigningRequest
		failing.Status.Conditions = append(failing.Status.Conditions, certv1.CertificateSigningRequestCondition{
			Type: certv1.CertificateFailed, Status: "True", Reason: "NoKey",
		})
		harness.Must(w.CSRs().UpdateStatus(w.Ctx, &failing, metav1.UpdateOptions{}))
		w.waitForHistory(signerFailure.Name, "approve approved failed:NeverIssued failed:SignerFailed")

		w.StartControllers("csrsigning")
		w.waitForHistory(late.Name, "approve approved failed:NeverIssued issued verified")

		service.Stop()
		service = w.StartService("run", "--verify-timeout", "1s", "--probe", "tls")
		// The fake kubelet has no key for this CSR, so it continues to serve the previous certificate.
		previousSerial := harness.Must(w.GetCSR(late.Name).ParseCertificate()).SerialNumber.Text(16)
		assertContains(t, waitForVerificationError(w, node.NewServingRequest()), previousSerial)
		assertContains(t, waitForVerificationError(w, node.NewRenewalRequest()), "Lease")
		local := sample.Request{Kind: events.Serving, Node: loopback.Name, DNS: []string{"loop"}}
		assertContains(t, waitForVerificationError(w, local), "127.0.0.1", "loopback")
		assertContains(t, waitForVerificationError(w, sample.Request{Kind: events.Cluster, Cluster: "prod"}),
			"ManagedCluster")

		// With no route to the node, --probe auto falls back to the API server's proxy.
		service.Stop()
		w.StartService("run", "--verify-timeout", "1s")
		unroutable := w.AddNode(sample.NewNodeAt("far", "192.0.2.77"))
		w.SubmitCSR(unroutable.NewServingRequest())
		assertEqual(t, "the last probe", w.waitForOutcome(events.Failed, unroutable.Name, events.Serving).Data.Probe,
			events.ProbeProxy)
		assertRecordMatchesSchema(w)
	})
}

// waitForVerificationError creates a CSR whose verification must fail, and returns the recorded error.
func waitForVerificationError(w *testEnv, r sample.Request) string {
	name := w.SubmitCSR(r).Name
	w.waitForHistory(name, "approve approved issued failed:NotAnswering")
	return w.ReadOutcomes(w.audit.WithArgs("--csr", name, "--type", "failed"))[0].Data.Error
}
