package worker_test

import (
	"fmt"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

const (
	tick           = 100 * time.Millisecond
	kubeletAddress = "192.0.2.1:10250"
)

var node = sample.NewNodeAt("n", "192.0.2.1")

// runWithService runs test on a cluster with one Node, a publisher and a worker.
func runWithService(t *testing.T, options fake.WorkerOptions, test func(*testing.T, *fake.Cluster)) {
	t.Helper()
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		c.StartPublisher()
		c.StartWorker(options)
		test(t, c)
	})
}

func assertEqual[T comparable](t *testing.T, subject string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s is %v, expected %v", subject, actual, expected)
	}
}

func getLastOutcomeData(c *fake.Cluster) events.Data {
	all := c.ReadOutcomes()
	return all[len(all)-1].Data
}

func newUnlistedAddressRequest() sample.Request {
	return sample.NewNodeAt("n", "192.0.2.99").NewServingRequest()
}

// The cases cover every transition of the state diagram in docs/events.md.
func TestWorkerRecordsEveryStateTransition(t *testing.T) {
	const approved, overdue = "approve approved", "approve approved failed:NeverIssued"
	approve := func(c *fake.Cluster) {
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(tick, "r", approved)
	}
	for name, test := range map[string]func(*testing.T, *fake.Cluster){
		"verified": func(t *testing.T, c *fake.Cluster) {
			approve(c)
			assertEqual(t, "the approver", getLastOutcomeData(c).Approver, "tester")
			issued := c.SignCSR("r")
			c.AssertHistory(5*time.Second, "r", approved+" issued")
			c.Network.StartListener(kubeletAddress, issued)
			c.AssertHistory(10*time.Second, "r", approved+" issued verified")
			assertEqual(t, "the serial", getLastOutcomeData(c).Serial, issued.Leaf.SerialNumber.Text(16))
			assertEqual(t, "the Events", fmt.Sprint(c.ListEventReasons("r")), "[Approved]")
		},
		"held, for other reasons, and approved": func(t *testing.T, c *fake.Cluster) {
			c.SubmitCSR("r", sample.NewNodeAt("late", "192.0.2.2").NewServingRequest())
			c.AssertHistory(2*time.Minute, "r", "hold:NodeNotFound")
			c.AddNode(sample.NewNodeAt("late", "192.0.2.3"))
			c.AssertHistory(tick, "r", "hold:NodeNotFound hold:NameNotOnNode")
			c.AddNode(sample.NewNodeAt("late", "192.0.2.2"))
			c.AssertHistory(tick, "r", "hold:NodeNotFound hold:NameNotOnNode "+approved)
			assertEqual(t, "the Events", fmt.Sprint(c.ListEventReasons("r")), "[Approved Held Held]")
		},
		"denied": func(t *testing.T, c *fake.Cluster) {
			weak := node.NewServingRequest()
			weak.Key = "p224"
			c.SubmitCSR("r", weak)
			c.AssertHistory(time.Minute, "r", "deny:WeakKey denied")
			assertEqual(t, "the reason", c.GetCSR("r").ApprovalCondition().Reason, events.DeniedReason)
		},
		"held, and approved by someone else": func(t *testing.T, c *fake.Cluster) {
			c.SubmitCSR("r", newUnlistedAddressRequest())
			c.AdvanceClock(tick)
			c.SetCondition("r", certv1.CertificateApproved)
			c.AssertHistory(tick, "r", "hold:NameNotOnNode approved")
			assertEqual(t, "the manager", getLastOutcomeData(c).Manager, "kubectl")
		},
		"never issued, and then signed": func(_ *testing.T, c *fake.Cluster) {
			approve(c)
			c.AssertHistory(299*time.Second, "r", approved)
			c.AssertHistory(3*time.Second, "r", overdue)
			c.Network.StartListener(kubeletAddress, c.SignCSR("r"))
			c.AssertHistory(time.Second, "r", overdue+" issued verified")
		},
		"never issued, and then failed": func(_ *testing.T, c *fake.Cluster) {
			approve(c)
			c.SubmitCSR("garbled", node.NewRenewalRequest())
			c.AdvanceClock(302 * time.Second)
			c.SetCondition("r", certv1.CertificateFailed)
			c.SetCertificate("garbled", []byte("junk"))
			c.AssertHistory(tick, "r", overdue+" failed:SignerFailed")
			c.AssertHistory(0, "garbled", overdue+" failed:BadCertificate")
		},
		"the signer fails": func(t *testing.T, c *fake.Cluster) {
			approve(c)
			c.SetCondition("r", certv1.CertificateFailed)
			c.AssertHistory(tick, "r", approved+" failed:SignerFailed")
			assertEqual(t, "the Events", fmt.Sprint(c.ListEventReasons("r")), "[Approved Failed]")
		},
		"a bad certificate": func(_ *testing.T, c *fake.Cluster) {
			approve(c)
			c.SetCertificate("r", []byte("junk"))
			c.AssertHistory(tick, "r", approved+" failed:BadCertificate")
		},
		"not answering": func(t *testing.T, c *fake.Cluster) {
			approve(c)
			c.SignCSR("r")
			c.AssertHistory(299*time.Second, "r", approved+" issued")
			c.AssertHistory(6*time.Second, "r", approved+" issued failed:NotAnswering")
			assertEqual(t, "the attempts", getLastOutcomeData(c).Attempts, len(c.Network.ListDialedAddresses()))
		},
		"deleted while held": func(_ *testing.T, c *fake.Cluster) {
			c.SubmitCSR("r", newUnlistedAddressRequest())
			c.AdvanceClock(tick)
			c.Delete(fake.CSRs, "r")
			c.AssertHistory(time.Minute, "r", "hold:NameNotOnNode failed:Deleted")
		},
		"deleted once approved": func(_ *testing.T, c *fake.Cluster) {
			approve(c)
			c.Delete(fake.CSRs, "r")
			c.AssertHistory(tick, "r", approved+" failed:Deleted")
		},
		"deleted immediately after issuance": func(_ *testing.T, c *fake.Cluster) {
			approve(c)
			c.SignCSR("r")
			c.Delete(fake.CSRs, "r")
			c.AssertHistory(10*time.Second, "r", approved+" issued failed:Deleted")
		},
		"unhandled signer": func(t *testing.T, c *fake.Cluster) {
			other := node.NewServingRequest()
			other.Signer = "mesh.example/workload"
			c.SubmitCSR("r", other)
			c.AssertHistory(time.Minute, "r", "")
			assertEqual(t, "reviews", c.CountCalls("/subjectaccessreviews"), 0)
		},
	} {
		t.Run(name, func(t *testing.T) { runWithService(t, fake.WorkerOptions{}, test) })
	}
}

func TestWorkerRecordsPreexistingConditions(t *testing.T) {
	fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		c.SubmitCSR("approved", node.NewRenewalRequest())
		c.SetCondition("approved", certv1.CertificateApproved)
		c.SignCSR("approved")
		c.SubmitCSR("denied", node.NewRenewalRequest())
		c.SetCondition("denied", certv1.CertificateDenied)
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		c.AssertHistory(2*time.Second, "approved", "approved issued")
		c.RenewLease(node.Name, 0)
		c.AssertHistory(5*time.Second, "approved", "approved issued verified")
		c.AssertHistory(0, "denied", "denied")
	})
}
