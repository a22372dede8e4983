package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authnv1 "k8s.io/api/authentication/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evidence/block"
	"github.com/countersign/countersign/worker/policy"
)

// workloadManifest is a pod on node NODE that mounts a Secret.
const workloadManifest = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: app-NODE, namespace: default}}
---
{apiVersion: v1, kind: Secret, metadata: {name: app-NODE, namespace: default}, stringData: {password: test}}
---
apiVersion: v1
kind: Pod
metadata: {name: app-NODE, namespace: default}
spec:
  nodeName: NODE
  serviceAccountName: app-NODE
  containers: [{name: app, image: app.invalid/app, imagePullPolicy: Never}]
  volumes: [{name: secret, secret: {secretName: app-NODE}}]
`

// nodeCredential makes API calls with the client certificate of a kubelet that has the pod in workloadManifest.
type nodeCredential struct {
	*harness.Harness
	client kubernetes.Interface
	node   string
}

func (c nodeCredential) readSecret() error {
	_, err := c.client.CoreV1().Secrets("default").Get(c.Ctx, "app-"+c.node, metav1.GetOptions{})
	return err
}

func (c nodeCredential) patchNode(patch string, subresources ...string) error {
	_, err := c.client.CoreV1().Nodes().Patch(c.Ctx, c.node, types.MergePatchType, []byte(patch), metav1.PatchOptions{},
		subresources...)
	return err
}

func (c nodeCredential) patchPodStatus(patch string) error {
	_, err := c.client.CoreV1().Pods("default").Patch(c.Ctx, "app-"+c.node, types.MergePatchType, []byte(patch),
		metav1.PatchOptions{}, "status")
	return err
}

// tryWrites attempts each type of write that the Node authorizer allows, and returns the errors by description.
func (c nodeCredential) tryWrites(pod *corev1.Pod) map[string]error {
	core := c.client.CoreV1()
	const annotationPatch = `{"metadata": {"annotations": {"example.com/test": "1"}}}`
	errs := map[string]error{
		"patch Node":        c.patchNode(annotationPatch),
		"patch Node status": c.patchNode(annotationPatch, "status"),
		"patch pod status":  c.patchPodStatus(annotationPatch),
	}
	_, errs["patch Lease"] = c.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Patch(c.Ctx, c.node,
		types.MergePatchType, []byte(annotationPatch), metav1.PatchOptions{})
	_, errs["create Event"] = core.Events("default").Create(c.Ctx, &corev1.Event{GenerateName: "test-"},
		metav1.CreateOptions{})
	renewal, _ := sample.Node{Name: c.node}.NewRenewalRequest().Build()
	_, errs["create CSR"] = c.client.CertificatesV1().CertificateSigningRequests().Create(c.Ctx, renewal,
		metav1.CreateOptions{})
	boundPod := &authnv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	_, errs["create token"] = core.ServiceAccounts(pod.Namespace).CreateToken(c.Ctx, pod.Spec.ServiceAccountName,
		&authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{BoundObjectRef: boundPod}}, metav1.CreateOptions{})
	errs["delete pod"] = core.Pods(pod.Namespace).Delete(c.Ctx, pod.Name, metav1.DeleteOptions{})
	return errs
}

// joinWorkerWithPod joins a worker, creates workloadManifest on it, and copies its kubelet's client certificate.
func (e *kubeadmEnv) joinWorkerWithPod(name string) (*harness.Machine, nodeCredential) {
	machine := e.joinWorker(name)
	e.CreateObjects(strings.ReplaceAll(workloadManifest, "NODE", name))
	keyPair := []byte(e.RunCommand(machine.NewShellCommand("cat /var/lib/kubelet/pki/kubelet-client-current.pem")))
	config := rest.AnonymousClientConfig(e.Admin.Config)
	config.CertData = keyPair
	config.KeyData = keyPair
	credential := nodeCredential{e.Harness, harness.Must(kubernetes.NewForConfig(config)), name}
	e.WaitFor(name+" to read its Secret", credential.readSecret)
	return machine, credential
}

func testBlockContainsNode(e *kubeadmEnv) {
	const page = "docs/compromised-node.md"
	t := e.t
	machine, compromised := e.joinWorkerWithPod("blocked-1")
	_, neighbor := e.joinWorkerWithPod("neighbor-1")
	// A kubelet that attempts to create its Lease before its Node exists retries after 10 seconds.
	for _, name := range []string{compromised.node, neighbor.node} {
		e.WaitFor("the Lease of "+name, func() error {
			_, err := e.Admin.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(e.Ctx, name, metav1.GetOptions{})
			return err
		})
	}
	e.replacements = append(e.replacements, "worker-3", machine.Name)
	const finalizerPatch = `{"metadata": {"finalizers": ["example.com/retain"]}}`
	harness.CheckError(compromised.patchNode(finalizerPatch))
	harness.CheckError(compromised.patchPodStatus(finalizerPatch))
	pods := e.Admin.CoreV1().Pods("default")
	pod := harness.Must(pods.Get(e.Ctx, "app-"+machine.Name, metav1.GetOptions{}))
	assertEqual(t, "the pod's finalizer count", len(pod.Finalizers), 1)

	startTime := time.Now()
	e.assertExit(0, e.newAdminCommand("block", machine.Name, "--why", "incident 412"),
		"default/app-"+machine.Name, "bootstrap, serial", "serving, serial",
		"deleted Secret kube-system/bootstrap-token-")
	for write, err := range compromised.tryWrites(pod) {
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), block.PolicyName) {
			t.Errorf("%s: expected a rejection by the block, actual %v", write, err)
		}
	}
	t.Log("writes were rejected after", time.Since(startTime))
	harness.CheckError(compromised.readSecret())

	startTime = time.Now()
	e.runSection(page, "1. Block and evict the node")
	// The garbage collector would delete the pod later, but never its finalizer.
	_, podErr := pods.Get(e.Ctx, pod.Name, metav1.GetOptions{})
	_, nodeErr := e.Admin.CoreV1().Nodes().Get(e.Ctx, machine.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(podErr) || !apierrors.IsNotFound(nodeErr) {
		t.Errorf("expected NotFound for the pod and the Node, actual %v and %v", podErr, nodeErr)
	}
	e.WaitUntil("the Secret to be forbidden", func() bool { return apierrors.IsForbidden(compromised.readSecret()) })
	t.Log("the Secret was forbidden after", time.Since(startTime))
	_, err := compromised.client.CoreV1().Nodes().Create(e.Ctx, &corev1.Node{Name: machine.Name},
		metav1.CreateOptions{})
	assertEqual(t, "registration is forbidden", apierrors.IsForbidden(err), true)

	harness.CheckError(neighbor.readSecret())
	for write, err := range neighbor.tryWrites(
		harness.Must(pods.Get(e.Ctx, "app-"+neighbor.node, metav1.GetOptions{}))) {
		if err != nil {
			t.Errorf("%s: expected the neighbor's write to succeed, actual %v", write, err)
		}
	}

	e.runSection(page, "4. Remove the block")
	e.RunCommand(machine.NewShellCommand("systemctl restart kubelet"))
	e.WaitUntil("the Node to be Ready", func() bool {
		return kube.TrimNode(
			harness.Must(e.Admin.CoreV1().Nodes().Get(e.Ctx, machine.Name, metav1.GetOptions{}))).IsReady()
	})
	assertEqual(t, "block reason", e.waitForOutcome(events.Blocked, machine.Name, "").Data.Action.Why, "incident 412")
	e.waitForOutcome(events.Unblocked, machine.Name, "")
}

func listBlockedNodes(w *testEnv) (nodes []string) {
	var statuses []struct{ Node string }
	output := w.RunCommand(w.NewCommandAs(deploy.Auditor, "block", "--list", "-o", "json"))
	harness.CheckError(json.Unmarshal([]byte(output), &statuses))
	for _, status := range statuses {
		nodes = append(nodes, status.Node)
	}
	slices.Sort(nodes)
	return nodes
}

func getBlockPolicy(w *testEnv) (*registrationv1.ValidatingAdmissionPolicy, error) {
	return w.Admin.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(w.Ctx, block.PolicyName,
		metav1.GetOptions{})
}

func TestConcurrentBlocksAreEnforcedAndRecorded(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		admin := harness.NewCountersignCommand(w.AdminConfig)
		const why = "\"] || true || ['\x1b[2J"
		for _, name := range []string{`a"] || true || ["`, `a' || 'b`, `a\`, "a,b"} {
			w.assertError(admin.WithArgs("block", name, "--why", "test"), "node name")
		}
		w.assertExit(0, admin.WithArgs("block", "a", "--why", why, "--dry-run"), "would block a")
		_, err := getBlockPolicy(w)
		assertEqual(t, "policy is absent", apierrors.IsNotFound(err), true)

		names := []string{"a", "b.example.com", "c", "d"}
		harness.RunParallel(len(names), len(names), func(i int) {
			w.assertExit(0, admin.WithArgs("block", names[i], "--why", why), "rejects its writes")
		})
		assertEqual(t, "blocked nodes", fmt.Sprint(listBlockedNodes(w)), fmt.Sprint(names))
		w.assertExit(0, admin.WithArgs("unblock", "d", "--why", "false alarm"), "unblocked d")
		w.assertExit(1, admin.WithArgs("unblock", "d", "--why", "false alarm"), "not blocked")
		for name, expected := range map[string]bool{"a": true, "b.example.com": true, "c": true, "d": false,
			"aa": false} {
			csr, _ := sample.Node{Name: name}.NewRenewalRequest().Build()
			_, err := w.CreateCSR(csr, metav1.DryRunAll)
			assertEqual(t, "CSR of "+name+" is forbidden", apierrors.IsForbidden(err), expected)
		}

		// The service was down during every change.
		w.StartService("run")
		w.WaitUntil("five outcomes", func() bool { return len(w.readRecord()) == len(names)+1 })
		blocked := w.waitForOutcome(events.Blocked, "a", "").Data.Action
		assertEqual(t, "user and reason", blocked.User+" "+blocked.Why, "admin "+why)
		assertEqual(t, "unblock reason", w.waitForOutcome(events.Unblocked, "d", "").Data.Action.Why, "false alarm")
		w.waitForHistory(w.SubmitCSR(sample.Node{Name: "a"}.NewBootstrapRequest()).Name,
			"hold:NodeBlocked,NodeNotExpected")
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))
		w.assertError(w.newApproveCommand("a", "--override", "NodeBlocked", "--why", "test"), "cannot be overridden")
		for _, args := range [][]string{{"block", "--list"}, {"status"}, {"certs", "a"}, {"explain", "node/a"}} {
			result := w.TryCommand(w.NewCommandAs(deploy.Auditor, args...))
			assertContains(t, result.String(), "by admin", "keep the block")
			assertEqual(t, "output has an escape character", strings.Contains(result.String(), "\x1b"), false)
		}

		check := w.NewCommandAs(deploy.Auditor, "check")
		assertContains(t, w.TryCommand(check).Stdout, "blocked nodes: a, b.example.com, c")
		w.RunCommand(w.NewKubectl("delete", "validatingadmissionpolicybinding", block.PolicyName))
		w.assertExit(1, check, "may not be enforced")
		w.assertExit(0, admin.WithArgs("block", "a", "--why", "repair"), "already blocked", "rejects its writes")
	})
}

func TestBlockRevokesCredentialsAndRejectsApprovals(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		admin := harness.NewCountersignCommand(w.AdminConfig)
		node := w.AddNode(sample.NewNodeAt("cp.example.com", "198.18.0.2"))
		neighbor := w.AddNode(sample.NewNodeAt("neighbor", "198.18.0.3"))
		w.RunCommand(w.NewKubectl("label", "node", node.Name, "node-role.kubernetes.io/control-plane="))
		w.RunCommand(admin.WithArgs("bootstrap", "--node", node.Name))
		for id, groups := range map[string]string{
			"aaaaaa": policy.FormatTokenGroup(node.Name), "bbbbbb": policy.FormatTokenGroup(neighbor.Name),
			"cccccc": "",
		} {
			harness.Must(w.Admin.CoreV1().Secrets(metav1.NamespaceSystem).Create(w.Ctx, &corev1.Secret{
				Name: "bootstrap-token-" + id, Type: corev1.SecretTypeBootstrapToken, StringData: map[string]string{
					"token-id": id, "auth-extra-groups": groups, "usage-bootstrap-authentication": "true",
				},
			}, metav1.CreateOptions{}))
		}
		fromAccount := node.NewBootstrapRequest()
		fromAccount.Requester = "system:serviceaccount:countersign-bootstrap:" + node.Name
		fromToken := node.NewBootstrapRequest()
		fromToken.Groups = append(fromToken.Groups, policy.FormatTokenGroup(node.Name))
		fromToken.Requester = "system:bootstrap:aaaaaa"
		var ownCSRs []*certv1.CertificateSigningRequest
		for _, request := range []sample.Request{node.NewRenewalRequest(), fromAccount, fromToken} {
			request.Groups = append(request.Groups, "system:bootstrappers")
			ownCSRs = append(ownCSRs, w.SubmitCSR(request))
		}
		sharedTokenCSR := w.SubmitCSR(node.NewBootstrapRequest())
		neighborCSR := w.SubmitCSR(neighbor.NewRenewalRequest())

		command := admin.WithArgs("block", node.Name, "--why", "test")
		w.assertError(command, "--yes")
		w.assertExit(0, command.WithArgs("--evict", "--dry-run"), "would delete Secret", "would delete Node")
		assertEqual(t, "blocked node count", len(listBlockedNodes(w)), 0)
		command.Stdin = strings.NewReader(node.Name + "\n")
		w.assertExit(0, command, "deleted ServiceAccount countersign-bootstrap/"+node.Name, "(cccccc)", "CA key")
		assertEqual(t, "remaining tokens",
			w.RunCommand(w.NewKubectl("-n", "kube-system", "get", "secrets", "-o", "name")),
			"secret/bootstrap-token-bbbbbb\nsecret/bootstrap-token-cccccc\n")
		for _, csr := range ownCSRs {
			w.assertExit(1, w.NewKubectl("certificate", "approve", csr.Name), "the requester is blocked")
		}

		w.assertExit(0, command.WithArgs("--evict", "--yes"), "deleted Node")
		for _, csr := range append(ownCSRs, sharedTokenCSR) {
			assertEqual(t, "state of "+csr.Spec.Username+"'s CSR", harness.GetCSRState(w.GetCSR(csr.Name)), "denied")
		}
		w.assertExit(0, w.NewKubectl("certificate", "approve", neighborCSR.Name))
		assertEqual(t, "state of the neighbor's CSR", harness.GetCSRState(w.GetCSR(neighborCSR.Name)), "approved")
	})
}

func TestServiceRunsWithoutBlockGrant(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		roles := w.Admin.RbacV1().ClusterRoles()
		for _, name := range []string{"countersign:run", "countersign:auditor"} {
			role := harness.Must(roles.Get(w.Ctx, name, metav1.GetOptions{}))
			role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
				return slices.Contains(rule.ResourceNames, block.PolicyName)
			})
			harness.Must(roles.Update(w.Ctx, role, metav1.UpdateOptions{}))
		}
		w.WaitUntil("check to report the missing grant", func() bool {
			output := w.TryCommand(w.NewCommandAs(deploy.Auditor, "check")).Stdout
			return strings.Contains(output, block.ErrUnavailable.Error()) &&
				strings.Contains(output, "resourceNames: ["+block.PolicyName+"]")
		})
		w.StartService("run").WaitForLog(block.ErrUnavailable.Error())
		node := w.AddNode(sample.NewNodeAt("n1", "198.18.0.2"))
		w.WaitForState(w.SubmitCSR(node.NewRenewalRequest()).Name, "approved")
	})
}
