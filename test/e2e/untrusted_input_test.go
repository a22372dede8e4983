package e2e

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestOversizedCSRsDoNotBlockQueue(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		w.StartService("run")
		for i := range 20 {
			r := sample.NewNumberedNode("unexpected", i).NewBootstrapRequest()
			r.Name = fmt.Sprint(i, strings.Repeat("<", 200<<10))
			w.SubmitCSR(r)
		}
		long := node.NewServingRequest()
		long.Name = "long"
		long.DNS = []string{strings.Repeat("a", 300<<10)}
		w.waitForHistory(w.SubmitCSR(long).Name, "hold:UnsupportedEncoding")

		annotated, _ := node.NewRenewalRequest().Build()
		annotated.Annotations = map[string]string{"note": strings.Repeat("x", 100<<10)}
		annotated.Labels = map[string]string{"team": "a"}
		name := harness.Must(w.CreateCSR(annotated)).Name
		w.waitForHistory(name, "approve approved")
		stored := harness.Must(w.CSRs().Get(w.Ctx, name, metav1.GetOptions{}))
		assertEqual(t, "annotation length and labels after approval",
			fmt.Sprint(len(stored.Annotations["note"]), stored.Labels),
			"102400 map[team:a]")

		w.WaitUntil("20 holds", func() bool {
			return len(w.ReadOutcomes(w.audit.WithArgs("--reason", "NodeNotExpected"))) == 20
		})
		if size := len(w.RunCommand(w.audit.WithArgs("-o", "json"))); size > 100<<10 {
			t.Errorf("record size: expected at most 100 KiB, actual %d bytes", size)
		}
	})
}

func TestProbeIgnoresRedirect(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{Proxy: true}}, func(w *testEnv) {
		var redirected atomic.Bool
		redirectTarget := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			redirected.Store(true)
		}))
		defer redirectTarget.Close()
		node := sample.NewNumberedNode("n", 0)
		node.Port = int32(harness.AllocatePort())
		pair := w.CA.IssueCertificate("kubelet", pkix.Name{}, "198.18.0.1")
		kubelet := httptest.NewUnstartedServer(http.RedirectHandler(redirectTarget.URL, http.StatusFound))
		kubelet.Listener = harness.Must(net.Listen("tcp", fmt.Sprint("198.18.0.1:", node.Port)))
		kubelet.TLS = &tls.Config{
			Certificates: []tls.Certificate{harness.Must(tls.LoadX509KeyPair(pair.Cert, pair.Key))},
			MinVersion:   tls.VersionTLS12,
		}
		kubelet.StartTLS()
		defer kubelet.Close()

		w.StartControllers("csrsigning")
		w.StartService("run", "--probe", "proxy", "--verify-timeout", "1s")
		w.SubmitCSR(w.AddNode(node).NewServingRequest())
		assertContains(t, w.waitForOutcome(events.Failed, node.Name, events.Serving).Data.Error, "302")
		assertEqual(t, "redirect followed", redirected.Load(), false)
	})
}

func TestAPIServerOutagePreservesNodeLiveness(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		apiProxy := w.NewProxy(w.Address, 0)
		node := sample.NewNumberedNode("n", 0)
		node.NotReady = true
		harness.CheckError(w.RenewLease(w.AddNode(node).Name, 2))
		stateDir := w.Path("record")
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		w.StartProcess("approve",
			w.NewCommandVia(apiProxy.Address, deploy.AllInOne, "approve", "--policy", "none", "--state-dir", stateDir,
				node.Name))
		w.WaitUntil("approve to start", func() bool { return w.TryCommand(w.audit).ExitCode == 0 })
		w.waitForHistory(w.SubmitCSR(node.NewServingRequest()).Name, "approve approved")

		apiProxy.Disconnect()
		attacker := w.SubmitCSR(node.NewBootstrapRequest())
		w.WaitUntil("the Lease to expire", func() bool {
			return tryJSON[explanation](w, w.NewCommandAs(deploy.Auditor, "explain", attacker.Name)).
				findViolation("NodeIsLive") == nil
		})
		apiProxy.Resume()
		w.waitForHistory(attacker.Name, "hold:NodeIsLive")
	})
}
