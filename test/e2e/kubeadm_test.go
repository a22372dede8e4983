package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/deploy/image"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// operator runs the documented procedures on a kubeadm cluster.
type operator struct {
	*kubeadmEnv
	workers []*harness.Machine
}

// TestKubeadm covers an installation's lifecycle, from make release to uninstall and upgrade.
func TestKubeadm(t *testing.T) {
	requireKubeadmSupport(t)
	requireSupport(t, harness.CheckPrograms("cosign"))
	previousBinary := requireLastReleaseBinary(t)
	runSerialTest(t, func(r *harness.Harness) {
		lab := r.NewKubeadm(harness.KubeadmOptions{})
		o := &operator{kubeadmEnv: newKubeadmEnv(t, lab)}
		o.workers = []*harness.Machine{lab.JoinNode("worker-1", 21, lab.CreateJoinCommand())}
		o.targets = map[string][]*harness.Machine{
			"# on each node": {lab.ControlPlane, o.workers[0]}, "# on each control-plane node": {lab.ControlPlane},
		}
		r.AddCleanup(o.logClusterOnFailure)
		o.publishRelease(lab.Registry)
		o.installChart()
		o.rotateCertificate()
		o.enableStrictMode()
		o.installPolicy()
		o.resolveHeldCSR()
		o.triggerCertificateProblems()
		o.uninstallChart()
		o.upgradeFromLastRelease(previousBinary)
	})
}

const kubeadmPage = "docs/install-kubeadm.md"

func (o *operator) installChart() {
	o.runSection(kubeadmPage, "1. Install Countersign")
	o.waitForProblem("worker-1", "SelfSigned")
	report := runJSON[checkReport](o.testEnv, 1, o.newAdminCommand("check"))
	o.assertFinding(report, "api-server", "info", "cp-1")
	assertContains(o.t, fmt.Sprint(report), "kubeadm:node-autoapprove-bootstrap")
	o.runSection(kubeadmPage, "2. Have kubelets request certificates")
	o.runSection(kubeadmPage, "3. Have the API server verify kubelets")
	o.WaitFor("an API server that verifies kubelets", func() error {
		result := o.TryCommand(withJSONOutput(o.NewCommandAs(deploy.Auditor, "check")))
		if result.ExitCode != 0 || parseJSON[checkReport](result).hasFinding("api-server", "info") {
			return fmt.Errorf("unexpected check result: %s", result)
		}
		return nil
	})
	o.assertExit(0, o.NewKubectl("-n", "kube-system", "logs", "daemonset/countersign"), `"verified"`)
	o.assertExit(0, o.newAdminCommand("certs"))

	exported := o.WriteFile("record.jsonl", o.RunCommand(o.audit.WithArgs("-o", "json")))
	// The pod can reach the restarted API server only after kube-proxy has synced.
	o.WaitFor("an import", func() error { o.RunCommand(o.newAdminCommand("import", exported)); return nil })
	counts := runJSON[struct{ Added, Known int }](o.testEnv, 0, o.newAdminCommand("import", exported))
	assertEqual(o.t, "outcomes added by a second import", counts.Added, 0)
	assertEqual(o.t, "second import found known outcomes", counts.Known > 0, true)
}

// rotateCertificate installs a serving certificate that is about to expire, which makes the kubelet request a new one.
func (o *operator) rotateCertificate() {
	m := o.workers[0]
	before := len(o.ReadOutcomes(o.audit.WithArgs("--node", m.Name, "--type", "verified")))
	pair := o.signCertificateManually(m, time.Now().Add(time.Hour))
	o.RunCommand(m.NewShellCommand("cat " + pair.Cert + " " + pair.Key +
		" >/var/lib/kubelet/pki/kubelet-server-current.pem; systemctl restart kubelet"))
	o.WaitUntil("the rotation", func() bool {
		return len(o.ReadOutcomes(o.audit.WithArgs("--node", m.Name, "--type",
			"verified"))) > before
	})
	o.assertExit(0, o.newAdminCommand("certs"))
}

func (o *operator) signCertificateManually(m *harness.Machine, notAfter time.Time) harness.KeyPair {
	subject := pkix.Name{CommonName: events.NodePrefix + m.Name, Organization: []string{"system:nodes"}}
	return o.CA.IssueCertificateUntil("manually-signed", subject, notAfter, m.Name, m.Address)
}

func (o *operator) enableStrictMode() {
	o.runSection(kubeadmPage, "4. Let only the nodes that you name join")
	o.assertUnknownNodeRejected("unknown-1")
	o.runSection("docs/joining.md", "With kubeadm")
	o.workers = append(o.workers,
		o.kubeadm.JoinNode("worker-2", 22,
			o.RunCommand(o.newAdminCommand("bootstrap", "--node", "worker-2", "--kubeadm"))))
	o.waitForOutcome(events.Verified, "worker-2", events.Serving)

	o.RunCommand(o.NewKubectl("delete", "clusterrolebinding", "kubeadm:node-autoapprove-bootstrap"))
	o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("kubeadm upgrade apply v" + harness.GetKubernetesVersion() +
		" --yes --certificate-renewal=false --etcd-upgrade=false --patches " + o.Path("patches") +
		harness.IgnorePreflightFlag))
	o.WaitFor("the upgraded cluster", func() error {
		result := o.TryCommand(withJSONOutput(o.newAdminCommand("check")))
		if result.ExitCode != 0 || parseJSON[checkReport](result).hasFinding("api-server", "info") ||
			!strings.Contains(result.Stdout, "node-autoapprove-bootstrap") {
			return fmt.Errorf("unexpected check result: %s", result)
		}
		return nil
	})
	o.assertUnknownNodeRejected("unknown-2")
}

// assertUnknownNodeRejected creates a bootstrap CSR with a shared token, and asserts that the API server rejects
// kube-controller-manager's approval.
func (o *operator) assertUnknownNodeRejected(name string) {
	token := strings.Fields(o.kubeadm.CreateJoinCommand())[4]
	csr, _ := sample.Node{Name: name}.NewBootstrapRequest().Build()
	o.WaitFor("the token", func() (err error) {
		_, err = harness.NewClient(o.WriteKubeconfig(o.Address, token)).CSRs().Create(o.Ctx, csr,
			metav1.CreateOptions{})
		return err
	})
	held := o.waitForOutcome(events.Decided, name, events.Bootstrap).Data
	assertEqual(o.t, "hold reasons", fmt.Sprint(held.Reasons), "[NodeNotExpected]")
	o.WaitUntil("a rejected approval", func() bool { return o.countRejectedApprovals(held.CSR) > 0 })
	assertEqual(o.t, "CSR state", harness.GetCSRState(o.GetCSR(held.CSR)), "pending")
	o.RunCommand(o.NewKubectl("delete", "csr", held.CSR))
}

func (o *operator) installPolicy() {
	o.runSection("docs/policy.md", "Write one")
	o.assertExit(1, o.newUpgradeCommand("--set-file policy="+o.WriteFile("bad.yaml", "version: 1\nnodeGroup: []\n")),
		"nodeGroups")
	o.assertExit(0, o.NewKubectl("-n", "kube-system", "get", "configmap", deploy.PolicyConfigMap, "-o", "yaml"),
		"requireProof")
}

// resolveHeldCSR moves a node to a private address at which a firewall blocks the kubelet port.
func (o *operator) resolveHeldCSR() {
	// Without this range, the hold reason would be NotAllowedByGroup. Changing extraArgs replaces the pod, which is
	// faster than waiting for the kubelet to refresh the policy volume.
	widened := strings.ReplaceAll(readFile(o.Path("policy.yaml")), `ipRanges: [`, `ipRanges: ["10.0.0.0/24", `)
	o.RunCommand(o.newUpgradeCommand("--set 'extraArgs={--check-interval=59m}' --set-file policy=" +
		o.WriteFile("policy.yaml", widened)))

	m := o.workers[0]
	m.Address = "10.0.0.77"
	o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("ip route add 10.0.0.77 dev eth0"))
	o.RunCommand(harness.NewCommand("ip", "route", "add", m.Address, "dev", "machines"))
	o.RunCommand(m.NewShellCommand(`nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }'
nft 'add rule ip wall in tcp dport 10250 drop'
ip address add 10.0.0.77/32 dev eth0
echo KUBELET_EXTRA_ARGS=--node-ip=10.0.0.77 >/etc/default/kubelet
systemctl restart kubelet`))
	var held []events.Outcome
	o.WaitUntil("the hold", func() bool {
		held = o.ReadOutcomes(o.audit.WithArgs("--reason",
			"UnprovenName"))
		return len(held) > 0
	})
	o.replacements = append(o.replacements, "csr-x7k2p", held[0].Data.CSR)
	o.runSection("docs/troubleshooting.md", "Fix a pending CSR")
	o.RunCommand(m.NewShellCommand("nft delete table ip wall"))
	o.WaitUntil("certs to report no problem", func() bool {
		return o.TryCommand(o.newAdminCommand("certs")).ExitCode == 0
	})
}

// waitForProblem waits until certs reports the problem for node, and the service's metric counts it.
func (o *operator) waitForProblem(node, problem string) {
	o.t.Log(time.Now().Format(time.TimeOnly), problem)
	expectedExitCode := 1
	if problem == "NodeGone" {
		expectedExitCode = 0
	}
	o.WaitFor(problem, func() error {
		result := o.TryCommand(o.newAdminCommand("certs", "--problem", problem))
		metrics := o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("curl -s 127.0.0.1:9764/metrics | grep " +
			"^countersign_certificate_problems"))
		if result.ExitCode != expectedExitCode || !strings.Contains(result.Stdout, node) ||
			strings.Contains(metrics, `"`+problem+`"} 0`) {
			return fmt.Errorf("certs: %s\nmetrics: %s", result, metrics)
		}
		return nil
	})
}

func (o *operator) triggerCertificateProblems() {
	sink := &eventSink{address: "192.0.2.1:8443", ids: map[string]bool{}}
	ca := o.NewCA("sink-ca")
	sink.certificate = ca.IssueCertificate("sink", pkix.Name{}, "192.0.2.1")
	sink.startServer(o.testEnv)
	o.RunCommand(harness.NewCommand("ip", "route", "add", "10.244.11.0/24", "via", o.kubeadm.ControlPlane.Address))
	o.RunCommand(o.NewKubectl("-n", "kube-system", "create", "secret", "generic", "sink", "--from-literal",
		"token="+sinkToken))
	o.RunCommand(o.NewKubectl("-n", "kube-system", "create", "configmap", "sink", "--from-file", ca.Cert))
	o.RunCommand(o.newUpgradeCommand("--set 'extraArgs={--check-interval=2s},post.url=https://" + sink.address +
		",post.tokenSecret=sink,post.caConfigMap=sink'"))
	sink.waitForAllOutcomes(o.testEnv)
	o.RunCommand(o.NewKubectl("-n", "kube-system", "delete", "pod", "-l", "app.kubernetes.io/component=post",
		"--wait=false"))

	first := o.workers[0]
	second := o.workers[1]
	installCertificate := func(m *harness.Machine, notAfter time.Time) {
		pair := o.signCertificateManually(m, notAfter)
		o.RunCommand(m.NewShellCommand("cp " + pair.Cert + " /etc/own.crt; cp " + pair.Key + ` /etc/own.key
flags='--rotate-server-certificates=false --tls-cert-file /etc/own.crt --tls-private-key-file /etc/own.key'
echo "KUBELET_EXTRA_ARGS='$flags'" >/etc/default/kubelet
systemctl restart kubelet`))
	}
	installCertificate(second, time.Now().Add(time.Hour))
	o.waitForProblem(second.Name, "RenewalOverdue")
	installCertificate(second, time.Now().Add(-time.Hour))
	o.waitForProblem(second.Name, "Expired")

	// The node gets no certificate for an address that the policy does not allow.
	o.RunCommand(second.NewShellCommand(`ip address add 198.51.100.7/32 dev eth0
echo KUBELET_EXTRA_ARGS=--node-ip=198.51.100.7 >/etc/default/kubelet
systemctl stop kubelet; rm /var/lib/kubelet/pki/kubelet-server-*`))
	o.waitForProblem(second.Name, "Unreachable")
	o.RunCommand(harness.NewCommand("ip", "route", "add", "198.51.100.7", "via", second.Address))
	o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("ip route add 198.51.100.7 via " + second.Address))
	// Patch the Node first: a starting kubelet may request the old addresses before it reports the new one.
	o.RunCommand(o.NewKubectl("patch", "node", second.Name, "--subresource", "status", "--type", "json", "-p",
		`[{"op": "replace", "path": "/status/addresses", "value": [{"type": "InternalIP", "address": "198.51.100.7"}, `+
			`{"type": "Hostname", "address": "`+second.Name+`"}]}]`))
	o.RunCommand(second.NewShellCommand("systemctl start kubelet"))
	o.waitForProblem(second.Name, "NoCertificate")

	second.Destroy()
	o.RunCommand(first.NewShellCommand("ip address add 198.51.100.7/32 dev eth0"))
	o.RunCommand(harness.NewCommand("ip", "route", "replace", "198.51.100.7", "via", first.Address))
	o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("ip route replace 198.51.100.7 via " + first.Address))
	o.waitForProblem(second.Name, "WrongNode")
	o.RunCommand(o.NewKubectl("delete", "node", second.Name))
	o.waitForProblem(second.Name, "NodeGone")
	installCertificate(first, time.Now().Add(20*24*time.Hour))
	o.waitForProblem(first.Name, "Unrecorded")

	o.replacements = append(o.replacements, "SERIAL",
		o.waitForOutcome(events.Issued, "cp-1", events.Serving).Data.Serial)
	for _, heading := range []string{
		"What expires soon?", "Does a node serve a certificate that nobody approved?",
		"Which valid certificates belong to nodes that are gone?", "Who approved this certificate?",
	} {
		o.runSection("docs/audit.md", heading)
	}
	sink.waitForAllOutcomes(o.testEnv)
}

func (o *operator) uninstallChart() {
	o.runSection(kubeadmPage, "Uninstall")
	remaining := o.RunCommand(o.NewKubectl("get", "-A", "-o", "name",
		"secrets,configmaps,services,serviceaccounts,roles,rolebindings,"+
			"clusterroles,clusterrolebindings,validatingwebhookconfigurations,"+
			"validatingadmissionpolicies,validatingadmissionpolicybindings"))
	for line := range strings.Lines(remaining) {
		if strings.Contains(line, "countersign") {
			o.t.Errorf("object remains after uninstall: %s", line)
		}
	}
	o.kubeadm.JoinNode("worker-3", 23, o.kubeadm.CreateJoinCommand())
	o.assertExit(0, o.kubeadm.ControlPlane.NewShellCommand(
		harness.GetBinaryPath()+" audit --state-dir /var/lib/countersign/countersign/*"),
		"verified")
}

func (o *operator) upgradeFromLastRelease(binary string) {
	o.kubeadm.Registry.PushImage("last:release", harness.Must(image.BuildFromBinary(binary, runtime.GOARCH)))
	o.RunCommand(o.NewKubectl("-n", "kube-system", "wait", "--for", "delete", "pod", "-l",
		deploy.AppLabel+"=countersign"))
	o.RunCommand(o.kubeadm.ControlPlane.NewShellCommand("rm -r /var/lib/countersign"))
	o.RunCommand(o.newShellCommand("helm install countersign " + getLastReleaseDirectory() +
		"/deploy/chart -n kube-system --wait --set image.repository=REGISTRY/last,image.tag=release"))
	o.waitForOutcome(events.Verified, "worker-3", events.Serving)
	o.upgradeAndAssertOutcomes(o.readRecord())

	// The earlier release starts an empty record beside the database, and the next upgrade merges the two.
	beforeRollback := o.readRecord()
	o.RunCommand(o.newShellCommand("helm rollback countersign -n kube-system --wait"))
	o.assertExit(0, o.NewKubectl("-n", "kube-system", "rollout", "status", "daemonset/countersign"))
	node := o.AddNode(sample.NewNodeAt("rolled-back", "192.0.2.99"))
	o.SubmitCSR(node.NewServingRequest())
	decided := o.waitForOutcome(events.Decided, node.Name, events.Serving)
	o.upgradeAndAssertOutcomes(append(beforeRollback, decided))
}

// upgradeAndAssertOutcomes upgrades to the release under test, and asserts that its record has the expected outcomes.
func (o *operator) upgradeAndAssertOutcomes(expected []events.Outcome) {
	o.RunCommand(o.newUpgradeCommand("--set image.repository=countersign,image.tag="))
	o.assertExit(0, o.NewKubectl("-n", "kube-system", "rollout", "status", "daemonset/countersign"))
	o.assertExit(0, o.NewKubectl("-n", "kube-system", "logs", "daemonset/countersign"), `"version":"9.9.9"`)
	after := o.RunCommand(o.audit.WithArgs("-o", "json"))
	for _, outcome := range expected {
		assertContains(o.t, after, `"id":"`+outcome.ID+`"`)
	}
	o.assertExit(0, o.newAdminCommand("certs", "worker-3"))
}
