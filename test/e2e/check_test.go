package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// recordCheck is the name of the record's findings in the JSON output of check.
const recordCheck = "record"

// waitForFailedCount waits until status lists this number of failed verifications.
func waitForFailedCount(w *testEnv, expected int) {
	w.WaitUntil(fmt.Sprintf("status to list %d failed verifications", expected), func() bool {
		return len(runJSON[statusReport](w, 0, w.NewCommandAs(deploy.Auditor, "status")).Failed) == expected
	})
}

func TestCheckContinuesAfterFailure(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.AutoApproveBootstrap()
		signer := w.StartControllers("csrsigning")
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		service := w.StartService("run")
		healthy := fakeKubelet.RegisterNode(sample.NewNumberedNode("healthy", 0))
		stale := fakeKubelet.RegisterNode(sample.NewNumberedNode("stale", 1))
		for _, node := range []sample.Node{healthy, stale} {
			w.waitForHistory(harness.Must(fakeKubelet.RequestCertificate(node, node.Name)).Name, verifiedHistory)
		}
		report := runJSON[checkReport](w, 0, w.NewCommandAs(deploy.Auditor, "check"))
		for _, check := range []string{"approvers", "permissions", recordCheck, "signer"} {
			w.assertFinding(report, check, "ok")
		}
		w.assertFinding(report, "approvers", "info", "auto-approve-bootstrap", "system:bootstrappers")
		w.assertFinding(report, "kubelets", "ok", healthy.Name, stale.Name)
		assertEqual(t, "Nodes that status counts without listing them",
			runJSON[statusReport](w, 0, w.NewCommandAs(deploy.Auditor, "status")).Nodes, 2)

		service.Stop()
		service = w.StartService("run", "--verify-timeout", "1s")
		w.waitForHistory(w.SubmitCSR(healthy.NewRenewalRequest()).Name, "approve approved issued failed:NotAnswering")
		waitForFailedCount(w, 1)
		service.Stop()
		signer.Kill()
		renewal := stale.NewServingRequest()
		renewal.IPs = []string{"192.0.2.200"}
		w.SubmitCSR(renewal)
		fakeKubelet.RegisterNode(sample.NewNumberedNode("new", 2))
		external := w.SubmitCSR(healthy.NewRenewalRequest())
		external.Status.Conditions = []certv1.CertificateSigningRequestCondition{
			{Type: certv1.CertificateApproved, Status: "True", Reason: "Rubberstamp"},
		}
		external = harness.Must(w.CSRs().UpdateApproval(w.Ctx, external.Name, external,
			metav1.UpdateOptions{FieldManager: "other-approver"}))
		external.Status.Conditions = append(external.Status.Conditions, certv1.CertificateSigningRequestCondition{
			Type: certv1.CertificateFailed, Status: "True",
		})
		harness.Must(w.CSRs().UpdateStatus(w.Ctx, external, metav1.UpdateOptions{}))
		w.RunCommand(w.NewKubectl("delete", "clusterrolebinding", "countersign:worker"))
		w.RunCommand(w.NewKubectl("-n", "kube-node-lease", "delete", "rolebinding", "countersign:run"))
		report = runJSON[checkReport](w, 1, harness.NewCountersignCommand(w.AdminConfig, "check"))
		w.assertFinding(report, "permissions", "fault", "system:serviceaccount:kube-system:countersign", "leases")
		w.assertFinding(report, recordCheck, "warning", "worker")
		w.assertFinding(report, "signer", "fault", external.Name)
		w.assertFinding(report, "approvers", "fault", "other-approver", "Rubberstamp")
		w.assertFinding(report, "kubelets", "fault", stale.Name, "renewal")
		w.assertFinding(report, "kubelets", "fault", "new-2")
		w.assertFinding(report, "kubelets", "ok", healthy.Name)
	})
}

func TestDiagnosticsReportOnlyObservedSuccess(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		listen := harness.AllocateAddress()
		newAuditorCommand := func(args ...string) harness.Command { return w.NewCommandAs(deploy.Auditor, args...) }
		w.StartService("run", "--issue-timeout", "1s", "--listen", listen)
		first := fakeKubelet.RegisterNode(sample.NewNumberedNode("first", 10))
		harness.Must(fakeKubelet.RequestCertificate(first, "late"))
		waitForEvent(w, "late", "Failed", "NeverIssued")
		waitForFailedCount(w, 1)
		// The grade changes from info to fault once the approved CSR is ten seconds old.
		report := runJSON[checkReport](w, 1, newAuditorCommand("check"))
		assertEqual(t, "signer has grade info or fault",
			report.hasFinding("signer", "info") || report.hasFinding("signer", "fault"), true)
		w.StartControllers("csrsigning")
		serial := w.waitForOutcome(events.Verified, first.Name, events.Serving).Data.Serial
		waitForFailedCount(w, 0)
		serials := map[string]string{}
		for _, row := range runJSON[[]certificateRow](w, 0, newAuditorCommand("certs")) {
			serials[row.Node+" "+row.Kind] = row.Serial
		}
		assertEqual(t, "certificate serials", fmt.Sprint(serials),
			fmt.Sprint(map[string]string{"first-10 serving": serial, "first-10 client": ""}))
		assertEqual(t, "rows that expire within 30 days",
			w.RunCommand(newAuditorCommand("certs", "--expiring", "30d", "-o", "json")), "[]\n")
		w.assertExit(0, newAuditorCommand("certs", "first-10", "--expiring", "400d", "-o", "csv"), "first-10,,serving,")
		w.assertError(newAuditorCommand("certs", "absent"), "absent")
		w.assertError(newAuditorCommand("certs", "--problem", "Gone"), "Gone", "Unrecorded")

		// A Node's machine is destroyed, and another node has its address.
		destroyed := first
		destroyed.Name = "destroyed"
		fakeKubelet.RegisterNode(destroyed)
		report = runJSON[checkReport](w, 1, newAuditorCommand("check"))
		w.assertFinding(report, "kubelets", "fault", destroyed.Name)
		w.assertFinding(report, "kubelets", "ok", first.Name)
		served := runJSON[nodeReport](w, 1, newAuditorCommand("explain", "node/destroyed")).Serves
		assertEqual(t, "serving certificate state", served.State, "wrong-node")
		assertEqual(t, "node at the address", served.AnswersAs, first.Name)
		row := runJSON[[]certificateRow](w, 1, newAuditorCommand("certs", "--problem", "wrongnode"))[0]
		assertEqual(t, "node with the problem", row.Node, destroyed.Name)
		assertContains(t, fmt.Sprint(row.Problems, row.Detail), "WrongNode", first.Name)

		// An operator approves a held CSR, which is then deleted.
		held := w.SubmitCSR(sample.Node{Name: "stray"}.NewBootstrapRequest())
		w.waitForHistory(held.Name, "hold:NodeNotExpected")
		// The rule for per-node credentials does not apply to a shared token, so it must not be listed as met.
		rules := runJSON[explanation](w, 1, newAuditorCommand("explain", held.Name, "--all")).Rules
		if slices.ContainsFunc(rules, func(r ruleResult) bool { return r.Reason == "CredentialOfAnotherNode" }) ||
			!slices.ContainsFunc(rules, func(r ruleResult) bool { return r.Result == "met" }) {
			t.Errorf("expected met rules other than CredentialOfAnotherNode, actual %+v", rules)
		}
		w.RunCommand(w.NewKubectl("certificate", "approve", held.Name))
		w.waitForOutcome(events.Issued, "stray", events.Bootstrap)
		w.RunCommand(w.NewKubectl("delete", "csr", held.Name))
		w.waitForMetric(listen, "countersign_overruled_total", 1)

		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "talos", "--group", "system:bootstrappers:nodes",
			"--clusterrole", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"))
		w.RunCommand(w.NewKubectl("-n", "kube-system", "create", "configmap", deploy.PolicyConfigMap, "--from-literal",
			"policy.yaml=versio: 1"))
		report = runJSON[checkReport](w, 1, newAuditorCommand("check"))
		w.assertFinding(report, "policy", "fault", "versio", "version")
		w.assertFinding(report, "approvers", "warning", "KubectlApprove")
		w.assertFinding(report, "approvers", "info", "talos", "system:bootstrappers:nodes")
		w.assertFinding(report, "signer", "ok")
		w.assertFinding(report, "kubelets", "fault", destroyed.Name)
		assertEqual(t, "approvers has grade ok", report.hasFinding("approvers", "ok"), false)

		w.RunCommand(w.NewKubectl("delete", "clusterrolebinding", "countersign:run", "countersign:worker"))
		w.assertFinding(runJSON[checkReport](w, 1, harness.NewCountersignCommand(w.AdminConfig, "check")),
			"permissions",
			"warning")
		w.WaitUntil("/readyz to fail",
			func() bool { status, _ := harness.FetchURL(listen, "/readyz"); return status != http.StatusOK })
		w.waitForMetric(listen, "countersign_can_approve", 0)
	})
}
