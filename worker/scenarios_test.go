package worker_test

import (
	"crypto/tls"
	_ "embed" // for testdata/scenarios.yaml
	"fmt"
	"strings"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/lease"
)

// scenarioEnv runs scenarios on a fake cluster.
type scenarioEnv struct {
	*fake.Cluster
	*fake.Network
	// verdictTime is the timeout for an approval.
	verdictTime time.Duration
}

func (s scenarioEnv) DeleteNode(name string) { s.Delete(fake.Nodes, name) }
func (s scenarioEnv) WaitForNextSecond()     { s.AdvanceClock(1100 * time.Millisecond) }

func (s scenarioEnv) UpdateNode(n sample.Node) {
	s.AddNode(n)
	s.RenewLease(n.Name, map[bool]time.Duration{true: 10 * time.Minute}[n.NotReady])
}

func (scenarioEnv) ForgeCertificate(node string) *tls.Certificate {
	return fake.NewAuthority().IssueCertificate(events.NodePrefix+node, time.Hour)
}

func (s scenarioEnv) RequestCertificate(r sample.Request, approval sample.Approval, use func(*tls.Certificate)) error {
	s.SubmitCSR(r.Name, r)
	s.AdvanceClock(s.verdictTime)
	history := s.FormatHistory(r.Name)
	if held := strings.HasPrefix(history, "hold:") && s.GetCSR(r.Name).IsPending(); approval.Expected == "pending" &&
		!held ||
		approval.Expected == "approved" && s.GetCSR(r.Name).Stage() != events.CSRApproved {
		return fmt.Errorf("expected verdict %s, actual history %q", approval.Expected, history)
	}
	if approval.Manual && s.GetCSR(r.Name).IsPending() {
		s.SetCondition(r.Name, certv1.CertificateApproved)
	}
	if !s.GetCSR(r.Name).IsPending() {
		use(s.SignCSR(r.Name))
		s.AdvanceClock(2 * time.Second)
	}
	s.Delete(fake.CSRs, r.Name)
	return nil
}

//go:embed testdata/scenarios.yaml
var extraScenarios string

func TestWorkerPassesServingScenarios(t *testing.T) {
	for _, scenario := range sample.LoadScenarios(extraScenarios) {
		t.Run(scenario.Name, func(t *testing.T) {
			fake.Run(t, func(t *testing.T, c *fake.Cluster) {
				c.StartPublisher()
				c.StartWorker(fake.WorkerOptions{})
				runner := scenario.NewRunner(scenarioEnv{c, c.Network, 5 * time.Second})
				if err := runner.RunStepsUntil(len(scenario.Steps)); err != nil {
					t.Error(err)
				}
			})
		})
		if testing.Short() {
			continue
		}
		// A restarted worker has no state except the record, and treats every Node as live during StartupGrace.
		t.Run(scenario.Name+" with a restart at each step", func(t *testing.T) {
			fake.Run(t, func(t *testing.T, c *fake.Cluster) {
				c.StartPublisher()
				runner := scenario.NewRunner(scenarioEnv{c, c.Network, lease.StartupGrace + 5*time.Second})
				for step := range scenario.Steps {
					w := c.StartWorker(fake.WorkerOptions{
						Evaluation: evaluate.Options{StartupGrace: lease.StartupGrace},
					})
					if err := runner.RunStepsUntil(step + 1); err != nil {
						t.Fatal(err)
					}
					w.Stop()
				}
			})
		})
	}
}
