package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

const okdAPI = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: infrastructures.config.openshift.io}
spec:
  group: config.openshift.io
  scope: Cluster
  names: {plural: infrastructures, kind: Infrastructure}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kubernetes, namespace: default}
addressType: IPv4
endpoints: [{addresses: [198.51.100.250]}]
`

func TestOKDIgnoresSelfAssignedControlPlaneLabel(t *testing.T) {
	requireSupport(t, harness.CheckPrograms("helm"))
	runWithCluster(t, harness.ClusterOptions{NoAccounts: true}, func(w *testEnv) {
		w.CreateObjects(okdAPI)
		w.RunCommand(w.NewKubectl("wait", "--for", "condition=Established", "crd", "--all"))
		addLabeledNode := func(name string, addresses ...string) sample.Node {
			n := sample.NewNodeWith(name, addresses...)
			n.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
			return w.AddNode(n)
		}
		master := addLabeledNode("master", "198.51.100.250")
		attacker := addLabeledNode("attacker", "198.51.100.251")
		w.RunCommand(w.newHelmCommand("install", "countersign", getChartPath(), "-n", "kube-system", "--set",
			"kubelet.caConfigMap=kube-system/ca"))
		duplicate := addLabeledNode("duplicate", "198.51.100.250")
		w.RunCommand(w.newHelmCommand("upgrade", "countersign", getChartPath(), "-n", "kube-system", "--reuse-values"))
		w.StartControllers("daemonset")
		var scheduledNodes string
		w.WaitUntil("a pod", func() bool {
			scheduledNodes = w.RunCommand(w.NewKubectl("-n", "kube-system", "get", "pods", "-o",
				"jsonpath={..matchFields[*].values[*]}"))
			return scheduledNodes != "" && w.RunCommand(w.NewKubectl("-n", "kube-system", "get", "ds", "-o",
				"jsonpath={..desiredNumberScheduled}")) == "1"
		})
		assertEqual(t, "the nodes with a pod", scheduledNodes, "master")

		w.audit = w.NewCommandAs(deploy.Auditor, "audit", "--state-dir", w.Path("record"))
		w.StartService("run", "--state-dir", w.Path("record"))
		w.waitForHistory(w.SubmitCSR(attacker.NewServingRequest()).Name, "hold:ReservedName")
		w.waitForHistory(w.SubmitCSR(duplicate.NewServingRequest()).Name, "hold:ReservedName,NameOfAnotherNode")
		w.RunCommand(w.NewKubectl("delete", "node", duplicate.Name))
		w.WaitForState(w.SubmitCSR(master.NewServingRequest()).Name, "approved")

		w.RunCommand(w.NewKubectl("label", "node", attacker.Name, "node-restriction.kubernetes.io/control-plane="))
		w.waitForOutcome(events.Approved, attacker.Name, events.Serving)
	})
}

func TestPolicyInitTranslatesApproverDeployment(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		translate := harness.NewCountersignCommand(w.AdminConfig, "policy", "init", "--from-kubelet-csr-approver")
		w.assertError(translate, "Deployment", "kubelet-csr-approver")
		w.CreateObjects(string(harness.Must(os.ReadFile(filepath.Join(harness.FindRepoRoot(),
			"cmd/internal/policygen/testdata/migration/deployment-env.yaml")))))
		w.RunCommand(w.NewKubectl("-n", "kube-system", "create", "configmap", "ranges", "--from-literal",
			"PROVIDER_IP_PREFIXES=192.0.2.0/25"))
		w.RunCommand(w.NewKubectl("-n", "kube-system", "set", "env", "deployment/csr-approver", "--from",
			"configmap/ranges"))
		w.AddNode(sample.NewNodeAt("node-in-range", "192.0.2.1"))
		w.AddNode(sample.NewNodeAt("node-out-of-range", "192.0.2.200"))
		result := w.assertExit(0, translate, "kube-system/csr-approver")
		assertContains(t, result.Stderr, "node-out-of-range")
		assertEqual(t, "the node in range is reported as held", strings.Contains(result.Stderr, "node-in-range"), false)
		assertContains(t, result.Stdout, "192.0.2.0/25", "172800s")
		w.assertExit(0,
			harness.NewCountersignCommand("", "policy", "validate", w.WriteFile("policy.yaml", result.Stdout)),
			"maxLifetime", "--cluster-signing-duration")
	})
}

func TestWebhookPreservesAKSNamespaceSelector(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartService("webhook", "--url", "https://"+harness.AllocateAddress(), "--strict")
		getConfiguration := func() *registrationv1.ValidatingWebhookConfiguration {
			return harness.Must(w.Admin.Webhooks().Get(w.Ctx, deploy.WebhookName, metav1.GetOptions{}))
		}
		w.WaitUntil("the webhook to be registered", func() bool { return len(getConfiguration().Webhooks) > 0 })
		changed := getConfiguration()
		changed.Webhooks[0].NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
			{Key: "control-plane", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}},
		}
		changed.Webhooks[0].TimeoutSeconds = new(int32(1))
		harness.Must(w.Admin.Webhooks().Update(w.Ctx, changed, metav1.UpdateOptions{}))
		w.WaitUntil("timeoutSeconds to be reconciled", func() bool {
			return *getConfiguration().Webhooks[0].TimeoutSeconds != 1
		})
		assertEqual(t, "the expressions that AKS added",
			len(getConfiguration().Webhooks[0].NamespaceSelector.MatchExpressions), 1)
		w.assertFinding(runJSON[checkReport](w, 1, w.NewCommandAs(deploy.Auditor, "check")), "approvers", "ok",
			"strict")
	})
}
