package worker_test

import (
	"fmt"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/evaluate"
)

// countOutcomes counts outcomes by type, and throttled outcomes by quota.
func countOutcomes(c *fake.Cluster) string {
	countByType := map[string]int{}
	for _, o := range c.ReadOutcomes() {
		if o.Type == events.Throttled {
			countByType[string(o.Data.Reason)]++
		} else {
			countByType[o.Type.ShortName()]++
		}
	}
	return fmt.Sprint(countByType)
}

func TestQuotasLimitRecordedOutcomes(t *testing.T) {
	for expected, submit := range map[string]func(c *fake.Cluster, name string){
		"map[ApprovalQuota:1 approved:2 decided:2]": func(c *fake.Cluster, name string) {
			c.SubmitCSR(name, node.NewRenewalRequest())
		},
		"map[RefusalQuota:1 decided:3]": func(c *fake.Cluster, name string) {
			c.SubmitCSR(name, sample.Node{Name: name}.NewBootstrapRequest())
		},
		"map[FollowQuota:1 approved:10]": func(c *fake.Cluster, name string) {
			c.SubmitCSR(name, node.NewRenewalRequest())
			c.SetCondition(name, certv1.CertificateApproved)
			c.AdvanceClock(time.Second)
		},
	} {
		fake.Run(t, func(t *testing.T, c *fake.Cluster) {
			c.AddNode(node)
			for i := range 30 {
				submit(c, fmt.Sprint("r", i))
			}
			c.StartPublisher()
			c.StartWorker(fake.WorkerOptions{Settings: func(s *worker.Settings) {
				s.ApprovalQuota, s.RefusalQuota = 2, 3
			}})
			c.AdvanceClock(time.Minute)
			assertEqual(t, "the record", countOutcomes(c), expected)
		})
	}
}

func TestRefusalQuotaAllowsValidCSR(t *testing.T) {
	fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
		c.SubmitCSR("valid", node.NewBootstrapRequest())
		for i := range 5 {
			c.SubmitCSR(fmt.Sprint("r", i), sample.NewNumberedNode("unknown", i).NewBootstrapRequest())
		}
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{
			Settings:   func(s *worker.Settings) { s.RefusalQuota = 1 },
			Evaluation: evaluate.Options{Named: map[string]bool{node.Name: true}},
		})
		c.AssertHistory(tick, "valid", "approve approved")
	})
}
