package worker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evidence/block"
)

func newBlockEntry(id, node string) block.Entry {
	return block.Entry{ID: id, Node: node, Blocked: events.BlockAction{User: "alice", Why: "stolen", Time: time.Now()}}
}

func markEntryUnblocked(entry block.Entry) block.Entry {
	entry.Unblocked = &events.BlockAction{User: "bob", Why: "rebuilt", Time: time.Now()}
	return entry
}

func putBlockAnnotation(c *fake.Cluster, text string) {
	c.Put(fake.AdmissionPolicies, &registrationv1.ValidatingAdmissionPolicy{
		Name: block.PolicyName, Annotations: map[string]string{block.Annotation: text},
	})
	c.AdvanceClock(time.Second)
}

func putBlocks(c *fake.Cluster, entries ...block.Entry) {
	putBlockAnnotation(c, string(sample.Must(json.Marshal(entries))))
}

// failPolicyRequests makes each request for admission policies fail with the status code in the result, unless it is 0.
func failPolicyRequests(c *fake.Cluster, initialCode int32) *atomic.Int32 {
	code := new(atomic.Int32)
	code.Store(initialCode)
	c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
		fails := code.Load() != 0 && r.URL.Path == string(fake.AdmissionPolicies)
		if fails {
			w.WriteHeader(int(code.Load()))
		}
		return fails
	})
	return code
}

func TestWorkerHoldsBlockedNodeUntilUnblock(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		blocked := c.AddNode(sample.NewNodeAt("n1", "192.0.2.1"))
		neighbor := c.AddNode(sample.NewNodeAt("n2", "192.0.2.2"))
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		entry := newBlockEntry("a", blocked.Name)
		putBlocks(c, entry)
		callCount := c.CountCalls(string(fake.AdmissionPolicies))
		c.SubmitCSR("blocked", blocked.NewServingRequest())
		c.SubmitCSR("neighbor", neighbor.NewServingRequest())
		c.AssertHistory(time.Second, "blocked", "hold:NodeBlocked")
		c.AssertHistory(0, "neighbor", "approve approved")
		if actual := c.CountCalls(string(fake.AdmissionPolicies)); actual != callCount {
			t.Errorf("expected no API call for a decision, actual %d", actual-callCount)
		}
		putBlocks(c, markEntryUnblocked(entry))
		c.AssertHistory(0, "blocked", "hold:NodeBlocked approve approved")
	})
}

func TestWorkerDecidesNothingWhileBlocksAreUnreadable(t *testing.T) {
	for _, failure := range []int32{http.StatusForbidden, http.StatusInternalServerError} {
		fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
			n := c.AddNode(sample.NewNodeAt("n1", "192.0.2.1"))
			c.StartPublisher()
			c.StartWorker(fake.WorkerOptions{})
			code := failPolicyRequests(c, failure)
			c.AdvanceClock(6 * time.Second)
			c.SubmitCSR("csr", n.NewServingRequest())
			c.AssertHistory(time.Minute, "csr", "")

			putBlockAnnotation(c, `[{"id": "a", "node": "n1'"}]`)
			code.Store(0)
			c.AssertHistory(time.Minute, "csr", "")
			putBlocks(c)
			c.AssertHistory(time.Minute, "csr", "approve approved")
		})
	}
}

func TestWorkerRunsWithoutPolicyAPIOrGrant(t *testing.T) {
	for _, failure := range []int32{http.StatusForbidden, http.StatusNotFound} {
		fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
			n := c.AddNode(sample.NewNodeAt("n1", "192.0.2.1"))
			code := failPolicyRequests(c, failure)
			c.StartPublisher()
			c.StartWorker(fake.WorkerOptions{})
			c.SubmitCSR("before", n.NewServingRequest())
			c.AssertHistory(time.Second, "before", "approve approved")

			putBlocks(c, newBlockEntry("a", n.Name))
			code.Store(0)
			c.AdvanceClock(time.Minute)
			c.SubmitCSR("after", n.NewServingRequest())
			c.AssertHistory(time.Second, "after", "hold:NodeBlocked")
		})
	}
}

func TestWorkersRecordEachBlockActionOnce(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		entries := []block.Entry{markEntryUnblocked(newBlockEntry("a", "n1")), newBlockEntry("b", "n1")}
		putBlocks(c, entries...)
		c.StartWorker(fake.WorkerOptions{})
		c.StartWorker(fake.WorkerOptions{})
		putBlocks(c, append(entries, newBlockEntry("c", "n2"))...)
		putBlocks(c, append(entries, markEntryUnblocked(newBlockEntry("c", "n2")))...)
		c.Delete(fake.AdmissionPolicies, block.PolicyName)
		c.AdvanceClock(time.Second)

		var actual []string
		for _, o := range c.ReadOutcomes() {
			actual = append(actual, fmt.Sprintf("%s %s %s", o.ID, o.Data.Node, o.Data.Action.User))
		}
		expected := []string{
			"blocked-a/blocked n1 alice", "unblocked-a/unblocked n1 bob", "blocked-b/blocked n1 alice",
			"blocked-c/blocked n2 alice", "unblocked-c/unblocked n2 bob", "unblocked-b/unblocked n1 ",
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("expected outcomes %q, actual %q", expected, actual)
		}
	})
}
