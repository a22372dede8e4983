package worker_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/quota"
)

// formatObservedStates returns the states of all observed outcomes, separated by spaces.
func formatObservedStates(c *fake.Cluster) string {
	var states []string
	for _, o := range c.ReadOutcomes() {
		if o.Type == events.Observed {
			states = append(states, string(o.Data.Served.State))
		}
	}
	return strings.Join(states, " ")
}

func formatProblems(w fake.Worker) string {
	var found []string
	for _, p := range certificates.ListProblems() {
		if count := w.Metrics.ReadValue("certificate_problems", string(p)); count != 0 {
			found = append(found, fmt.Sprint(p, "=", count))
		}
	}
	return strings.Join(found, " ")
}

func runWithChecks(t *testing.T, before func(*fake.Cluster), test func(*testing.T, *fake.Cluster, fake.Worker)) {
	t.Helper()
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		before(c)
		c.StartCheckingPublisher(time.Minute, nil)
		c.StartCheckingPublisher(time.Minute, nil)
		c.StartWorker(fake.WorkerOptions{})
		test(t, c, c.StartWorker(fake.WorkerOptions{}))
	})
}

// skipIfShort excludes a test from make unit. Simulating many minutes takes seconds, and longer with the race detector.
func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("make test runs it")
	}
}

const year, round = 365 * 24 * time.Hour, 100 * time.Second

func TestCheckRecordsOnlyStateChanges(t *testing.T) {
	skipIfShort(t)
	runWithChecks(t, func(*fake.Cluster) {}, func(t *testing.T, c *fake.Cluster, w fake.Worker) {
		issued := issueFirstCertificate(c)
		c.AdvanceClock(2 * round)
		assertEqual(t, "outcome count of a healthy node", len(c.ReadOutcomes()), 4)
		assertEqual(t, "problems", formatProblems(w), "")
		assertEqual(t, "the earliest expiry",
			w.Metrics.ReadValue("certificate_earliest_expiry_timestamp_seconds", "serving"),
			float64(issued.Leaf.NotAfter.Unix()))

		expected := ""
		for _, step := range []struct {
			serve           func()
			state, problems string
		}{
			{func() { c.Network.StopListener(kubeletAddress) }, "unreachable", "Unreachable=1"},
			{func() { c.Network.StartListener(kubeletAddress, nil) }, "none", "NoCertificate=1"},
			{func() { c.Network.StartListener(kubeletAddress, c.CA.IssueCertificate("system:node:other", year)) },
				"wrong-node", "NodeGoneInUse=1 WrongNode=1"},
			// The signer's backdating puts NotBefore before the start of the record.
			{func() { c.Network.StartListener(kubeletAddress, c.CA.IssueCertificate("system:node:n", year)) }, "signed",
				"Unrecorded=1"},
			{func() { c.Network.StartListener(kubeletAddress, issued) }, "signed", ""},
			{func() { c.Network.StartListener(kubeletAddress, c.CA.IssueCertificate("n", time.Minute)) },
				"expired", "Unrecorded=1 Expired=1"},
		} {
			step.serve()
			c.AdvanceClock(2 * round)
			expected = strings.TrimSpace(expected + " " + step.state)
			assertEqual(t, "the problems", formatProblems(w), step.problems)
			actual := formatObservedStates(c)
			if actual != expected && actual != strings.Replace(expected, "expired", "signed expired", 1) {
				t.Fatalf("observed %q, expected %q", actual, expected)
			}
		}
		c.Delete(fake.Nodes, "n")
		c.AdvanceClock(tick)
		assertEqual(t, "the problems once the Node is deleted", formatProblems(w), "NodeGone=2")
	})
}

func TestVerificationRestartsDebounceOfFailedCheck(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		c.Network.StartListener(kubeletAddress, nil)
		c.StartCheckingPublisher(24*time.Hour, nil)
		c.StartWorker(fake.WorkerOptions{})
		c.AdvanceClock(2 * time.Second) // the first check finds no certificate
		issued := issueFirstCertificate(c)
		c.AdvanceClock(5 * time.Second)
		assertEqual(t, "outcome count of a verified node", len(c.ReadOutcomes()), 4)

		// The outage includes the retry of the first check, but is shorter than the debounce delay.
		c.Network.StopListener(kubeletAddress)
		c.AdvanceClock(14 * time.Second)
		c.Network.StartListener(kubeletAddress, issued)
		c.AdvanceClock(time.Minute)
		assertEqual(t, "observed states", formatObservedStates(c), "")
	})
}

func TestObservedCertificateRestrictsNewNames(t *testing.T) {
	old := func(c *fake.Cluster) {
		c.Network.StartListener(kubeletAddress, c.CA.IssueCertificate("system:node:n", year, "n", "192.0.2.1"))
	}
	runWithChecks(t, old, func(t *testing.T, c *fake.Cluster, w fake.Worker) {
		c.AdvanceClock(10 * time.Second)
		assertEqual(t, "observed states", formatObservedStates(c), "signed")
		assertEqual(t, "the problems", formatProblems(w), "")

		// A later certificate from the same CA with another subject must not extend the node's names.
		c.Network.StartListener(kubeletAddress, c.CA.IssueCertificate("database", year, "n", "192.0.2.1", "192.0.2.7"))
		c.AdvanceClock(round)
		c.Network.StartListener(kubeletAddress, nil)
		c.SubmitCSR("more", c.AddNode(sample.NewNodeWith("n", "192.0.2.1", "192.0.2.7")).NewServingRequest())
		c.AssertHistory(5*time.Second, "more", "hold:UnprovenName")
		c.SubmitCSR("same", c.AddNode(node).NewServingRequest())
		c.AssertHistory(tick, "same", "approve approved")
	})
}

func TestCheckLimitsObservedOutcomes(t *testing.T) {
	skipIfShort(t)
	runWithChecks(t, func(*fake.Cluster) {}, func(t *testing.T, c *fake.Cluster, _ fake.Worker) {
		for i := range 60 {
			serves := []*fake.Certificate{nil, c.CA.IssueCertificate("system:node:n", year),
				c.CA.IssueCertificate(fmt.Sprint("system:node:x", i), year)}
			c.Network.StartListener(kubeletAddress, serves[i%3])
			c.AddNode(sample.NewNodeWith("n", "192.0.2.1", fmt.Sprint("n.zone", i)))
			c.AdvanceClock(20 * time.Second)
		}
		if count := len(c.ReadOutcomes()); count < 8 || count > 2*2*9 {
			t.Errorf("two workers recorded %d outcomes", count)
		}
	})
}

func TestCheckLimitsDialedAddresses(t *testing.T) {
	skipIfShort(t)
	runWithChecks(t, func(*fake.Cluster) {}, func(t *testing.T, c *fake.Cluster, _ fake.Worker) {
		for i := range 3 * quota.AddressesPerHour {
			c.AddNode(sample.NewNodeAt("n", fmt.Sprint("203.0.113.", i)))
			c.AdvanceClock(3 * time.Second)
		}
		dialed := slices.Compact(slices.Sorted(slices.Values(c.Network.ListDialedAddresses())))
		if len(dialed) > 2*quota.AddressesPerHour {
			t.Errorf("two workers dialled %d addresses", len(dialed))
		}
	})
}

func TestMetricsCountOverruledHolds(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		c.StartPublisher()
		w := c.StartWorker(fake.WorkerOptions{})
		c.SubmitCSR("join", sample.Node{Name: "new"}.NewBootstrapRequest())
		c.SubmitCSR("held", newUnlistedAddressRequest())
		c.AssertHistory(tick, "join", "hold:NodeNotExpected")
		c.SetConditionWithReason("join", certv1.CertificateApproved, events.AutoApprovedReason)
		c.AssertHistory(tick, "join", "hold:NodeNotExpected approved")
		assertEqual(t, "overruled_total after a kubeadm join", w.Metrics.ReadValue("overruled_total"), 0)
		c.SetCondition("held", certv1.CertificateApproved)
		c.AdvanceClock(tick)
		assertEqual(t, "overruled_total after a manual approval", w.Metrics.ReadValue("overruled_total"), 1)
	})
}

func TestMetricsReportRevokedAccess(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		publisher := fake.NewMetrics()
		c.StartCheckingPublisher(0, publisher)
		w := c.StartWorker(fake.WorkerOptions{})
		for _, lost := range []string{"signers", "subjectaccessreviews", "certificatesigningrequests", ""} {
			c.SetAuthorizer(func(_ string,
				subject *authzv1.ResourceAttributes) bool {
				return subject.Resource != lost
			})
			c.AdvanceClock(31 * time.Second)
			assertEqual(t, "can_approve without "+lost, w.Metrics.ReadValue("can_approve") == 1, lost == "")
		}
		assertEqual(t, "publishing", publisher.ReadValue("publishing"), 1)
		c.SetInterceptor(func(w http.ResponseWriter,
			_ *http.Request) bool {
			w.WriteHeader(http.StatusUnauthorized)
			return true
		})
		c.AdvanceClock(10 * time.Second)
		assertEqual(t, "can_approve with a revoked token", w.Metrics.ReadValue("can_approve"), 0)
		assertEqual(t, "publishing with a revoked token", publisher.ReadValue("publishing"), 0)
	})
}
