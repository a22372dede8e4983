package e2e

import (
	"testing"

	"github.com/countersign/countersign/test/harness"
)

func TestRBACApplyReconcilesAccounts(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		apply := harness.NewCountersignCommand(w.AdminConfig, "rbac", "apply")
		w.assertExit(2, harness.NewCountersignCommand(w.AdminConfig, "bootstrap"),
			"run countersign rbac apply node-bootstrapper")
		w.RunCommand(w.NewKubectl("create", "clusterrole", "countersign:worker", "--verb", "get", "--resource", "pods"))
		w.assertError(apply, "ClusterRole countersign:worker exists without the label", "no object was modified")
		w.assertExit(1, w.NewKubectl("get", "clusterrole", "countersign:run"))
		w.RunCommand(w.NewKubectl("delete", "clusterrole", "countersign:worker"))

		w.assertExit(0, apply.WithArgs("--dry-run"), "create ClusterRole countersign:run", "would change")
		w.assertExit(0, apply.WithArgs("-o", "json"), `"changed": true`)
		w.assertExit(0, apply.WithArgs("-o", "json"), `"changed": false`)
		w.assertExit(0, apply.WithArgs("--proxy", "--dry-run"),
			"update ClusterRole countersign:worker\n    + {apiGroups: [\"\"], resources: [nodes/proxy], verbs: [get]}")

		w.RunCommand(w.NewKubectl("delete", "clusterrolebinding", "countersign:publisher"))
		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "countersign:publisher", "--clusterrole",
			"cluster-admin",
			"--user", "attacker"))
		w.RunCommand(w.NewKubectl("label", "clusterrolebinding", "countersign:publisher",
			"app.kubernetes.io/part-of=countersign"))
		w.assertExit(0, apply, "- role ClusterRole cluster-admin", "- subject User attacker", "1 of ")
		w.assertExit(0, apply, "nothing to change")
	})
}
