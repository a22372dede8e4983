package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// createCRD creates a schemaless CRD with no status subresource, so that a test can set status at creation.
func createCRD(w *testEnv, group, kind, scope, version string) {
	plural := strings.ToLower(kind) + "s"
	w.CreateObjects(fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.%s}
spec:
  group: %[2]s
  scope: %s
  names: {kind: %s, plural: %[1]s}
  versions: [{name: %[5]s, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, plural, group, scope, kind, version))
	w.WaitUntil("the resource to be served", func() bool {
		return w.TryCommand(w.NewKubectl("get", plural+"."+group)).ExitCode == 0
	})
}

func formatMachineStatus(nodeRef string, n sample.Node) string {
	var addresses []string
	for _, address := range n.Addresses {
		kind, value, _ := strings.Cut(address, "=")
		addresses = append(addresses, fmt.Sprintf(`{"type": %q, "address": %q}`, kind, value))
	}
	if nodeRef != "" {
		nodeRef = fmt.Sprintf(`, "nodeRef": {"name": %q}`, nodeRef)
	}
	return fmt.Sprintf(`{"addresses": [%s]%s}`, strings.Join(addresses, ", "), nodeRef)
}

func createClusterAPIMachine(w *testEnv, name, cluster, status string) {
	w.CreateObjects(fmt.Sprintf("apiVersion: cluster.x-k8s.io/v1beta2\nkind: Machine\nmetadata: {name: %s, namespace: "+
		"fleet}\nspec: {clusterName: %s}\nstatus: %s", name, cluster, status))
}

func TestMachineAuthorizesKubelet(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		management := &testEnv{Cluster: w.NewCluster(harness.ClusterOptions{NoAccounts: true}), t: t}
		management.RunCommand(management.NewKubectl("create", "namespace", "fleet"))
		management.ApplyRBAC(deploy.Options{MachineAPI: "cluster.x-k8s.io", MachineNamespace: "fleet"})
		run := []string{
			"--policy", getExamplePolicyPath("cluster-api"), "--machine-kubeconfig",
			management.WriteAccountKubeconfig(deploy.AllInOne),
		}
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run").WithArgs(run...), "cluster.x-k8s.io")
		createCRD(management, "cluster.x-k8s.io", "Machine", "Namespaced", "v1beta2")
		w.StartControllers("csrsigning")
		w.StartService("run", run...)

		// A Machine of another cluster does not make a node expected.
		createClusterAPIMachine(management, "staging-1", "staging", "{}")
		w.submitAndWaitForVerdict(sample.Node{Name: "staging-1"}.NewBootstrapRequest(), "hold:NodeNotExpected")

		// An attacker's Node lists the address of the real kubelet, and is later the nodeRef of its Machine.
		createClusterAPIMachine(management, "attacker", "prod",
			formatMachineStatus("", sample.NewNodeWith("", "192.0.2.1")))
		attacker := w.AddNode(sample.NewNodeWith("attacker", "192.0.2.1", host.Address))
		createClusterAPIMachine(management, host.Name, "prod", "{}")
		host.StartKubelet()
		waiting := w.waitForOutcome(events.Decided, host.Name, events.Serving)
		assertEqual(t, "the verdict before the Machine has addresses", waiting.Data.Verdict, events.Hold)
		w.submitAndWaitForVerdict(sample.Node{Name: host.Name}.NewBootstrapRequest(), "hold:NodeNotExpected,NodeIsLive")
		management.RunCommand(management.NewKubectl("-n", "fleet", "patch", "machine", host.Name, "--type", "merge",
			"-p",
			`{"status": `+formatMachineStatus("attacker", sample.NewNodeWith("", host.Address))+`}`))
		w.WaitFor("the kubelet's /healthz", host.CheckHealth)
		w.submitAndWaitForVerdict(attacker.NewServingRequest(), "hold:NameOfAnotherNode,NameNotOnMachine")
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))
	})
}

func TestOKDExamplePolicyDecidesCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		const account = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper"
		w.RunCommand(w.NewKubectl("create", "namespace", "openshift-machine-api"))
		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "okd", "--user", account, "--clusterrole",
			"system:node-bootstrapper"))
		createCRD(w, "machine.openshift.io", "Machine", "Namespaced", "v1beta1")
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run", "--policy", getExamplePolicyPath("okd")),
			"[machines]", "[list, watch]", "openshift-machine-api")
		w.ApplyRBAC(deploy.Options{
			MachineAPI: "machine.openshift.io", MachineNamespace: "openshift-machine-api", OKD: true,
		})
		createMachine := func(name, status string) {
			w.CreateObjects(fmt.Sprintf(
				"apiVersion: machine.openshift.io/v1beta1\nkind: Machine\nmetadata: {name: %s, "+
					"namespace: openshift-machine-api}\nstatus: %s", name, status))
		}
		newBootstrapRequest := func(node string) sample.Request {
			return sample.Request{
				Kind: events.Bootstrap, Node: node, Requester: account, Groups: []string{"system:serviceaccounts"},
			}
		}
		node := sample.NewNodeWith("w1.okd.example", "192.0.2.1", "w1.okd.example", "apps-7.okd.example")
		createMachine("okd-worker-x7k2p", formatMachineStatus("", node))
		createMachine("okd-worker-taken",
			formatMachineStatus("w2.okd.example", sample.NewNodeWith("", "w2.okd.example")))
		w.StartService("run", "--policy", getExamplePolicyPath("okd"))

		first := w.GetCSR(w.submitAndWaitForVerdict(newBootstrapRequest(node.Name), "approve"))
		// creationTimestamp has a resolution of one second, so CSRs from the same second have no defined order.
		w.WaitUntil("the next second", func() bool { return time.Since(first.CreationTimestamp.Time) > time.Second })
		w.submitAndWaitForVerdict(newBootstrapRequest(node.Name), "hold:NodeNotExpected") // also before its Node exists
		w.submitAndWaitForVerdict(newBootstrapRequest("w1.okd.example.evil"), "hold:NodeNotExpected")
		w.submitAndWaitForVerdict(newBootstrapRequest("w2.okd.example"), "hold:NodeNotExpected")
		w.AddNode(sample.NewNodeWith("w2.okd.example"))
		w.submitAndWaitForVerdict(newBootstrapRequest("w2.okd.example"), "hold:NodeIsLive")

		// A Node that has a Machine rejoins after a long shutdown.
		createMachine("okd-worker-off", formatMachineStatus("w3.okd.example", sample.NewNodeWith("", "w3.okd.example")))
		w.markNodeDown(sample.NewNodeWith("w3.okd.example"))
		w.submitAndWaitForVerdict(newBootstrapRequest("w3.okd.example"), "approve")
		w.submitAndWaitForVerdict(newBootstrapRequest("storage-1"), "approve")
		w.submitAndWaitForVerdict(w.AddNode(node).NewServingRequest(), "approve")
		w.submitAndWaitForVerdict(w.AddNode(sample.NewNodeWith("storage-1", "192.0.2.9")).NewServingRequest(),
			"approve")
		w.submitAndWaitForVerdict(w.AddNode(sample.NewNodeWith("storage-x", "192.0.2.10")).NewServingRequest(),
			"hold:NoMachine")

		// An EgressIP counts only for the node that it is assigned to.
		node.Addresses = append(node.Addresses, "InternalIP=192.0.2.50")
		w.submitAndWaitForVerdict(w.AddNode(node).NewServingRequest(), "hold:NameNotOnMachine") // without the CRD
		createCRD(w, "k8s.ovn.org", "EgressIP", "Cluster", "v1")
		w.CreateObjects("apiVersion: k8s.ovn.org/v1\nkind: EgressIP\nmetadata: {name: a}\nstatus: {items: [" +
			"{node: w1.okd.example, egressIP: 192.0.2.50}, {node: w2.okd.example, egressIP: 192.0.2.51}]}")
		w.submitAndWaitForVerdict(node.NewServingRequest(), "approve")
		node.Addresses = append(node.Addresses, "InternalIP=192.0.2.51")
		w.submitAndWaitForVerdict(w.AddNode(node).NewServingRequest(), "hold:NameNotOnMachine")
	})
}

func TestOCMExamplePolicyDecidesClusterCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{OCM: true}}, func(w *testEnv) {
		const account = "system:serviceaccount:open-cluster-management:agent-registration-bootstrap"
		createCRD(w, "cluster.open-cluster-management.io", "ManagedCluster", "Cluster", "v1")
		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "bootstrap", "--user", account, "--clusterrole",
			"system:node-bootstrapper"))
		w.RunCommand(w.NewKubectl("create", "clusterrolebinding", "renew", "--group",
			events.ClusterPrefix+"managed-clusters",
			"--clusterrole", "cases-clusters-renew"))
		createCluster := func(name string, accepted bool, conditions string) sample.Request {
			w.CreateObjects(fmt.Sprintf(
				"apiVersion: cluster.open-cluster-management.io/v1\nkind: ManagedCluster\nmetadata: "+
					"{name: %s}\nspec: {hubAcceptsClient: %t}\nstatus: {conditions: [%s]}", name, accepted, conditions))
			return sample.Request{
				Kind: events.Cluster, Cluster: name, Requester: account, Groups: []string{"system:serviceaccounts"},
			}
		}
		const joined = `{type: ManagedClusterJoined, status: "True"}, {type: ManagedClusterConditionAvailable, status: `
		listen := harness.AllocateAddress()
		w.StartService("run", "--policy", getExamplePolicyPath("ocm-hub"), "--listen", listen)

		later := w.submitAndWaitForVerdict(createCluster("edge-later", false, ""), "hold:ClusterNotAccepted")
		w.RunCommand(w.NewKubectl("patch", "managedcluster", "edge-later", "--type", "merge", "-p",
			`{"spec": {"hubAcceptsClient": true}}`))
		request := createCluster("edge-1", true, "")
		w.submitAndWaitForVerdict(request, "approve")
		request.Requester = sample.BootstrapUser
		request.Groups = []string{"system:bootstrappers"}
		w.submitAndWaitForVerdict(request, "hold:ClusterNotExpected")
		w.submitAndWaitForVerdict(createCluster("edge-up", true, joined+`"True"}`), "hold:ClusterAlreadyJoined")
		w.submitAndWaitForVerdict(createCluster("edge-away", true, joined+"Unknown}"), "approve")
		w.submitAndWaitForVerdict(createCluster("prod-away", true, joined+"Unknown}"), "hold:ClusterAlreadyJoined")

		harness.RunParallel(1000, 16, func(i int) {
			w.SubmitCSR(sample.Request{Kind: events.Cluster, Cluster: fmt.Sprint("fleet-", i)})
		})
		w.WaitForState(later, "approved")
		w.waitForMetric(listen, `countersign_outcomes_total{kind="cluster",type="approved"}`, 1003)
	})
}

func TestManagedClusterIsVerifiedByLease(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{OCM: true}}, func(w *testEnv) {
		createCRD(w, "cluster.open-cluster-management.io", "ManagedCluster", "Cluster", "v1")
		w.CreateObjects(`apiVersion: v1
kind: Namespace
metadata: {name: prod}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: managed-cluster-lease, namespace: prod}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: prod}
spec: {hubAcceptsClient: true}
status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}`)
		w.StartControllers("csrsigning")
		w.StartService("run")
		name := w.SubmitCSR(sample.Request{Kind: events.Cluster, Cluster: "prod"}).Name
		w.waitForHistory(name, "approve approved issued")
		w.WaitUntil("a Lease renewal to verify the cluster", func() bool {
			w.RunCommand(w.NewKubectl("-n", "prod", "patch", "lease", "managed-cluster-lease", "-p",
				fmt.Sprintf(`{"spec": {"renewTime": %q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))))
			return sample.FormatHistory(w.ReadOutcomes(w.audit), name) == verifiedHistory
		})
	})
}
