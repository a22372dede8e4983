package diagnose_test

import (
	"testing"
	"time"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/verify"
)

func TestDiagnoseNodeReportsPendingRecoveryOfReadyNode(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		node := c.AddNode(sample.NewNodeAt("n", "192.0.2.1"))
		c.Network.StartListener("192.0.2.1:10250", c.CA.IssueCertificate("system:node:n", time.Hour, "n", "192.0.2.1"))
		client := c.NewClient(nil)
		evaluator := c.NewEvaluator(evaluate.Options{Named: map[string]bool{node.Name: true}})
		diagnoser := &diagnose.Diagnoser{
			Client: client, Cache: evaluator.Cache, Evaluator: evaluator,
			Checker: &verify.Checker{
				Client: client, Evaluator: evaluator, Mode: verify.Auto, MayProxy: func() bool { return false },
			},
		}
		assertStep := func(expected diagnose.Step) {
			t.Helper()
			c.AdvanceClock(time.Second)
			if actual := sample.Must(diagnoser.DiagnoseNode(t.Context(), node.Name)); actual.Step != expected {
				t.Errorf("expected step %q, actual %+v", expected, actual)
			}
		}
		assertStep(diagnose.Working)

		request := node.NewBootstrapRequest()
		request.Groups = policy.ListRecoveryGroups(node.Name, string(c.List(fake.Nodes)[0].GetUID()))
		c.SubmitCSR("recovery", request)
		assertStep(diagnose.Held)
	})
}
