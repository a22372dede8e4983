package worker_test

import (
	"strings"
	"testing"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
)

func TestGetLiveFindsCSRByRecordedName(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		csrs := c.NewEvaluator(evaluate.Options{}).Cache.CSRs
		for _, name := range []string{"short", "short…", strings.Repeat("a", 254), strings.Repeat("😀", 100)} {
			csr := c.SubmitCSR(name, node.NewServingRequest())
			for _, lookupName := range []string{csr.Name, csr.TruncatedName()} {
				assertEqual(t, "found "+lookupName,
					sample.Must(csrs.GetLive(t.Context(), lookupName, string(csr.UID))) != nil, true)
				assertEqual(t, "found with another UID",
					sample.Must(csrs.GetLive(t.Context(), lookupName, "other")) != nil, false)
			}
		}
	})
}
