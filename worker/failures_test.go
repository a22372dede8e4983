package worker_test

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/history"
)

// panicRecord panics in every serving decision that reads it.
type panicRecord struct{}

func (panicRecord) Issued(context.Context, string) iter.Seq2[*events.Outcome, error] {
	panic("injected")
}

// logBuffer is an io.Writer that is safe for concurrent use.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestWorkerRecoversFromDecisionPanic(t *testing.T) {
	for name, triggerDecision := range map[string]func(*testing.T, *fake.Cluster, fake.Worker){
		"queue message": func(_ *testing.T, c *fake.Cluster, _ fake.Worker) { c.StartPublisher() },
		"policy change": func(t *testing.T, _ *fake.Cluster, w fake.Worker) {
			assertEqual(t, "SetPolicy error", w.Evaluator.SetPolicy(t.Context(), mustParsePolicy("")), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fake.Run(t, func(t *testing.T, c *fake.Cluster) {
				var log logBuffer
				c.SubmitCSR("panics", c.AddNode(node).NewServingRequest())
				c.SubmitCSR("valid", node.NewRenewalRequest())
				triggerDecision(t, c, c.StartWorker(fake.WorkerOptions{
					Evaluation: evaluate.Options{Records: []history.Record{panicRecord{}}}, Log: zerolog.New(&log),
				}))
				c.AssertHistory(tick, "valid", "approve approved")
				c.AssertHistory(0, "panics", "")
				if !strings.Contains(log.String(), "panicRecord.Issued") {
					t.Errorf("log has no stack trace of the panic:\n%s", &log)
				}
			})
		})
	}
}

func TestWorkerBacksOffRejectedApproval(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusUnprocessableEntity, http.StatusBadRequest} {
		runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
			const message = "denied by admission policy"
			c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodPut {
					return false
				}
				w.WriteHeader(code)
				_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, `+
					`"message": %q}`, code, message)
				return true
			})
			csr := c.SubmitCSR("r", node.NewServingRequest())
			c.AssertHistory(5*time.Minute, "r", "approve")
			// Delays of 5, 10, 20, 40, 80 and 160 s, each with 25% jitter.
			if count := c.CountCalls("PUT "); count < 5 || count > 7 {
				t.Errorf("status %d: %d updates in 5 minutes, expected 5 to 7", code, count)
			}
			assertEqual(t, "SubjectAccessReview count", c.CountCalls("/subjectaccessreviews"), c.CountCalls("PUT "))
			assertEqual(t, "rejection", sample.Must(worker.FindUpdateRejection(t.Context(), c.NewClient(nil), csr.UID)),
				message)
			c.SetInterceptor(nil)
			c.AdvanceClock(7 * time.Minute) // exceeds the maximum backoff
			assertEqual(t, "stage", c.GetCSR("r").Stage(), events.CSRApproved)
		})
	}
}

func TestCheckDebouncesRedeliveredMessage(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.Network.StartListener(kubeletAddress, nil)
		c.AddNode(node)
		due := events.Observation{Change: events.NodeDue, Node: events.Ref{Name: node.Name}}
		stopped := c.StartWorker(fake.WorkerOptions{})
		publishDuplicates(t, c, due, 1)
		c.AdvanceClock(time.Second)
		stopped.Stop()

		// The redelivery is this worker's first probe, so it must start the debounce delay.
		c.StartWorker(fake.WorkerOptions{})
		c.AdvanceClock(20 * time.Second)
		assertEqual(t, "probe count", len(c.Network.ListDialedAddresses()), 2)
		assertEqual(t, "observed states during the debounce delay", formatObservedStates(c), "")
		c.AdvanceClock(15 * time.Second)
		assertEqual(t, "observed states after the debounce delay", formatObservedStates(c), "none")
	})
}

func TestWorkerPrunesInventoryWithoutScrape(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.Network.StartListener(kubeletAddress, nil)
		c.AddNode(node)
		w := c.StartWorker(fake.WorkerOptions{})
		publishDuplicates(t, c, events.Observation{Change: events.NodeDue, Node: events.Ref{Name: node.Name}}, 1)
		c.AdvanceClock(30 * time.Second)
		assertEqual(t, "problems", formatProblems(w), "NoCertificate=1")
		c.Delete(fake.Nodes, node.Name)
		c.AdvanceClock(70 * time.Second)
		c.AddNode(node)
		assertEqual(t, "problems of the recreated Node", formatProblems(w), "")
	})
}
