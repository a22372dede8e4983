package evaluate_test

import (
	"encoding/pem"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
)

func TestOnlyExplainVerifiesSignature(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		evaluator := c.NewEvaluator(evaluate.Options{})
		csr, _ := c.AddNode(node).NewRenewalRequest().Build()
		block, _ := pem.Decode(csr.Spec.Request)
		block.Bytes[len(block.Bytes)-1]++
		csr.Spec.Request = pem.EncodeToMemory(block)
		for mode, expected := range map[evidence.Mode]events.Verdict{
			evidence.Decide: events.Approve, evidence.Explain: events.Deny, evidence.Survey: events.Approve,
		} {
			actual := sample.Must(evaluator.EvaluateAsAuthorized(t.Context(), kube.TrimCSR(csr), mode)).Verdict
			if actual != expected {
				t.Errorf("mode %d has verdict %s for an invalid signature, expected %s", mode, actual, expected)
			}
		}
	})
}
