package deploy

import (
	"path"
	"strings"
	"testing"

	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func TestChartMountsInventoryFilesInEvaluatingPods(t *testing.T) {
	const example = "../docs/policies/inventory.yaml"
	endpoint := sample.Must(policyfile.Load(example)).Machines.Inventory
	manifest := renderChart(t, "kube-system", "--set-file", "policy="+example, "--set",
		"inventory.tokenSecret=my-token,inventory.caConfigMap=my-ca,nats.url=nats://a,webhook.enabled=true")
	for _, text := range []string{
		"mountPath: " + path.Dir(endpoint.TokenFile) + ",", "mountPath: " + path.Dir(endpoint.CAFile) + ",",
		`secretName: "my-token"`, `name: "my-ca"`,
	} {
		if actual := strings.Count(manifest, text); actual != 2 {
			t.Errorf("actual %d pods with %s, expected the worker and the webhook", actual, text)
		}
	}
}
