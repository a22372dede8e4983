package worker_test

import (
	"testing"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func TestWorkerRedecidesCSRAfterEtcdRestore(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		const completeHistory = "approve approved issued verified"
		c.SubmitCSR("r", node.NewServingRequest())
		restore := c.TakeSnapshot()
		c.AdvanceClock(tick)
		c.Network.StartListener(kubeletAddress, c.SignCSR("r"))
		c.AssertHistory(time.Minute, "r", completeHistory)

		restore()
		c.AssertHistory(15*time.Second, "r", completeHistory+" approve approved")
		second := c.SignCSR("r")
		c.Network.StartListener(kubeletAddress, second)
		c.AssertHistory(time.Second, "r", completeHistory+" "+completeHistory)
		assertEqual(t, "the serial", getLastOutcomeData(c).Serial, second.Leaf.SerialNumber.Text(16))
		ids := map[string]bool{}
		for _, o := range c.ReadOutcomes() {
			ids[o.ID] = true
		}
		assertEqual(t, "different ids", len(ids), 8)
	})
}

func TestWorkerRecordsExternalChangesAfterEtcdRestore(t *testing.T) {
	for expected, change := range map[string]func(*fake.Cluster){
		"denied": func(c *fake.Cluster) { c.SetCondition("r", certv1.CertificateDenied) },
		"approved issued verified": func(c *fake.Cluster) {
			c.SetCondition("r", certv1.CertificateApproved)
			c.Network.StartListener(kubeletAddress, c.SignCSR("r"))
		},
	} {
		fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
			c.SubmitCSR("r", c.AddNode(node).NewServingRequest())
			restore := c.TakeSnapshot()
			stopPublisher := c.StartPublisher()
			w := c.StartWorker(fake.WorkerOptions{})
			c.AdvanceClock(tick)
			c.Network.StartListener(kubeletAddress, c.SignCSR("r"))
			c.AdvanceClock(time.Minute)
			stopPublisher()
			w.Stop()
			restore()
			change(c)
			c.StartPublisher()
			c.StartWorker(fake.WorkerOptions{})
			c.AssertHistory(time.Minute, "r", "approve approved issued verified "+expected)
		})
	}
}

// Redelivery also stalls if the NATS server's clock steps back.
func TestRequeuerDecidesCSRWithLostMessage(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SetAuthorizer(func(user string, _ *authzv1.ResourceAttributes) bool { return user == "" })
		c.SubmitCSR("r", c.AddNode(node).NewRenewalRequest())
		stop := c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		c.AssertHistory(20*time.Second, "r", "hold:NotAuthorized")
		stop()
		assertEqual(t, "Purge error",
			sample.Must(c.ConnectJetStream().Stream(t.Context(), "OBSERVED")).Purge(t.Context()),
			nil)
		c.SetAuthorizer(func(string, *authzv1.ResourceAttributes) bool { return true })
		c.AssertHistory(time.Minute, "r", "hold:NotAuthorized approve approved")
	})
}
