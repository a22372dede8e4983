package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func (w *testEnv) waitForReadiness(address string, status int, text string) {
	w.WaitFor("readiness", func() error {
		if actual, body := harness.FetchURL(address, "/readyz"); actual != status || !strings.Contains(body, text) {
			return fmt.Errorf("actual status %d with body %q", actual, body)
		}
		return nil
	})
}

// assertCSRStaysPending asserts that csr is still pending after three more retries.
func (w *testEnv) assertCSRStaysPending(listen, csr string) {
	const retried = `countersign_messages_total{queue="decide",result="retried"}`
	before := harness.SumMetric(listen, retried)
	w.WaitUntil("three more retries", func() bool { return harness.SumMetric(listen, retried) >= before+3 })
	assertEqual(w.t, "CSR state", harness.GetCSRState(w.GetCSR(csr)), "pending")
}

func TestFullRecordBlocksApprovals(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{Webhook: true}}, func(w *testEnv) {
		natsServers, js := w.startExternalNATS()
		listen := harness.AllocateAddress()
		service := w.StartService("run", "--nats-url", natsServers.URL(), "--listen", listen, "--webhook", "--url",
			"https://"+harness.AllocateAddress())
		w.waitForReadiness(listen, http.StatusOK, "ok")
		setMaxBytes := func(bytes int64) {
			config := harness.Must(js.Stream(w.Ctx, "OUTCOMES")).CachedInfo().Config
			config.MaxBytes = bytes
			harness.Must(js.UpdateStream(w.Ctx, config))
		}
		setMaxBytes(100)
		csr := w.SubmitCSR(w.AddNode(sample.NewNumberedNode("n", 0)).NewServingRequest())
		w.assertCSRStaysPending(listen, csr.Name)
		w.waitForReadiness(listen, http.StatusServiceUnavailable, "record is full")
		w.waitForMetric(listen, "countersign_record_writable", 0)
		service.WaitForLog("maximum bytes exceeded")
		status, _ := harness.FetchURL(listen, "/readyz/webhook")
		assertEqual(t, "the webhook's readiness", status, http.StatusOK)

		setMaxBytes(-1)
		w.waitForHistory(csr.Name, "approve approved")
		w.waitForReadiness(listen, http.StatusOK, "ok")
	})
}

func TestFullDiskBlocksApprovals(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		disk := w.MountTmpfs("disk", "8m")
		listen := harness.AllocateAddress()
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", disk)
		w.StartService("run", "--state-dir", disk, "--listen", listen)
		first := w.SubmitCSR(w.AddNode(sample.NewNumberedNode("n", 0)).NewServingRequest())
		w.waitForHistory(first.Name, "approve approved")

		filler := filepath.Join(disk, "filler")
		if os.WriteFile(filler, make([]byte, 8<<20), 0o600) == nil {
			t.Fatal("expected ENOSPC when writing 8 MiB to an 8 MiB tmpfs")
		}
		// The record's last allocated page has space for a few more outcomes.
		var last string
		for _, node := range w.AddNodes("n", 1, 10) {
			last = w.SubmitCSR(node.NewServingRequest()).Name
		}
		w.waitForReadiness(listen, http.StatusServiceUnavailable, "")
		assertEqual(t, "state of the last CSR", harness.GetCSRState(w.GetCSR(last)), "pending")

		harness.CheckError(os.Remove(filler))
		for _, csr := range w.ListCSRs() {
			w.waitForHistory(csr.Name, "approve approved")
		}
		w.waitForReadiness(listen, http.StatusOK, "ok")
	})
}

func TestRecordTracksRevertedVerdict(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartService("run")
		node := sample.NewNodeAt("n", "192.0.2.1")
		other := sample.NewNodeAt("other", "192.0.2.1")
		w.AddNode(other)
		w.AddNode(node)
		csr := w.SubmitCSR(node.NewServingRequest())
		history := "hold:NameOfAnotherNode"
		w.waitForHistory(csr.Name, history)

		w.AddNode(sample.NewNodeAt("n", "192.0.2.2"))
		history += " hold:NameNotOnNode,NameOfAnotherNode"
		w.waitForHistory(csr.Name, history)
		w.AddNode(node)
		history += " hold:NameOfAnotherNode"
		w.waitForHistory(csr.Name, history)

		// While an admission policy rejects approvals, the verdict changes to approve, hold and approve.
		w.CreateObjects(rejectApprovalsPolicy)
		w.WaitUntil("the admission policy to take effect", func() bool {
			live := w.GetCSR(csr.Name).CertificateSigningRequest
			_, err := w.CSRs().UpdateApproval(w.Ctx, csr.Name, &live, metav1.UpdateOptions{DryRun: []string{"All"}})
			return err != nil
		})
		for _, step := range []struct{ address, verdict string }{{"192.0.2.3", "approve"},
			{"192.0.2.1", "hold:NameOfAnotherNode"}, {"192.0.2.3", "approve"}} {
			w.AddNode(sample.NewNodeAt("other", step.address))
			history += " " + step.verdict
			w.waitForHistory(csr.Name, history)
		}
		w.RunCommand(w.NewKubectl("delete", "validatingadmissionpolicybinding", "reject"))
		w.waitForHistory(csr.Name, history+" approved")

		harness.CheckError(w.CSRs().Delete(w.Ctx, csr.Name, metav1.DeleteOptions{}))
		w.waitForHistory(csr.Name, history+" approved failed:Deleted")
		w.waitForInvariants(false)
	})
}

const rejectApprovalsPolicy = `apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: reject}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [certificates.k8s.io], apiVersions: [v1], operations: [UPDATE],
      resources: [certificatesigningrequests/approval]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: reject}
spec: {policyName: reject, validationActions: [Deny]}
`

func TestWorkerIgnoresForgedMessages(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		natsServers, js := w.startExternalNATS()
		listen := harness.AllocateAddress()
		service := w.StartService("worker", "--nats-url", natsServers.URL(), "--listen", listen)
		w.StartService("publisher", "--nats-url", natsServers.URL())
		node := w.AddNode(sample.NewNodeAt("n", "192.0.2.1"))
		request := node.NewServingRequest()
		request.Name = "bad"
		request.DNS = []string{"vault.example"}
		bad := kube.TrimCSR(w.SubmitCSR(request))
		const history = "hold:NameNotOnNode,UnrelatedName"
		w.WaitUntil("the hold", func() bool {
			return strings.HasSuffix(sample.FormatHistory(w.readRecord(), "bad"), history)
		})
		before := len(w.readRecord())

		valid, _ := node.NewServingRequest().Build()
		actual := bad.Observation().CSR
		futureVersion := events.Ref{Name: actual.Name, UID: actual.UID, Version: 1 << 60}
		unknown := events.Ref{Name: "never-made", UID: "00000000-0000-0000-0000-000000000000", Version: 1}
		forgeries := []string{
			fmt.Sprintf(`{"change":"pending","csr":{"name":"bad","uid":%q,"version":1},"spec":%s}`, actual.UID,
				harness.Must(json.Marshal(valid.Spec))),
		}
		for _, change := range []events.Change{events.CSRPending, events.CSRApproved, events.CSRIssued,
			events.CSRFailed, events.CSRDeleted} {
			for _, ref := range []events.Ref{actual, futureVersion, unknown, {Name: "other-name", UID: actual.UID},
				{Name: "bad", UID: unknown.UID}} {
				o := events.Observation{
					Change: change, CSR: ref, Holder: bad.Holder, Node: events.Ref{Name: "ghost", Version: 1 << 60},
				}
				forgeries = append(forgeries, string(harness.Must(json.Marshal(o))))
			}
		}
		malformed := []string{"", "{", `{"change":"approve-it"}`,
			`{"change":"pending","csr":{"name":"../nodes","uid":"x"}}`}
		for i, body := range append(forgeries, malformed...) {
			for _, queue := range []string{"decide", "follow"} {
				harness.Must(js.Publish(w.Ctx, fmt.Sprintf("countersign.observed.service.%s.forged.%d", queue, i),
					[]byte(body)))
			}
		}
		w.WaitUntil("the forgeries to be handled", func() bool {
			decide := getConsumerInfo(w, js, "decide")
			follow := getConsumerInfo(w, js, "follow")
			return decide.NumPending+follow.NumPending == 0 && follow.NumAckPending == 0 && decide.NumAckPending <= 6
		})
		assertEqual(t, "state of the invalid CSR", harness.GetCSRState(w.GetCSR("bad")), "pending")
		assertEqual(t, "the record's length", len(w.readRecord()), before)

		w.WaitUntil("the malformed messages to be dead-lettered", func() bool {
			return strings.Count(w.RunCommand(w.audit.WithArgs("--set-aside")), "\n") == 2*len(malformed)
		})
		w.assertExit(0, w.audit.WithArgs("--set-aside"), "approve-it", "JSON")
		w.waitForMetric(listen, `countersign_messages_total{queue="decide",result="set_aside"}`,
			float64(len(malformed)))
		service.WaitForLog(fmt.Sprintf(`"subject":"countersign.observed.service.decide.forged.%d"`, len(forgeries)))

		// Forged outcomes neither cause an approval nor prevent a decision.
		chain := events.Chain{Holder: bad.Holder, Name: bad.Name, ID: actual.UID}
		for _, forged := range []events.Outcome{
			events.New(events.Decided, events.Data{CSR: "bad", UID: actual.UID, Verdict: events.Approve}),
			events.New(events.Approved, events.Data{CSR: "bad", UID: actual.UID}),
		} {
			forged.ID = "forged-" + forged.DeduplicationKey()
			harness.Must(js.Publish(w.Ctx, events.Names{}.Outcome(chain, &forged), harness.Must(json.Marshal(forged))))
		}
		node.NotReady = true
		w.AddNode(node)
		w.WaitUntil("the hold to be recorded again", func() bool {
			return strings.HasSuffix(sample.FormatHistory(w.readRecord(), "bad"), "approve approved "+history)
		})
		assertEqual(t, "state of the invalid CSR", harness.GetCSRState(w.GetCSR("bad")), "pending")
	})
}

func getConsumerInfo(w *testEnv, js jetstream.JetStream, name string) *jetstream.ConsumerInfo {
	return harness.Must(js.Consumer(w.Ctx, "OBSERVED", name)).CachedInfo()
}

func TestWorkerReevaluatesHeldCSR(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.RunCommand(w.NewKubectl("delete", "clusterrolebinding", "cases-nodes-renew"))
		node := w.AddNode(sample.NewNodeAt("n", "192.0.2.1"))
		service := w.StartService("run")
		csr := w.SubmitCSR(node.NewRenewalRequest())
		w.waitForHistory(csr.Name, "hold:NotAuthorized")
		service.Stop()
		service.Restart()
		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "renew", "--group", "system:nodes",
			"--clusterrole", "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"))
		w.WaitForState(csr.Name, "approved")
		w.waitForHistory(csr.Name, "hold:NotAuthorized approve approved")
	})
}
