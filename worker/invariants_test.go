package worker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// delayApprovals returns a transport wrapper that delays each approval update by delay.
func delayApprovals(delay time.Duration) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method == http.MethodPut {
				time.Sleep(delay)
			}
			return next.RoundTrip(r)
		})
	}
}

// publishDuplicates publishes copies of o, as a second publisher or an attacker could.
func publishDuplicates(t *testing.T, c *fake.Cluster, o events.Observation, copies int) {
	t.Helper()
	js := c.ConnectJetStream()
	body := sample.Must(json.Marshal(o))
	for i := range copies {
		subject := events.Names{}.Observed(string(events.ServicePartition), string(o.Queue()), "copy", fmt.Sprint(i))
		sample.Must(js.Publish(t.Context(), subject, body))
	}
}

func TestConcurrentWorkersDeduplicateOutcomes(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		options := fake.WorkerOptions{Wrap: delayApprovals(tick), Settings: func(s *worker.Settings) {
			s.Concurrency = 1
		}}
		c.StartWorker(options)
		c.StartWorker(options)
		publishDuplicates(t, c, c.SubmitCSR("r", node.NewServingRequest()).Observation(), 2)
		c.AssertHistory(time.Minute, "r", "approve approved")
		assertEqual(t, "workers that tried to approve", c.CountCalls("PUT "), 2)

		c.Network.StartListener(kubeletAddress, c.SignCSR("r"))
		publishDuplicates(t, c, c.GetCSR("r").Observation(), 600)
		c.AssertHistory(time.Minute, "r", "approve approved issued verified")
	})
}

func TestWorkerReappendsAppliedDecision(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		setSingleConcurrency := func(s *worker.Settings) { s.Concurrency = 1 }
		c.StartWorker(fake.WorkerOptions{Wrap: delayApprovals(2 * time.Second), Settings: setSingleConcurrency})
		pending := c.SubmitCSR("r", node.NewServingRequest()).Observation()
		publishDuplicates(t, c, pending, 1)
		c.AssertHistory(tick, "r", "approve")

		// While the update is in flight, a second worker sees the Node without the address.
		c.AddNode(sample.NewNodeAt("n", "192.0.2.2"))
		c.StartWorker(fake.WorkerOptions{Settings: setSingleConcurrency})
		publishDuplicates(t, c, pending, 1)
		c.AssertHistory(tick, "r", "approve hold:NameNotOnNode")
		c.AssertHistory(time.Minute, "r", "approve hold:NameNotOnNode approve approved")
	})
}

func TestApprovalRequiresWritableRecord(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.ExternalRecord = true
		c.AddNode(node)
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		js := c.ConnectJetStream()
		limit := func(bytes int64) {
			config := sample.Must(js.Stream(t.Context(), "OUTCOMES")).CachedInfo().Config
			config.MaxBytes = bytes
			sample.Must(js.UpdateStream(t.Context(), config))
		}
		limit(100)
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(time.Minute, "r", "")
		assertEqual(t, "approvals sent", c.CountCalls("PUT "), 0)
		limit(-1)
		c.AssertHistory(20*time.Second, "r", "approve approved")
	})
}

func TestWorkerRetriesFailedAccessReview(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
			fails := strings.HasSuffix(r.URL.Path, "/subjectaccessreviews")
			if fails {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return fails
		})
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(time.Minute, "r", "")
		c.SetInterceptor(nil)
		c.AssertHistory(3*time.Second, "r", "approve approved")
	})
}

func TestWorkerReevaluatesHeldCSR(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		c.SetAuthorizer(func(user string, _ *authzv1.ResourceAttributes) bool { return user == "" })
		c.SubmitCSR("r", node.NewRenewalRequest())
		c.AssertHistory(tick, "r", "hold:NotAuthorized")
		c.SetAuthorizer(func(string, *authzv1.ResourceAttributes) bool { return true })
		c.AssertHistory(time.Minute, "r", "hold:NotAuthorized approve approved")
	})
}

func TestPolicyChangeTriggersReevaluation(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.StartPublisher()
		w := c.StartWorker(fake.WorkerOptions{})
		c.SubmitCSR("r", node.NewBootstrapRequest())
		c.AssertHistory(tick, "r", "hold:NodeNotExpected")
		allowNode := sample.Must(policyfile.Parse("p", []byte("version: 1\nbootstrap: [{nodes: [n]}]")))
		assertEqual(t, "the error", w.Evaluator.SetPolicy(t.Context(), allowNode), nil)
		c.AssertHistory(tick, "r", "hold:NodeNotExpected approve approved")
	})
}

func TestUnauthorizedWorkerRecordsExternalApprovals(t *testing.T) {
	fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
		c.SetAuthorizer(func(_ string, subject *authzv1.ResourceAttributes) bool {
			return subject.Resource != "signers" || subject.Name == certv1.KubeletServingSignerName
		})
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		c.SubmitCSR("r", c.AddNode(node).NewRenewalRequest())
		c.AssertHistory(time.Minute, "r", "")
		c.SetCondition("r", certv1.CertificateApproved)
		c.AssertHistory(tick, "r", "approved")
	})
}

func TestDryRunSendsNoWrites(t *testing.T) {
	dryRun := fake.WorkerOptions{Settings: func(s *worker.Settings) { s.DryRun = true }}
	runWithService(t, dryRun, func(t *testing.T, c *fake.Cluster) {
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(time.Minute, "r", "approve")
		assertEqual(t, "dryrun", c.ReadOutcomes()[0].DryRun, true)
		assertEqual(t, "changes to the cluster", c.CountCalls("PUT ")+c.CountCalls("/events"), 0)
	})
}

func TestForgedMessageAddsNoOutcome(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		o := c.SubmitCSR("r", newUnlistedAddressRequest()).Observation()
		o.CSR.Version = 1 << 60
		for _, o.Change = range []events.Change{events.CSRApproved, events.CSRIssued, events.CSRDeleted} {
			publishDuplicates(t, c, o, 1)
		}
		publishDuplicates(t, c, events.Observation{Change: events.CSRPending,
			CSR: events.Ref{Name: "missing", UID: "0"}}, 1)
		c.AssertHistory(time.Minute, "r", "hold:NameNotOnNode")
		assertEqual(t, "outcomes", len(c.ReadOutcomes()), 1)
	})
}
