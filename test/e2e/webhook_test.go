package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// webhookDenial is part of the API server's error when a webhook responds with allowed: false.
const webhookDenial = "denied the request"

func newEscalationRequest() sample.Request {
	r := sample.Node{Name: "escalator"}.NewRenewalRequest()
	r.O = []string{"system:nodes", "system:masters"}
	return r
}

// checkWebhookRejects creates an invalid CSR as a dry run, and returns an error unless the webhook rejects it.
func checkWebhookRejects(w *testEnv) error {
	csr, _ := newEscalationRequest().Build()
	if _, err := w.CreateCSR(csr, metav1.DryRunAll); err == nil || !strings.Contains(err.Error(), "WrongOrganization") {
		return fmt.Errorf("expected a WrongOrganization rejection, actual error: %w", err)
	}
	return nil
}

func waitForWebhook(w *testEnv) {
	w.WaitFor("the webhook", func() error { return checkWebhookRejects(w) })
}

func getWebhookSecret(w *testEnv) *corev1.Secret {
	return harness.Must(w.Admin.CoreV1().Secrets("kube-system").Get(w.Ctx, deploy.WebhookName, metav1.GetOptions{}))
}

// createApproverRole allows user to approve CSRs, with these verbs on the kubernetes.io signers.
func (w *testEnv) createApproverRole(user string, verbs string) {
	w.CreateObjects(fmt.Sprintf(`apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %q}
rules:
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests, certificatesigningrequests/approval],
  verbs: [get, update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/*], verbs: [%s]}`,
		user, verbs))
	w.RunCommand(w.NewKubectl("create", "clusterrolebinding", user, "--user", user, "--clusterrole", user))
}

func TestWebhookRejectsInvalidCSR(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		natsServers, _ := w.startExternalNATS()
		w.createApproverRole("alice", "approve")
		w.createApproverRole("bob", "approve, override")
		early := w.SubmitCSR(newEscalationRequest())
		owner := w.AddNode(sample.NewNodeAt("owner", "192.0.2.1"))
		attacker := w.AddNode(sample.NewNodeAt("attacker", "192.0.2.1"))
		approve := func(user, csr string) harness.Command {
			return w.NewKubectl("--as", user, "certificate", "approve", csr)
		}
		address := harness.AllocateAddress()
		listen := harness.AllocateAddress()
		webhook := w.StartService("webhook", "--url", "https://"+address, "--nats-url", natsServers.URL(), "--listen",
			listen)
		waitForWebhook(w)

		csr, _ := newEscalationRequest().Build()
		csr.APIVersion = "certificates.k8s.io/v1"
		csr.Kind = "CertificateSigningRequest"
		w.assertExit(1, w.NewKubectl("--as", csr.Spec.Username, "--as-group", "system:nodes", "create", "-f",
			w.WriteFile("escalation.json", string(harness.Must(json.Marshal(csr))))),
			"WrongOrganization", "system:masters")
		w.assertExit(1, approve("bob", early.Name), "WrongOrganization")
		auditTail := w.StartProcess("audit", w.audit.WithArgs("--follow", "--approver", "alice"))
		auditTail.WaitForLog("TIME")
		manual := w.SubmitCSR(attacker.NewServingRequest())
		w.assertExit(0, approve("alice", manual.Name), "Warning:", "NameOfAnotherNode")
		w.WaitUntil("three reviews in the record, and no dry run", func() bool { return len(w.readRecord()) == 3 })
		assertContains(t, webhook.ReadLog(), `"user":"alice","operation":"UPDATE"`, `"result":"warned"`)

		// The API server does not call the webhook for other signers' CSRs or for the workers' approvals.
		before := harness.SumMetric(listen, "countersign_admission_reviews_total")
		w.SubmitCSR(sample.Request{Kind: events.Serving, Node: "owner", Signer: "mesh.example/workload"})
		w.StartService("run", "--nats-url", natsServers.URL())
		w.WaitForState(w.SubmitCSR(owner.NewRenewalRequest()).Name, "approved")
		assertEqual(t, "additional reviews", harness.SumMetric(listen, "countersign_admission_reviews_total")-before, 1)
		w.waitForHistory(manual.Name, "reviewed:NameOfAnotherNode approved")
		w.assertExit(0, w.audit.WithArgs("--approver", "alice"), "alice", "NameOfAnotherNode", "KubectlApprove")
		auditTail.WaitForLog("KubectlApprove")
		auditTail.Stop()

		// The webhook's responses do not depend on NATS.
		webhook.Stop()
		natsServers.Servers[0].Kill()
		webhook = w.StartService("webhook", "--url", "https://"+address, "--nats-url", natsServers.URL(), "--strict")
		waitForWebhook(w)
		again := w.SubmitCSR(attacker.NewServingRequest())
		w.assertExit(1, approve("alice", again.Name), "NameOfAnotherNode", "override")
		w.assertExit(0, approve("bob", again.Name), "Warning:", "NameOfAnotherNode")
		w.assertExit(0, approve("alice", w.SubmitCSR(owner.NewRenewalRequest()).Name))

		w.AutoApproveBootstrap()
		w.StartProcess("kube-controller-manager",
			w.NewControllerManagerCommand(w.AdminConfig, "csrapproving").WithArgs("--use-service-account-credentials"))
		unexpected := w.SubmitCSR(sample.Node{Name: "unexpected"}.NewBootstrapRequest())
		webhook.WaitForLog(`"user":"system:serviceaccount:kube-system:certificate-controller",` +
			`"operation":"UPDATE","csr":"` + unexpected.Name + `","result":"refused"`)
		assertEqual(t, "state of the unexpected node's CSR", harness.GetCSRState(w.GetCSR(unexpected.Name)), "pending")
		// Before it allows a bootstrap approval, the webhook reads the Node and its Lease from the API server.
		w.RunCommand(w.NewKubectl("-n", "countersign-bootstrap", "create", "serviceaccount", "owner"))
		rejoin := owner.NewBootstrapRequest()
		rejoin.Requester, rejoin.Groups = "system:serviceaccount:countersign-bootstrap:owner", []string{
			"system:serviceaccounts:countersign-bootstrap",
		}
		w.assertExit(1, approve("alice", w.SubmitCSR(rejoin).Name), "NodeIsLive")
		owner.NotReady = true
		w.AddNode(owner)
		w.assertExit(1, approve("alice", w.SubmitCSR(rejoin).Name), "NodeIsLive")

		natsServers.Servers[0].Restart()
		w.WaitUntil("the buffered reviews to be recorded", func() bool {
			return slices.ContainsFunc(w.ReadOutcomes(w.audit.WithArgs("--approver", "bob")),
				func(o events.Outcome) bool {
					return o.Type == events.Reviewed && o.Data.User == "bob" && *o.Data.Allowed
				})
		})
		assertRecordMatchesSchema(w)
	})
}

func TestWebhookReviewsManualApprovalByWorkerUser(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.createApproverRole("alice", "approve")
		service := w.StartProcess("run",
			harness.NewCountersignCommand(w.AdminConfig, "run", "--webhook", "--strict", "--url",
				"https://"+harness.AllocateAddress()))
		waitForWebhook(w)
		w.waitForHistory(w.SubmitCSR(w.AddNode(sample.NewNumberedNode("n", 0)).NewRenewalRequest()).Name,
			"approve approved")
		assertEqual(t, "reviews of the worker's approval", strings.Count(service.ReadLog(), `"operation":"UPDATE"`), 0)
		w.assertExit(0, w.NewKubectl("certificate", "approve",
			w.SubmitCSR(sample.NewNumberedNode("absent", 0).NewRenewalRequest()).Name),
			"Warning:", "NodeNotFound")

		// Using the worker's condition reason does not exempt another user from review.
		forged := w.SubmitCSR(sample.NewNumberedNode("absent", 1).NewRenewalRequest())
		forged.APIVersion = "certificates.k8s.io/v1"
		forged.Kind = "CertificateSigningRequest"
		forged.Status.Conditions = []certv1.CertificateSigningRequestCondition{
			{Type: certv1.CertificateApproved, Status: "True", Reason: events.ApprovedReason},
		}
		w.assertExit(1, w.NewKubectl("--as", "alice", "replace", "--raw",
			"/apis/certificates.k8s.io/v1/certificatesigningrequests/"+forged.Name+"/approval",
			"-f", w.WriteFile("forged.json", string(harness.Must(json.Marshal(forged))))), "override")
	})
}

func TestWebhookDoesNotRecordForgedReview(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{Webhook: true}}, func(w *testEnv) {
		address := harness.AllocateAddress()
		w.StartService("run", "--webhook", "--url", "https://"+address)
		waitForWebhook(w)
		csr, _ := newEscalationRequest().Build()
		review := admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{}}
		review.APIVersion = "admission.k8s.io/v1"
		review.Request.UserInfo.Username = "framed"
		review.Request.Object.Raw = harness.Must(json.Marshal(csr))
		roots := harness.Must(cert.NewPoolFromBytes(getWebhookSecret(w).Data["ca.crt"]))
		client := http.Client{
			Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}},
		}
		for _, path := range []string{"/create", "/create/guess"} {
			response, err := client.Post("https://"+address+path, "application/json",
				bytes.NewReader(harness.Must(json.Marshal(review))))
			harness.CheckError(err)
			assertContains(t, string(harness.Must(io.ReadAll(response.Body))), `"allowed":false`)
			harness.CheckError(response.Body.Close())
		}
		if _, err := w.CreateCSR(csr); err == nil {
			t.Fatal("expected the webhook to reject the CSR")
		}
		w.WaitUntil("the real review", func() bool { return len(w.readRecord()) > 0 })
		assertEqual(t, "the first review's user", w.readRecord()[0].Data.User, "system:node:escalator")
	})
}

// With failurePolicy Ignore, the API server admits a request after any webhook error or timeout. The webhook must
// therefore reject explicitly, and in time, each request that it cannot evaluate.
func TestWebhookRejectsUnevaluableRequests(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.createApproverRole("alice", "approve")
		huge, _ := newEscalationRequest().Build()
		huge.Name = "huge"
		// JSON escaping expands each "<" to six bytes.
		huge.GenerateName = strings.Repeat("<", 700_000)
		huge = harness.Must(w.CreateCSR(huge))
		dated := w.SubmitCSR(newEscalationRequest())
		apiProxy := w.NewProxy(w.Address, 0)
		w.StartProcess("webhook",
			w.NewCommandVia(apiProxy.Address, deploy.Webhook, "webhook", "--strict", "--url",
				"https://"+harness.AllocateAddress()))
		waitForWebhook(w)
		approve := func(csr *certv1.CertificateSigningRequest, at time.Time) string {
			csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{
				{Type: certv1.CertificateApproved, Status: "True", LastUpdateTime: metav1.NewTime(at)},
			}
			_, err := w.CSRs().UpdateApproval(w.Ctx, csr.Name, csr, metav1.UpdateOptions{})
			return fmt.Sprint(err)
		}
		assertContains(t, approve(huge, time.Now()), webhookDenial, "7 MiB")
		assertContains(t, approve(dated, time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)), "WrongOrganization")

		// Inside an AdmissionReview, this exceeds the maximum nesting depth of Go's JSON decoder.
		const depth = 9995
		deep, _ := newEscalationRequest().Build()
		deep.ManagedFields = []metav1.ManagedFieldsEntry{{
			Manager: "m", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "certificates.k8s.io/v1",
			FieldsType: "FieldsV1",
			FieldsV1:   metav1.NewFieldsV1(strings.Repeat(`{"f:a":`, depth) + "{}" + strings.Repeat("}", depth)),
		}}
		_, err := w.CreateCSR(deep)
		assertContains(t, fmt.Sprint(err), webhookDenial)
		assertEqual(t, "the undecodable CSR was evaluated", strings.Contains(fmt.Sprint(err), "WrongOrganization"),
			false)

		attacker := w.SubmitCSR(w.AddNode(sample.Node{Name: "n",
			NotReady: true}).NewBootstrapRequest()) // requires a Lease read
		w.WaitUntil("the webhook to cache the Node", func() bool {
			return strings.Contains(w.TryCommand(w.NewKubectl("--as", "alice", "certificate", "approve",
				attacker.Name)).Stderr,
				"NodeIsLive")
		})
		apiProxy.Pause()
		result := w.assertExit(1, w.NewKubectl("--as", "alice", "certificate", "approve", attacker.Name), webhookDenial)
		assertEqual(t, "the Lease was read through the paused proxy", strings.Contains(result.Stderr, "NodeIsLive"),
			false)
	})
}
