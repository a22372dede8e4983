package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func (w *testEnv) newHelmCommand(args ...string) harness.Command {
	return harness.NewCommand("helm", "--kubeconfig", w.AdminConfig).WithArgs(args...)
}

func getChartPath() string { return filepath.Join(harness.FindRepoRoot(), "deploy", "chart") }

func TestChartInstallsVolumeAndExternalNATSModes(t *testing.T) {
	requireSupport(t, harness.CheckPrograms("helm"))
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		w.assertExit(0, w.NewKubectl("create", "--dry-run=server", "-f",
			filepath.Join(harness.FindRepoRoot(), "deploy", "countersign.yaml")), "daemonset.apps/countersign")
		w.CreateObjects("{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: " +
			"{pod-security.kubernetes.io/enforce: restricted}}}")
		w.AddNode(sample.NewNodeAt("managed-1", "192.0.2.1"))
		assertPodAdmitted := func(template corev1.PodTemplateSpec, expectAffinity bool) {
			pod := &corev1.Pod{Name: "p", Spec: template.Spec}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "state",
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "state"}})
			w.WaitFor("Pod Security admission to admit the pod", func() error {
				_, err := w.Admin.CoreV1().Pods("strict").Create(w.Ctx, pod,
					metav1.CreateOptions{DryRun: []string{"All"}})
				return err
			})
			assertEqual(t, "pod has control-plane affinity", pod.Spec.Affinity != nil, expectAffinity)
		}

		w.assertExit(0, w.newHelmCommand("install", "c", getChartPath(), "-n", "strict", "--set",
			"storage=volume,volume.storageClass=expandable,audit.open=true,"+
				"audit.tlsSecret=a,apiServer.host=api.example"),
			"not restricted to control-plane nodes")
		assertPodAdmitted(harness.Must(w.Admin.AppsV1().StatefulSets("strict").Get(w.Ctx, "countersign",
			metav1.GetOptions{})).Spec.Template, false)

		w.CreateObjects("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: expandable}, " +
			"provisioner: none, allowVolumeExpansion: true}")
		w.RunCommand(w.NewKubectl("-n", "strict", "patch", "pvc", "state-countersign-0", "--subresource", "status",
			"-p",
			`{"status": {"phase": "Bound"}}`))
		w.RunCommand(w.newHelmCommand("upgrade", "c", getChartPath(), "-n", "strict", "--reset-then-reuse-values",
			"--set",
			"volume.size=20Gi"))
		w.assertExit(0, w.NewKubectl("-n", "strict", "get", "pvc", "-o", "jsonpath={..requests.storage}"), "20Gi")

		w.RunCommand(w.NewKubectl("label", "node", "managed-1", "node-role.kubernetes.io/control-plane="))
		w.RunCommand(w.newHelmCommand("upgrade", "c", getChartPath(), "-n", "strict", "--no-hooks", "--set",
			"nats.url=tls://nats:4222,nats.secrets.worker=w,webhook.enabled=true,machineKubeconfigSecret=m",
			"--set-file", "policy="+getExamplePolicyPath("cluster-api")))
		deployments := harness.Must(w.Admin.AppsV1().Deployments("strict").List(w.Ctx, metav1.ListOptions{})).Items
		for _, d := range deployments {
			assertPodAdmitted(d.Spec.Template, true)
			// A missing-file error shows that the binary accepted all of the chart's flags.
			w.assertError(harness.NewCountersignCommand("",
				d.Spec.Template.Spec.Containers[0].Args...).WithArgs("--listen=",
				"--kubeconfig=/absent"), "no such file")
		}
		apply := harness.NewCountersignCommand(w.AdminConfig, "rbac", "apply", "-n", "strict", "countersign-worker")
		w.assertExit(0, apply.WithArgs("--proxy"), "update ClusterRole countersign:worker")
		w.assertExit(0, apply.WithArgs("--dry-run"), "    - {apiGroups")
		w.assertError(apply, "ClusterRole countersign:worker is managed by Helm", "nodes/proxy")
		assertEqual(t, "Deployment count", len(deployments), 3)
		assertEqual(t, "PodDisruptionBudget count",
			strings.Count(w.RunCommand(w.NewKubectl("-n", "strict", "get", "pdb", "-o", "name")), "\n"), 3)
	})
}

func TestHelmUpgradeSucceedsAfterRBACApply(t *testing.T) {
	requireSupport(t, harness.CheckPrograms("helm"))
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		upgrade := w.newHelmCommand("upgrade", "--install", "countersign", getChartPath(), "-n", "kube-system")
		apply := harness.NewCountersignCommand(w.AdminConfig, "rbac", "apply", "countersign")
		getRole := w.NewKubectl("get", "clusterrole", "countersign:run", "-o", "yaml")
		assertProxyGranted := func(expected bool) {
			t.Helper()
			assertEqual(t, "role grants nodes/proxy", strings.Contains(w.RunCommand(getRole), "nodes/proxy"), expected)
		}
		w.RunCommand(upgrade)
		w.RunCommand(w.NewKubectl("annotate", "clusterrole", "countersign:run", "example.com/team=platform"))

		// An upgrade resets the role to the chart's values, and preserves other field managers' annotations.
		w.RunCommand(apply.WithArgs("--proxy"))
		assertProxyGranted(true)
		w.RunCommand(upgrade)
		assertProxyGranted(false)
		w.assertExit(0, getRole, "example.com/team: platform")

		w.RunCommand(apply.WithArgs("--proxy"))
		w.RunCommand(upgrade.WithArgs("--set", "rbac.proxy=true,rbac.ocm=true"))
		assertProxyGranted(true)

		// A grant in another namespace creates a Role that is not part of the release until Helm adopts it.
		w.CreateObjects("{apiVersion: v1, kind: Namespace, metadata: {name: pki}}")
		w.RunCommand(apply.WithArgs("--proxy", "--ocm", "--kubelet-ca-configmap", "pki/ca"))
		w.RunCommand(upgrade.WithArgs("--take-ownership", "--set", "kubelet.caConfigMap=pki/ca"))
		w.RunCommand(upgrade.WithArgs("--set", "kubelet.caConfigMap=pki/other-ca"))
	})
}
