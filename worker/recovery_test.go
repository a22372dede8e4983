package worker_test

import (
	"context"
	"encoding/pem"
	"errors"
	"iter"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// newRecoveryRequest returns a request for node with the recovery token of the cluster's only Node.
func newRecoveryRequest(c *fake.Cluster) sample.Request {
	owner := c.List(fake.Nodes)[0]
	r := node.NewBootstrapRequest()
	r.Groups = append(policy.ListRecoveryGroups(owner.GetName(), string(owner.GetUID())), "system:bootstrappers")
	return r
}

// stopKubelet makes node NotReady, and advances the clock until it is not live.
func stopKubelet(c *fake.Cluster) {
	down := node
	down.NotReady = true
	c.AddNode(down)
	c.AdvanceClock(2 * time.Minute)
}

func issueClientCertificate(c *fake.Cluster, csr string, lifetime time.Duration) {
	issued := c.CA.IssueCertificate(events.NodePrefix+node.Name, lifetime)
	c.SetCertificate(csr, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issued.Leaf.Raw}))
}

func TestRecoveryWaitsForRecordedCertificateToExpire(t *testing.T) {
	fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
		c.SubmitCSR("renewal", c.AddNode(node).NewRenewalRequest())
		c.StartPublisher()
		first := c.StartWorker(fake.WorkerOptions{})
		c.AdvanceClock(tick)
		issueClientCertificate(c, "renewal", 10*time.Minute)
		expiry := time.Now().Add(10 * time.Minute)
		stopKubelet(c)
		// After this step, only the record has the certificate.
		first.Stop()
		c.Delete(fake.CSRs, "renewal")
		c.StartWorker(fake.WorkerOptions{})
		c.AdvanceClock(time.Minute)

		c.SubmitCSR("r", newRecoveryRequest(c))
		c.AssertHistory(time.Until(expiry)-time.Second, "r", "hold:CertificateNotExpired")
		c.AssertHistory(4*time.Second, "r", "hold:CertificateNotExpired approve approved")
	})
}

func TestRecoveryIsApprovedWhenLeaseExpires(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		stopKubelet(c)
		c.RenewLease(node.Name, 0)
		c.SubmitCSR("r", newRecoveryRequest(c))
		c.AssertHistory(39*time.Second, "r", "hold:NodeIsLive")
		c.AssertHistory(5*time.Second, "r", "hold:NodeIsLive approve approved")
	})
}

func TestRecoveryIsRetriedIfDecidedExactlyAtLeaseExpiry(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		stopKubelet(c)
		c.RenewLease(node.Name, 0)
		c.AdvanceClock(41 * time.Second)
		c.SubmitCSR("r", newRecoveryRequest(c))
		c.AssertHistory(3*time.Second, "r", "hold:NodeIsLive approve approved")
	})
}

func TestRecoveryTokenCannotJoinAsNewNode(t *testing.T) {
	// Each of these options would allow a CSR from any other bootstrap credential.
	options := fake.WorkerOptions{Evaluation: evaluate.Options{
		Policy: sample.Must(policyfile.Parse("p", []byte("version: 1\nbootstrap: [{nodes: ['*'], rejoin: true}]"))),
		Named:  map[string]bool{node.Name: true, "other": true},
	}}
	runWithService(t, options, func(_ *testing.T, c *fake.Cluster) {
		request := newRecoveryRequest(c)
		c.SubmitCSR("r", request)
		c.AssertHistory(time.Second, "r", "hold:NodeIsLive")
		c.Delete(fake.Nodes, node.Name)
		c.AssertHistory(time.Second, "r", "hold:NodeIsLive hold:RecoveryTokenMismatch")

		stopKubelet(c) // registers a Node with the same name and a new UID
		c.SubmitCSR("recreated", request)
		c.AssertHistory(time.Minute, "recreated", "hold:RecoveryTokenMismatch")

		request = newRecoveryRequest(c)
		c.AddNode(sample.Node{Name: "other", NotReady: true})
		c.AdvanceClock(2 * time.Minute)
		request.Node = "other"
		c.SubmitCSR("other", request)
		c.AssertHistory(time.Minute, "other", "hold:RecoveryTokenMismatch")
	})
}

func TestRecoveryIsHeldWhileNodeIsBeingDeleted(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		stopKubelet(c)
		deleting := c.List(fake.Nodes)[0].DeepCopyObject().(fake.Object)
		deleting.SetDeletionTimestamp(new(metav1.Now()))
		c.Put(fake.Nodes, deleting)
		c.SubmitCSR("r", newRecoveryRequest(c))
		c.AssertHistory(time.Minute, "r", "hold:RecoveryTokenMismatch")
	})
}

func TestRecoveryTokenGetsOneCertificate(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		stopKubelet(c)
		c.SubmitCSR("first", newRecoveryRequest(c))
		c.AssertHistory(2*time.Second, "first", "approve approved")
		c.SubmitCSR("before-signing", newRecoveryRequest(c))
		c.AssertHistory(2*time.Second, "before-signing", "hold:CertificateNotExpired")
		c.SignCSR("first")
		c.SubmitCSR("after-signing", newRecoveryRequest(c))
		c.AssertHistory(time.Minute, "after-signing", "hold:CertificateNotExpired")
		assertEqual(t, "earlier request is pending", c.GetCSR("before-signing").IsPending(), true)
	})
}

func TestRecoveryKeepsLastCertificate(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		c.SubmitCSR("serving", node.NewServingRequest())
		c.AdvanceClock(tick)
		c.SignCSR("serving")
		stopKubelet(c)
		c.SubmitCSR("r", newRecoveryRequest(c))
		c.AdvanceClock(time.Second)
		c.SignCSR("r")
		c.AdvanceClock(time.Second)

		c.SubmitCSR("new-address",
			c.AddNode(sample.NewNodeWith(node.Name, "192.0.2.1", "10.0.0.9")).NewServingRequest())
		c.AssertHistory(time.Minute, "new-address", "hold:UnprovenName")
		c.SubmitCSR("same-address", c.AddNode(node).NewServingRequest())
		c.AdvanceClock(time.Second)
		assertEqual(t, "renewal is approved", c.GetCSR("same-address").Condition(certv1.CertificateApproved) != nil,
			true)
	})
}

type unreadableRecord struct{}

func (unreadableRecord) Issued(context.Context, string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		yield(nil, errors.Join(history.ErrRecordUnreadable, errors.New("pod not found")))
	}
}

func TestRecoveryWithoutRecordRequiresOperator(t *testing.T) {
	for named, expected := range map[bool]string{false: "hold:CertificateNotExpired", true: "approve approved"} {
		options := evaluate.Options{
			Records: []history.Record{unreadableRecord{}}, Named: map[string]bool{node.Name: named},
		}
		runWithService(t, fake.WorkerOptions{Evaluation: options}, func(_ *testing.T, c *fake.Cluster) {
			stopKubelet(c)
			c.SubmitCSR("r", newRecoveryRequest(c))
			c.AssertHistory(time.Second, "r", expected)
		})
	}
}
