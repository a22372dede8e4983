package e2e

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/test/harness"
)

func TestSASecretEditsReferences(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		w.CreateObjects("{apiVersion: v1, kind: ServiceAccount, metadata: {name: builder}}")
		w.CreateObjects("{apiVersion: v1, kind: Secret, metadata: {name: present}}")
		command := harness.NewCountersignCommand(w.AdminConfig, "sa-secret")
		w.assertError(command.WithArgs("list", "absent"), "ServiceAccount default/absent", "not found")
		w.assertExit(0, command.WithArgs("link", "builder", "present", "missing", "--for", "pull", "--dry-run"),
			"pull:  present missing",
			"warning: get Secret default/missing", "changed: true")
		w.assertExit(0, command.WithArgs("list", "builder"), "mount: none\npull:  none")
		w.assertExit(0, command.WithArgs("link", "builder", "present", "present", "--for", "pull", "-o", "json"),
			`"changed": true`)
		w.assertExit(0, command.WithArgs("link", "sa/builder", "secret/present", "--for", "pull", "-o", "json"),
			`"changed": false`)
		w.assertExit(0, command.WithArgs("unlink", "builder", "present", "-o", "json"), `"changed": false`)

		harness.RunParallel(20, 20,
			func(i int) { w.RunCommand(command.WithArgs("link", "builder", fmt.Sprint("s", i))) })
		account := harness.Must(w.Admin.CoreV1().ServiceAccounts("default").Get(w.Ctx, "builder", metav1.GetOptions{}))
		assertEqual(t, "mountable secret count", len(account.Secrets), 20)
		assertEqual(t, "pull secret count", len(account.ImagePullSecrets), 1)
		w.assertExit(0, command.WithArgs("unlink", "builder", "present", "--for", "pull"), "pull:  none",
			"changed: true")
	})
}
