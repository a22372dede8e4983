package diagnose_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
)

func TestExplainCSRReportsRejectedUpdate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodPut {
				w.WriteHeader(http.StatusForbidden)
			}
			return r.Method == http.MethodPut
		})
		csr := c.SubmitCSR("r", c.AddNode(sample.NewNodeAt("n", "192.0.2.1")).NewServingRequest())
		evaluator := c.NewEvaluator(evaluate.Options{})
		diagnoser := &diagnose.Diagnoser{Client: c.NewClient(nil), Cache: evaluator.Cache, Evaluator: evaluator}
		assertRejected := func(expected bool) {
			t.Helper()
			e := sample.Must(diagnoser.ExplainCSR(t.Context(), &csr.CertificateSigningRequest))
			if e.Verdict != events.Approve || e.UpdateRejected != expected || (e.UpdateError != "") != expected {
				t.Errorf("verdict %s, updateRejected %t, updateError %q; expected approve and %t",
					e.Verdict, e.UpdateRejected, e.UpdateError, expected)
			}
		}
		assertRejected(false)
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		c.AdvanceClock(time.Second)
		assertRejected(true)
	})
}
