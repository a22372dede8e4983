package e2e

import (
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/cache"
)

const (
	expiredNodePage     = "docs/expired-node.md"
	bootstrapConfigPath = "/etc/kubernetes/bootstrap-kubelet.conf"
)

// runRunbookSection runs a section of the expired-node page for the machine m, which the page calls documentedName.
func (e *kubeadmEnv) runRunbookSection(heading, documentedName string, m *harness.Machine) {
	remoteShell := "'" + strings.Join(m.NewShellCommand(`eval "$0"`).Args, "' '") + "'"
	runner := e.docsRunner
	runner.replacements = slices.Concat(e.replacements,
		[]string{"ssh root@" + documentedName, remoteShell, documentedName, m.Name})
	runner.runSection(expiredNodePage, heading)
}

func (e *kubeadmEnv) isNodeReady(name string) bool {
	return kube.TrimNode(harness.Must(e.Admin.Nodes().Get(e.Ctx, name, metav1.GetOptions{}))).IsReady()
}

// joinAndStopWorker joins a machine, and stops its kubelet as soon as it has both certificates.
func (e *kubeadmEnv) joinAndStopWorker(name string) *harness.Machine {
	m := e.kubeadm.JoinNode(name, e.kubeadm.AllocateHostNumber(),
		e.RunCommand(e.newAdminCommand("bootstrap", "--node", name, "--kubeadm")))
	e.joined = append(e.joined, m)
	e.waitForOutcome(events.Issued, name, events.Serving)
	e.RunCommand(m.NewShellCommand("systemctl stop kubelet"))
	return m
}

func testExpiredWorkersRecover(e *kubeadmEnv) {
	// A kubelet renews such a short-lived certificate every second, so the test needs a higher approval quota.
	e.RunCommand(e.newUpgradeCommand("--set webhook.strict=true --set 'extraArgs={--approval-quota=500}'"))
	e.kubeadm.RestartControllerManager("--cluster-signing-duration=30s")
	automatic := e.joinAndStopWorker("expired-1")
	manual := e.joinAndStopWorker("expired-2")
	e.kubeadm.RestartControllerManager()
	e.runRunbookSection("Let nodes recover by themselves", "worker-7", automatic)

	for _, m := range []*harness.Machine{automatic, manual} {
		e.waitForOutput("countersign explain node/"+m.Name, "client certificate expired: serial")
	}
	e.assertExit(1, e.newAdminCommand("explain", "node/"+manual.Name), "expired at 20", bootstrapConfigPath)
	e.assertFinding(runJSON[checkReport](e.testEnv, 1, e.newAdminCommand("check")), "kubelets", "fault",
		"expired client certificate", manual.Name+" (expired at 20")

	started := time.Now()
	e.RunCommand(automatic.NewShellCommand("systemctl start kubelet"))
	e.WaitUntil(automatic.Name+" to be Ready", func() bool { return e.isNodeReady(automatic.Name) })
	e.t.Logf("%s was Ready %s after its kubelet started", automatic.Name, time.Since(started))
	// A history without a hold shows that only the kubelet's startup delayed the recovery.
	e.waitForHistory(e.waitForOutcome(events.Decided, automatic.Name, events.Recovery).Data.CSR, verifiedHistory)

	e.runRunbookSection("Recover a worker that has no recovery token", "worker-7", manual)
	for _, m := range []*harness.Machine{automatic, manual} {
		e.waitForOutput("countersign explain node/"+m.Name, "working: kubelet serves")
	}

	// The token cannot get a second certificate, and is revoked with its Node.
	token := harness.NewClient(e.WriteFile("recovery.conf",
		e.RunCommand(automatic.NewShellCommand("cat "+bootstrapConfigPath))))
	second, _ := sample.Node{Name: automatic.Name}.NewBootstrapRequest().Build()
	second = harness.Must(token.CSRs().Create(e.Ctx, second, metav1.CreateOptions{}))
	e.waitForHistory(second.Name, "hold:NodeIsLive,CertificateNotExpired")
	e.RunCommand(automatic.NewShellCommand("systemctl stop kubelet"))
	e.RunCommand(e.NewKubectl("delete", "node", automatic.Name))
	e.WaitUntil("the token to be revoked", func() bool {
		_, err := token.CSRs().Get(e.Ctx, second.Name, metav1.GetOptions{})
		return apierrors.IsUnauthorized(err)
	})
	assertEqual(e.t, "CSR state after the Node was deleted", harness.GetCSRState(e.GetCSR(second.Name)), "pending")
}

// testExpiredControlPlaneRecovers runs without a Countersign pod, because a kubelet with an expired
// certificate cannot start one.
func testExpiredControlPlaneRecovers(e *kubeadmEnv) {
	e.RunCommand(e.newUpgradeCommand("--set webhook.strict=true"))
	m := e.kubeadm.ControlPlane
	e.runRunbookSection("Let nodes recover by themselves", "worker-7", m)
	startPods := e.stopPods()
	expireCertificate := func() {
		subject := pkix.Name{CommonName: events.NodePrefix + m.Name, Organization: []string{"system:nodes"}}
		pair := e.CA.IssueCertificateUntil("expired", subject, time.Now().Add(-time.Hour))
		e.RunCommand(m.NewShellCommand("systemctl stop kubelet; cat " + pair.Cert + " " + pair.Key +
			" >/var/lib/kubelet/pki/kubelet-client-current.pem"))
		// kube-controller-manager deletes a CSR long before its certificate expires.
		e.RunCommand(e.NewKubectl("delete", "csr", "--all"))
	}
	assertRecovered := func(kind events.Kind) {
		e.WaitUntil("a "+string(kind)+" certificate", func() bool {
			return slices.ContainsFunc(e.ListCSRs(), func(csr *kube.CSR) bool {
				return csr.Holder.Node == m.Name && cache.ClassifyCSR(csr) == kind && csr.Stage() == events.CSRIssued
			})
		})
		startPods()
	}

	expireCertificate()
	e.runRunbookSection("If the node has a recovery token", m.Name, m)
	assertRecovered(events.Recovery)

	startPods = e.stopPods()
	expireCertificate()
	e.RunCommand(m.NewShellCommand("rm " + bootstrapConfigPath))
	e.runRunbookSection("If it has none", m.Name, m)
	assertRecovered(events.Renewal)
}

func TestBootstrapRejectsUnsafeRecoveryToken(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		command := harness.NewCountersignCommand(w.AdminConfig, "bootstrap", "--node", "worker-1", "--recovery")
		w.assertError(command, `"worker-1" was not found`)
		w.assertError(command.WithArgs("--ttl", "2h"), "ttl")
		w.AddNode(sample.Node{Name: "worker-1"})
		w.AutoApproveBootstrap()
		w.WaitUntil("the binding to take effect", func() bool {
			return w.TryCommand(w.NewKubectl("auth", "can-i", "create", "csr", "--subresource", "nodeclient",
				"--as", "token", "--as-group", "system:bootstrappers")).ExitCode == 0
		})
		w.assertError(command, "kube-controller-manager would approve", "rbac apply --strict")

		// This API server does not authenticate bootstrap tokens.
		w.RunCommand(harness.NewCountersignCommand(w.AdminConfig, "rbac", "apply", "--strict"))
		w.assertError(command, "--enable-bootstrap-token-auth")
		assertEqual(t, "remaining tokens",
			w.RunCommand(w.NewKubectl("-n", "kube-system", "get", "secrets", "-o", "name",
				"--field-selector", "type=bootstrap.kubernetes.io/token")), "")

		w.RunCommand(w.NewKubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding",
			deploy.StrictPolicy))
		w.assertFinding(runJSON[checkReport](w, 1, w.NewCommandAs(deploy.Auditor, "check")), "approvers", "fault",
			"recovery token")
	})
}
