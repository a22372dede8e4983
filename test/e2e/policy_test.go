package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func getExamplePolicyPath(name string) string {
	return filepath.Join(harness.FindRepoRoot(), "docs", "policies", name+".yaml")
}

func readExamplePolicy(name string) string {
	return string(harness.Must(os.ReadFile(getExamplePolicyPath(name))))
}

// reloadPolicy replaces a running service's policy file, and waits until the service logs the new policy's hash.
func reloadPolicy(w *testEnv, service *harness.Process, text string) {
	validate := harness.NewCountersignCommand("", "policy", "validate", w.WriteFile("policy.yaml", text))
	service.WaitForLog(`"policy":"` + runJSON[policyValidation](w, 0, validate).Hash + `"`)
}

// submitAndWaitForVerdict creates a CSR, waits until its latest decision is expected, and returns its name.
func (w *testEnv) submitAndWaitForVerdict(r sample.Request, expected string) string {
	name := w.SubmitCSR(r).Name
	w.waitForVerdict(name, expected)
	return name
}

func (w *testEnv) waitForVerdict(csr, expected string) {
	w.WaitFor(fmt.Sprintf("%s to be decided %s", csr, expected), func() error {
		decisions := w.ReadOutcomes(w.audit.WithArgs("--csr", csr, "--type", "decided"))
		if history := sample.FormatHistory(decisions, csr); !strings.HasSuffix(" "+history, " "+expected) {
			return fmt.Errorf("actual history %q from decisions %v", history, decisions)
		}
		return nil
	})
	if expected == "approve" {
		w.WaitForState(csr, "approved")
	}
}

// serveDNS starts a DNS server on loopback with the A records in table. While dropSlow is true, it drops queries for
// names that contain "slow".
func serveDNS(w *testEnv, table map[string]string, dropSlow *atomic.Bool) string {
	conn := harness.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(out dns.ResponseWriter, query *dns.Msg) {
		q := query.Question[0]
		reply := new(dns.Msg).SetReply(query)
		address, known := table[strings.TrimSuffix(q.Name, ".")]
		switch reply.Authoritative, reply.RecursionAvailable = true, true; {
		case dropSlow.Load() && strings.Contains(q.Name, "slow"):
			return
		case !known:
			reply.Rcode = dns.RcodeNameError
		case q.Qtype == dns.TypeA:
			reply.Answer = []dns.RR{harness.Must(dns.NewRR(q.Name + " A " + address))}
		}
		_ = out.WriteMsg(reply)
	})}
	w.StartTask(func() { _ = server.ActivateAndServe() })
	w.AddCleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func TestNodeExamplePoliciesDecideCSRs(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		var dropSlow atomic.Bool
		dropSlow.Store(true)
		resolver := serveDNS(w, map[string]string{"rack1-a.dc1.example": "192.0.2.70",
			"rack1-b.dc1.example": "192.0.2.70", "rack1-slow.dc1.example": "192.0.2.73"}, &dropSlow)
		addServingNode := func(name string, addresses ...string) sample.Request {
			return w.AddNode(sample.NewNodeWith(name, addresses...)).NewServingRequest()
		}
		// A terminated instance whose address is reused below.
		w.markNodeDown(sample.NewNodeWith("i-0000000000000dead", "198.51.100.5"))

		w.WriteFile("policy.yaml", strings.Replace(readExamplePolicy("bare-metal"), "192.0.2.53", resolver, 1))
		listen := harness.AllocateAddress()
		service := w.StartService("run", "--policy", w.Path("policy.yaml"), "--listen", listen)
		slow := w.submitAndWaitForVerdict(addServingNode("rack1-slow", "192.0.2.73", "rack1-slow.dc1.example"),
			"hold:DNSUnavailable")
		// A control-plane Node lists a worker's address, outside its own group's ranges. The worker's CSR
		// is still approved.
		attacker := sample.NewNodeWith("cp-2", "192.0.2.2", "192.0.2.70")
		attacker.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		w.AddNode(attacker)
		w.submitAndWaitForVerdict(addServingNode("rack1-a", "192.0.2.70", "rack1-a", "rack1-a.dc1.example"), "approve")
		w.submitAndWaitForVerdict(attacker.NewServingRequest(), "hold:NameOfAnotherNode,NotAllowedByGroup")
		w.submitAndWaitForVerdict(addServingNode("rack1-b", "192.0.2.71", "rack1-b.dc1.example"), "hold:DNSMismatch")
		w.submitAndWaitForVerdict(addServingNode("rack1-c", "192.0.2.65"), "hold:ReservedName")
		w.submitAndWaitForVerdict(addServingNode("cp-3", "192.0.2.3"), "hold:NoNodeGroup")
		fromRacks := sample.Node{Name: "rack2-new"}.NewBootstrapRequest()
		fromRacks.Groups = []string{"system:bootstrappers", "system:bootstrappers:racks"}
		w.submitAndWaitForVerdict(fromRacks, "approve")
		other := w.submitAndWaitForVerdict(sample.Node{Name: "rack2-other"}.NewBootstrapRequest(),
			"hold:NodeNotExpected")
		explain := w.NewCommandAs(deploy.Auditor, "explain", other, "--policy", "policy.yaml")
		w.assertViolation(runJSON[explanation](w, 1, explain), "NodeNotExpected", "rack2-other")
		dropSlow.Store(false)
		w.waitForVerdict(slow, "approve")
		validate := w.NewCommandAs(deploy.Auditor, "policy", "validate", "policy.yaml", "--cluster")
		validation := runJSON[policyValidation](w, 1, validate)
		assertEqual(t, "cp-2 is held", validation.hasHeldNode("cp-2"), true)
		assertEqual(t, "held Nodes", len(validation.Held), 5)
		assertEqual(t, "Nodes", validation.Nodes, 7)

		reloadPolicy(w, service, readExamplePolicy("aws"))
		w.submitAndWaitForVerdict(addServingNode("i-0123456789abcdef0", "198.51.100.4",
			"ip-198-51-100-4.eu-west-1.compute.internal"),
			"approve")
		w.submitAndWaitForVerdict(addServingNode("i-0123456789abcdef1", "198.51.100.6",
			"ip-198-51-100-6.eu-west-1.compute.internal.evil.example"), "hold:NotAllowedByGroup")
		const byResource = "i-0123456789abcdef9.eu-west-1.compute.internal"
		w.submitAndWaitForVerdict(addServingNode(byResource, "198.51.100.9", byResource), "approve")
		w.submitAndWaitForVerdict(addServingNode("i-0123456789abcdef2", "198.51.100.4"), "hold:NameOfAnotherNode")
		w.submitAndWaitForVerdict(addServingNode("i-0123456789abcdef3", "198.51.100.5"), "approve")

		reloadPolicy(w, service, readExamplePolicy("nat"))
		for i := range 12 {
			addServingNode(fmt.Sprint("shop-", i), fmt.Sprint("192.0.2.", 130+i), "203.0.113.7")
		}
		w.submitAndWaitForVerdict(addServingNode("shop-0", "192.0.2.130", "203.0.113.7"), "approve")
		w.submitAndWaitForVerdict(addServingNode("office-0", "192.0.2.161", "203.0.113.7"),
			"hold:NameOfAnotherNode,NotAllowedByGroup")

		// A CSR held under one policy is approved under the next. An invalid file in between has no effect.
		edge := w.submitAndWaitForVerdict(addServingNode("edge-a", "192.0.2.193", "203.0.113.10",
			"ingress.shop.example"),
			"hold:UnrelatedName,NoNodeGroup")
		w.WriteFile("policy.yaml", "version: 1\nnodeGroups: []\n")
		service.WaitForLog("policy.yaml:2:")
		w.waitForMetric(listen, "countersign_policy_ok", 0)
		w.assertError(w.NewCommandAs(deploy.AllInOne, "run", "--policy", "policy.yaml"), "policy.yaml:2:", "nodeGroups")
		w.submitAndWaitForVerdict(addServingNode("shop-1", "192.0.2.131", "203.0.113.7"), "approve")
		addServingNode("edge-b", "192.0.2.194", "203.0.113.10")
		reloadPolicy(w, service, readExamplePolicy("floating-ip"))
		w.waitForVerdict(edge, "approve")
		w.submitAndWaitForVerdict(addServingNode("edge-c", "192.0.2.195", "ingress.shop.example"),
			"hold:NameOfAnotherNode,UnrelatedName,NotAllowedByGroup")

		// Decisions made under all four policies replay identically.
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))

		// Other policies require inputs that were not recorded: probe results and the Machine.
		for policy, token := range map[string]string{"none": "address", getExamplePolicyPath("okd"): "Machine"} {
			result := w.assertExit(2,
				withJSONOutput(w.NewCommandAs(deploy.Auditor, "replay", "--policy", policy, "--node", "shop-0")))
			assertContains(t, fmt.Sprint(parseJSONLines[replayDifference](result)[0].MissingFacts), token)
		}
	})
}

func TestPolicyInitMatchesClusterNodes(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.AddNodes("worker", 0, 300)
		w.AddNode(sample.NewNodeWith("ip-192-0-2-4.zone.internal", "192.0.2.4", "2001:db8::4", "203.0.113.4",
			"ip-192-0-2-4.zone.internal", "ec2-203-0-113-4.zone.example"))
		w.AddNode(sample.NewNodeWith("attacker", "192.0.2.5", "vault.example", "10.96.0.10", "x\ny: z"))
		text := w.RunCommand(w.NewCommandAs(deploy.Auditor, "policy", "init"))
		assertContains(t, text, `nodes: ["/worker-[0-9]+/"]`, `ipRanges: ["198.18.0.0/24", "198.18.1.0/24"]`,
			`"ec2-{ip}.zone.example"`, "vault.example")
		for line := range strings.Lines(text) {
			if strings.Contains(line, "vault.example") && !strings.HasPrefix(strings.TrimSpace(line), "#") {
				t.Errorf("expected vault.example only in a comment, actual line %q", line)
			}
		}
		validate := w.NewCommandAs(deploy.Auditor, "policy", "validate", "--cluster", w.WriteFile("policy.yaml", text))
		validation := runJSON[policyValidation](w, 1, validate)
		assertEqual(t, "held Nodes", fmt.Sprint(validation.Held), "[{attacker}]")
		assertEqual(t, "Nodes", validation.Nodes, 302)
	})
}

func TestWorkersRecordOneHoldPerPolicy(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		natsServers, js := w.startExternalNATS()
		w.StartService("publisher", "--nats-url", natsServers.URL())
		w.StartService("worker", "--nats-url", natsServers.URL(), "--concurrency", "1")
		w.StartService("worker", "--nats-url", natsServers.URL(), "--concurrency", "1", "--policy",
			getExamplePolicyPath("nat"))
		csr := w.SubmitCSR(w.AddNode(sample.NewNodeWith("n", "192.0.2.1", "vault.example")).NewServingRequest())
		w.WaitUntil("a hold", func() bool { return len(w.readRecord()) > 0 })
		for range 40 {
			harness.Must(js.Publish(w.Ctx, "countersign.observed.service.decide.n.node",
				[]byte(`{"change":"node","node":{"name":"n"}}`)))
		}
		w.WaitUntil("the workers to process all messages", func() bool {
			info := getConsumerInfo(w, js, "decide")
			return info.NumPending == 0 && info.NumAckPending == 1
		})
		if record := w.readRecord(); len(record) != 2 || record[0].Data.Policy == record[1].Data.Policy ||
			record[1].Type != events.Decided {
			t.Errorf("expected one hold per policy, actual history %q", sample.FormatHistory(record, csr.Name))
		}
	})
}

func TestPendingDNSLookupAddsNoOutcome(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		var dropSlow atomic.Bool
		policy := w.WriteFile("policy.yaml", "version: 1\ndns: {server: "+serveDNS(w, nil, &dropSlow)+"}\n")
		service := w.StartService("run", "--policy", policy)
		node := w.AddNode(sample.NewNodeWith("slow", "192.0.2.1", "slow.example"))
		csr := w.submitAndWaitForVerdict(node.NewServingRequest(), "hold:DNSMismatch")
		before := len(w.readRecord())

		// A restart clears the DNS cache, and each Node update triggers another evaluation.
		service.Stop()
		dropSlow.Store(true)
		w.StartService("run", "--policy", policy)
		w.WaitUntil("the lookup to fail", func() bool {
			node.NotReady = !node.NotReady
			w.AddNode(node)
			return len(w.readRecord()) > before
		})
		w.waitForVerdict(csr, "hold:DNSUnavailable")
		if actual := w.readRecord()[before].Data.Findings[0].Actual; !strings.Contains(actual, "timeout") {
			t.Errorf("expected the first new outcome to report a DNS timeout, actual %q", actual)
		}
	})
}
