package evaluate_test

import (
	"strings"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func TestSetPolicyRetainsUnchangedMachineWatch(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(newPolicyOptions(machinePolicy))
		c.SubmitCSR("r", c.AddNode(node).NewServingRequest())
		setPolicy := func(text string) error { return s.SetPolicy(t.Context(), newPolicyOptions(text).Policy) }
		callCount := c.CountCalls("/machines")
		assertJSON(t, setPolicy(machinePolicy+"\nreusedAddresses: {downFor: 5m}") == nil, "true")
		assertJSON(t, c.CountCalls("/machines")-callCount, "0")

		// The watch also survives a policy that fails to start.
		assertJSON(t, setPolicy("machines: {api: machine.openshift.io, namespace: fleet}") == nil, "false")
		c.Put(fake.Machines, parseObject(`{metadata: {name: "n"}, spec: {clusterName: prod}, `+
			`status: {addresses: [{address: 192.0.2.1}]}}`))
		assertJSON(t, previewCSR(t, c, s, "r").Reasons(), "null")

		assertJSON(t, setPolicy("machines: {api: cluster.x-k8s.io, namespace: fleet, clusterName: b}") == nil, "true")
		assertJSON(t, previewCSR(t, c, s, "r").Reasons(), `["NoMachine"]`)
	})
}

func TestGroupRequesterFollowsServingRules(t *testing.T) {
	const account = "system:serviceaccount:virtual:kubelet"
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{Evaluation: newPolicyOptions(`nodeGroups:
- {name: virtual, nodes: [virtual-*], ipRanges: [192.0.2.0/24], requireProof: true, requesters: [` + account + `]}
- {name: all, nodes: ["*"], ipRanges: [192.0.2.0/24], requireProof: true}`)})
		submitAs := func(requester, name string, r sample.Request) {
			r.Requester = requester
			r.Groups = []string{"system:serviceaccounts"}
			c.SubmitCSR(name, r)
		}
		virtual := sample.NewNodeAt("virtual-1", "192.0.2.7")
		submitAs(account, "first", virtual.NewServingRequest())
		c.AssertHistory(time.Second, "first", "hold:NodeNotFound")
		c.AddNode(virtual)
		c.AssertHistory(time.Second, "first", "hold:NodeNotFound approve approved")
		c.SignCSR("first")

		submitAs(account+"2", "other-account", virtual.NewServingRequest())
		c.AssertHistory(time.Second, "other-account", "hold:RequesterNotNode")
		submitAs(account, "other-group", c.AddNode(node).NewServingRequest())
		c.AssertHistory(time.Second, "other-group", "hold:RequesterNotNode")
		withURI := virtual.NewServingRequest()
		withURI.URIs = []string{"spiffe://a/b"}
		submitAs(account, "invalid", withURI)
		c.AdvanceClock(time.Second)
		assertJSON(t, c.GetCSR("invalid").Stage(), `"denied"`)

		virtual.Addresses = append(virtual.Addresses, "InternalIP=192.0.2.8")
		submitAs(account, "new-address", c.AddNode(virtual).NewServingRequest())
		c.AssertHistory(5*time.Second, "new-address", "hold:UnprovenName")
	})
}

func TestProbeUsesKubeletPortOfGroup(t *testing.T) {
	const group = "nodeGroups: [{name: edge, nodes: [n], ipRanges: [10.0.0.0/24], requireProof: true"
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(newPolicyOptions(group + "}]"))
		c.SubmitCSR("first", c.AddNode(sample.NewNodeAt("n", "10.0.0.1")).NewServingRequest())
		c.SetCondition("first", certv1.CertificateApproved)
		c.Network.StartListener("10.0.0.2:10350", c.SignCSR("first"))
		moved := sample.NewNodeAt("n", "10.0.0.2")
		moved.Port = 10350
		c.SubmitCSR("moved", c.AddNode(moved).NewServingRequest())
		assertJSON(t, previewCSR(t, c, s, "moved").Reasons(), `["UnprovenName"]`)

		if err := s.SetPolicy(t.Context(), newPolicyOptions(group+", kubeletPort: 10350}]").Policy); err != nil {
			t.Fatal(err)
		}
		assertJSON(t, previewCSR(t, c, s, "moved").Reasons(), "null")
	})
}

func TestReservedNameFixMentionsCertSANs(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SetAPIServerNames("192.0.2.1")
		s := c.NewEvaluator(newPolicyOptions(""))
		for address, expected := range map[string]string{"192.0.2.1": "true", "127.0.0.1": "false"} {
			c.SubmitCSR(address, c.AddNode(sample.NewNodeAt("n", address)).NewServingRequest())
			assertJSON(t, strings.Contains(previewCSR(t, c, s, address).Findings[0].Fix, "certSANs"), expected)
		}
	})
}
