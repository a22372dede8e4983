package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func testStrictModeHoldsJoinWithoutPods(e *kubeadmEnv) {
	e.RunCommand(e.newUpgradeCommand("--set webhook.strict=true"))
	e.assertFinding(parseJSON[checkReport](e.TryCommand(withJSONOutput(e.NewCommandAs(deploy.Auditor, "check")))),
		"strict", "ok")
	named := e.joinWorker("strict-1")

	unknown := e.kubeadm.BootMachine("unknown-1", e.kubeadm.AllocateHostNumber())
	e.joined = append(e.joined, unknown)
	join := e.StartProcess("join", unknown.NewShellCommand(e.kubeadm.CreateJoinCommand()+harness.IgnorePreflightFlag))
	held := e.waitForOutcome(events.Decided, unknown.Name, events.Bootstrap).Data.CSR
	e.WaitUntil("a rejected approval", func() bool { return e.countRejectedApprovals(held) > 0 })
	e.RunCommand(e.newUpgradeCommand("--set 'extraArgs={--check-interval=59m}'")) // replaces the pod
	assertEqual(e.t, "CSR state after helm upgrade", harness.GetCSRState(e.GetCSR(held)), "pending")

	startPods := e.stopPods()
	e.kubeadm.RestartControllerManager()
	rejectedCount := e.countRejectedApprovals(held)
	e.WaitUntil("an approval rejected with no pod",
		func() bool { return e.countRejectedApprovals(held) > rejectedCount })
	e.WaitForState(e.SubmitCSR(sample.Node{Name: named.Name}.NewRenewalRequest()).Name, "approved")
	assertEqual(e.t, "CSR state with no pod", harness.GetCSRState(e.GetCSR(held)), "pending")

	e.assertExit(0, e.newAdminCommand("approve", unknown.Name), "approved bootstrap CSR")
	assertEqual(e.t, "exit code of kubeadm join", join.Wait(), 0)
	startPods()
}

// countRejectedApprovals counts kube-controller-manager's approvals of csr that the API server rejected.
func (e *kubeadmEnv) countRejectedApprovals(csr string) (count int) {
	for line := range strings.Lines(string(harness.Must(os.ReadFile(e.AuditLog)))) {
		var entry auditEntry
		if strings.Contains(line, csr) && json.Unmarshal([]byte(line), &entry) == nil &&
			entry.User.Username == "system:serviceaccount:kube-system:certificate-controller" &&
			entry.ObjectRef.Subresource == "approval" && entry.ResponseStatus.Code == 403 {
			count++
		}
	}
	return count
}

// stopPods removes Countersign's pods, and returns a function that restores them and waits until they are ready.
func (e *kubeadmEnv) stopPods() (startPods func()) {
	setNodeSelector := func(selector string) {
		e.RunCommand(e.NewKubectl("-n", "kube-system", "patch", "daemonset", "countersign", "-p",
			`{"spec": {"template": {"spec": {"nodeSelector": `+selector+`}}}}`))
	}
	setNodeSelector(`{"absent": "true"}`)
	e.RunCommand(e.NewKubectl("-n", "kube-system", "wait", "--for", "delete", "pod", "-l",
		deploy.AppLabel+"=countersign", "--timeout", harness.WaitTimeout.String()))
	return func() {
		setNodeSelector("null")
		e.RunCommand(e.NewKubectl("-n", "kube-system", "rollout", "status", "daemonset/countersign",
			"--timeout", harness.WaitTimeout.String()))
	}
}

func TestRBACApplyInstallsStrictPolicy(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		const exemptUser = `a"]||true||["b`
		apply := harness.NewCountersignCommand(w.AdminConfig, "rbac", "apply", "--strict", "--exempt-approver",
			exemptUser)
		w.assertExit(0, apply, "create ValidatingAdmissionPolicy countersign-strict")
		w.assertExit(0, apply, "nothing to change")
		assertStrictFinding := func(grade string, tokens ...string) {
			t.Helper()
			result := w.TryCommand(withJSONOutput(w.NewCommandAs(deploy.Auditor, "check")))
			w.assertFinding(parseJSON[checkReport](result), "strict", grade, tokens...)
		}
		assertStrictFinding("ok", exemptUser)

		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "approvers", "--clusterrole", "countersign:worker",
			"--user", "other", "--group", "exempt"))
		csr := w.SubmitCSR(sample.Node{Name: "unknown"}.NewBootstrapRequest())
		csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{
			{Type: certv1.CertificateApproved, Status: "True"},
		}
		body := w.WriteFile("approval.json", string(harness.Must(json.Marshal(csr))))
		approveAs := func(flags ...string) harness.Command {
			return w.NewKubectl("replace", "-f", body, "--raw", "/apis/certificates.k8s.io/v1/"+
				"certificatesigningrequests/"+csr.Name+"/approval?dryRun="+metav1.DryRunAll).WithArgs(flags...)
		}
		w.WaitUntil("the policy to be enforced", func() bool {
			return strings.Contains(w.TryCommand(approveAs("--as", "other")).Stderr, "only Countersign")
		})
		w.assertExit(0, approveAs("--as", exemptUser, "--as-group", "exempt"))
		w.assertExit(0, approveAs("--as", "system:serviceaccount:kube-system:countersign-worker"))
		w.assertExit(0, approveAs())

		w.RunCommand(w.NewKubectl("patch", "validatingadmissionpolicybinding", deploy.StrictPolicy, "-p",
			`{"spec": {"matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}}`))
		assertStrictFinding("fault", "differs")
		w.assertExit(0, apply, "update ValidatingAdmissionPolicyBinding", "- matchResources")
		assertStrictFinding("ok")
	})
}
