package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// waitForEvent waits for a Kubernetes Event about csr with this reason and a message that contains all tokens.
func waitForEvent(w *testEnv, csr, reason string, tokens ...string) {
	w.WaitUntil(fmt.Sprintf("a %s Event for CSR %q with %q", reason, csr, tokens), func() bool {
		for _, e := range harness.Must(w.Admin.CoreV1().Events("default").List(w.Ctx, metav1.ListOptions{})).Items {
			if e.InvolvedObject.Name == csr && e.Reason == reason && containsAll(e.Message, tokens...) {
				return true
			}
		}
		return false
	})
}

// decideCases starts the service, creates every case's CSR, and waits until each has its expected verdict.
func decideCases(w *testEnv) {
	cases := sample.LoadCases()
	for _, c := range cases {
		for _, node := range c.Nodes {
			w.AddNode(node)
		}
	}
	w.StartService("run")
	for _, c := range cases {
		w.SubmitCSR(c.Request)
	}
	w.waitForHistory("serving-node-arrives-late", "hold:NodeNotFound")
	for _, c := range cases {
		for _, node := range c.LateNodes {
			w.AddNode(node)
		}
	}
	w.WaitFor("every verdict", func() error {
		record := w.readRecord()
		states := map[string]string{}
		for _, csr := range w.ListCSRs() {
			states[csr.Name] = harness.GetCSRState(csr)
		}
		for _, c := range cases {
			state := states[c.Request.Name]
			history := sample.FormatHistory(record, c.Request.Name)
			if !c.AcceptsResult(state) || (history == "") != c.IsIgnored() ||
				state != "pending" && !strings.HasSuffix(history, state) {
				return fmt.Errorf("case %s: expected %s, actual %s with history %q", c.Case, c.Expected, state, history)
			}
		}
		return nil
	})
}

func TestServiceDecidesCases(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{OCM: true}, NoNodeRestriction: true},
		func(w *testEnv) {
			decideCases(w)
			waitForEvent(w, "serving-address-of-another-node", "Held", "NameOfAnotherNode", "192.0.2.23", "h3-owner")
			waitForEvent(w, "serving-weak-key", "Denied", "WeakKey", "1024")
			waitForEvent(w, "serving-plain", "Approved", "system:serviceaccount:kube-system:countersign")
			w.assertExit(0, w.NewKubectl("describe", "csr", "serving-no-node"), "NodeNotFound")
			assertRecordMatchesSchema(w)
		})
}

func assertRecordMatchesSchema(w *testEnv) {
	var schema jsonschema.Schema
	harness.CheckError(json.Unmarshal(
		harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(), "events", "outcome.schema.json"))),
		&schema))
	resolved := harness.Must(schema.Resolve(nil))
	for line := range strings.Lines(w.RunCommand(w.audit.WithArgs("-o", "json"))) {
		var outcome map[string]any
		harness.CheckError(json.Unmarshal([]byte(line), &outcome))
		if err := resolved.Validate(outcome); err != nil {
			w.t.Errorf("schema violation: %v in outcome %s", err, line)
		}
	}
}
