package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	cloudevents "github.com/cloudevents/sdk-go/v2"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// eventSink is an HTTP sink built on the CloudEvents SDK. It responds to every fifth event with status 429.
type eventSink struct {
	address string
	// certificate enables TLS if it is set.
	certificate harness.KeyPair
	mu          sync.Mutex
	calls       int
	ids         map[string]bool
}

const sinkToken = "s3cret-token"

func (r *eventSink) startServer(w *testEnv) (stop func()) {
	handler := harness.Must(cloudevents.NewHTTPReceiveHandler(w.Ctx, harness.Must(cloudevents.NewHTTP()),
		func(e cloudevents.Event) cloudevents.Result {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.calls++; r.calls%5 == 0 {
				return cloudevents.NewHTTPResult(http.StatusTooManyRequests, "slow down")
			}
			r.ids[e.ID()] = e.Validate() == nil
			return cloudevents.ResultACK
		}))
	server := &http.Server{ReadHeaderTimeout: harness.WaitTimeout,
		Handler: http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			if in.Header.Get("Authorization") != "Bearer "+sinkToken {
				http.Error(out, "", http.StatusUnauthorized)
				return
			}
			handler.ServeHTTP(out, in)
		})}
	var listener net.Listener
	w.WaitFor("the port", func() (err error) { listener, err = net.Listen("tcp", r.address); return err })
	if r.certificate.Cert != "" {
		pair := harness.Must(tls.LoadX509KeyPair(r.certificate.Cert, r.certificate.Key))
		listener = tls.NewListener(listener,
			&tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	}
	w.StartTask(func() { _ = server.Serve(listener) })
	w.AddCleanup(func() { _ = server.Close() })
	return func() { _ = server.Close() }
}

func (r *eventSink) waitForAllOutcomes(w *testEnv) {
	w.WaitFor("the sink to receive every outcome", func() error {
		record := w.readRecord()
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, o := range record {
			if !r.ids[o.ID] {
				return fmt.Errorf("outcome %s not received", o.ID)
			}
		}
		return nil
	})
}

func TestPostDeliversAllOutcomesAcrossRestarts(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.Path("record")
		listen := harness.AllocateAddress()
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		sink := &eventSink{address: harness.AllocateAddress(), ids: map[string]bool{}}
		stop := sink.startServer(w)
		post := w.StartProcess("post",
			w.NewCommandAs(deploy.Post, "audit", "--state-dir", stateDir, "--follow", "--listen", listen,
				"--durable", "configmap/"+deploy.Post, "--post", "http://"+sink.address+"/?key=hidden-key",
				"--post-token-file", w.WriteFile("token", "\ufeff"+sinkToken+"\r\n")))
		w.StartService("run", "--state-dir", stateDir, "--check-interval", "0")
		approveBatch := func(first int) {
			var names []string
			for _, node := range w.AddNodes("n", first, 10) {
				names = append(names, w.SubmitCSR(node.NewRenewalRequest()).Name)
			}
			w.WaitUntil("10 approvals", func() bool {
				record := w.readRecord()
				return !slices.ContainsFunc(names, func(name string) bool {
					return sample.FormatHistory(record, name) != "approve approved"
				})
			})
		}
		approveBatch(0)
		sink.waitForAllOutcomes(w)

		stop()
		approveBatch(10)
		w.waitForMetric(listen, "countersign_posting", 0)
		post.Restart()
		sink.startServer(w)
		approveBatch(20)
		post.Restart()
		sink.waitForAllOutcomes(w)
		w.waitForMetric(listen, "countersign_posting", 1)

		assertEqual(t, "exit code after SIGTERM", post.Stop(), 0)
		post.Restart()
		approveBatch(30)
		sink.waitForAllOutcomes(w)
		// Only the 20 new outcomes are posted after a clean restart.
		w.waitForMetric(listen, "countersign_posted_total", 20)
		if log := post.ReadLog(); strings.Contains(log, sinkToken) || strings.Contains(log, "hidden-key") {
			t.Errorf("the log contains the token or the URL's query: %s", log)
		}
	})
}
