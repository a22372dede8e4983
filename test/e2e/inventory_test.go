package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestExampleInventoryDecidesCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		const token = "s3cret-inventory-token"
		ca := w.NewCA("inventory-ca")
		serving := ca.IssueCertificate("inventory", pkix.Name{}, "127.0.0.1")
		tokenFile := w.WriteFile("inventory-token", token+"\n")
		machines := w.WriteFile("machines.json", fmt.Sprintf(`[
			{"name": "worker-1", "created": %q, "addresses": ["192.0.2.1"]},
			{"name": "worker-2", "created": %[1]q, "addresses": ["192.0.2.2"]}]`, time.Now().Format(time.RFC3339)))
		listen := harness.AllocateAddress()
		w.StartProcess("inventory", harness.NewCommand(harness.GetBuildPath("inventory-server"), "-listen", listen,
			"-machines", machines, "-token-file", tokenFile, "-cert", serving.Cert, "-key", serving.Key))
		example := harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(), "docs/policies/inventory.yaml")))
		policy := w.WriteFile("policy.yaml", strings.NewReplacer("inventory.example", listen,
			"/etc/countersign/inventory/token", tokenFile, "/etc/countersign/inventory-ca/ca.crt", ca.Cert,
		).Replace(string(example)))
		service := w.StartService("run", "--policy", policy)

		node := sample.NewNodeAt("worker-1", "192.0.2.1")
		w.submitAndWaitForVerdict(node.NewBootstrapRequest(), "approve")
		w.submitAndWaitForVerdict(sample.Node{Name: "worker-9"}.NewBootstrapRequest(), "hold:NodeNotExpected")
		w.submitAndWaitForVerdict(w.AddNode(node).NewServingRequest(), "approve")
		held := w.submitAndWaitForVerdict(w.AddNode(sample.NewNodeAt("worker-2", "192.0.2.3")).NewServingRequest(),
			"hold:NameNotOnMachine")
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))
		output := service.ReadLog() + w.RunCommand(w.audit.WithArgs("-o", "json"))
		assertEqual(t, "the token is in the log or the record", strings.Contains(output, token), false)

		// The files that an installed policy names exist on this machine, and a command must still not read them.
		w.RunCommand(w.NewKubectl("-n", "kube-system", "create", "configmap", deploy.PolicyConfigMap,
			"--from-file", "policy.yaml="+policy))
		explain := w.NewCommandAs(deploy.Auditor, "explain", held)
		w.assertError(explain, "--inventory-token-file")
		w.assertExit(1, explain.WithArgs("--inventory-token-file", tokenFile, "--inventory-ca", ca.Cert),
			"NameNotOnMachine")
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "status"), "InventoryUnavailable")
		w.assertError(harness.NewCountersignCommand(w.AdminConfig, "approve", "csr/"+held), "--inventory-token-file")
		bootstrap := w.submitAndWaitForVerdict(sample.Node{Name: "worker-8"}.NewBootstrapRequest(),
			"hold:NodeNotExpected")
		w.assertExit(0, harness.NewCountersignCommand(w.AdminConfig, "approve", "csr/"+bootstrap))

		harness.CheckError(os.Remove(tokenFile))
		validate := w.NewCommandAs(deploy.Auditor, "policy", "validate", policy)
		w.assertExit(0, validate)
		w.assertError(validate.WithArgs("--cluster"), "--inventory-token-file")
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run", "--policy", policy, "--state-dir", w.Path("second")),
			"token file")
	})
}
