// Command demo runs Countersign on a temporary control plane, which it removes on exit.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// startupGrace is how long after startup the service treats every Node as live.
const startupGrace = 15 * time.Second

func main() {
	checkPrograms := func() { harness.CheckError(harness.CheckPrograms(harness.ControlPlanePrograms...)) }
	os.Exit(harness.RunMain(checkPrograms, func(ctx context.Context) int {
		r := harness.New(ctx)
		defer r.Close()
		if err := harness.CatchFailure(func() { runDemo(r) }); err != nil {
			if ctx.Err() == nil {
				fmt.Fprintf(os.Stderr, "%s\ndemo: %v\n", r.TailLogs(), err)
			}
			return 1
		}
		return 0
	}))
}

func printStep(text string) { fmt.Println("\n►", text) }

func runDemo(r *harness.Harness) {
	printStep("Starting etcd, kube-apiserver and the signer, and then: countersign run")
	c := r.NewCluster(harness.ClusterOptions{})
	c.AutoApproveBootstrap()
	c.StartControllers("csrapproving,csrsigning")
	port := harness.AllocatePort()
	c.StartService("run", "--kubelet-port", fmt.Sprint(port))
	startTime := time.Now()
	audit := c.NewCommandAs(deploy.Auditor, "audit")
	waitForOutcome := func(node string, t events.Type) {
		r.WaitUntil(fmt.Sprint(t, " of ", node), func() bool {
			return slices.ContainsFunc(r.ReadOutcomes(audit), func(o events.Outcome) bool {
				matches := o.Type == t && o.Data.Node == node && o.Data.Kind == events.Serving
				if matches {
					fmt.Println(" ", strings.TrimSpace(t.ShortName()+" "+string(o.Data.Verdict))+":", o.Detail())
				}
				return matches
			})
		})
	}

	name, address := startValidNode(c)
	for _, t := range []events.Type{events.Approved, events.Issued, events.Verified} {
		waitForOutcome(name, t)
	}

	if harness.CheckIsolation() == nil {
		showAddressChanges(c, port, startTime, waitForOutcome)
		showBlock(c, "worker-3")
		removeNode(c, "worker-2")
	} else {
		printStep("An attacker's Node lists " + name + "'s address and requests a certificate for it")
		c.SubmitCSR(c.AddNode(sample.NewNodeAt("attacker", address)).NewServingRequest())
		waitForOutcome("attacker", events.Decided)
		showBlock(c, "attacker")
	}

	printStep("A node requests the additional group system:masters")
	escalation := c.AddNode(sample.Node{Name: "escalator",
		Addresses: []string{"Hostname=escalator"}}).NewServingRequest()
	escalation.O = []string{"system:nodes", "system:masters"}
	c.SubmitCSR(escalation)
	waitForOutcome("escalator", events.Decided)
	waitForOutcome("escalator", events.Denied)
	removeNode(c, "escalator")

	printStep("countersign audit")
	fmt.Print(r.RunCommand(audit))

	printStep("countersign certs")
	certs := r.TryCommand(c.NewCommandAs(deploy.Auditor, "certs"))
	fmt.Print(certs.Stdout, certs.Stderr)
}

// removeNode deletes a Node that has no kubelet, which certs would report as unreachable.
func removeNode(c *harness.Cluster, name string) { c.RunCommand(c.NewKubectl("delete", "node", name)) }

const podManifest = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: billing, namespace: default}}
---
apiVersion: v1
kind: Pod
metadata: {name: billing, namespace: default}
spec:
  nodeName: %s
  serviceAccountName: billing
  containers: [{name: app, image: billing, envFrom: [{secretRef: {name: database-password}}]}]
`

func showBlock(c *harness.Cluster, node string) {
	c.CreateObjects(fmt.Sprintf(podManifest, node))
	printStep("countersign block " + node + ` --why "incident 412" --evict`)
	fmt.Print(c.RunCommand(
		harness.NewCountersignCommand(c.AdminConfig, "block", node, "--why", "incident 412", "--evict")))

	printStep(node + " tries to renew its client certificate")
	renewal, _ := sample.Node{Name: node}.NewRenewalRequest().Build()
	_, err := c.CreateCSR(renewal)
	if !apierrors.IsForbidden(err) {
		harness.CheckError(fmt.Errorf("create a CSR as %s: expected Forbidden, actual %w", node, err))
	}
	fmt.Println(" ", err)
}

// showAddressChanges assigns IP addresses, so it requires a network namespace.
func showAddressChanges(c *harness.Cluster, port int, startTime time.Time, waitForOutcome func(string, events.Type)) {
	printStep("worker-2 is down, and its Node still lists its address. worker-3 reuses the address, which a TLS " +
		"probe confirms")
	address := harness.AllocateHostAddress()
	downNode := sample.NewNodeAt("worker-2", address)
	downNode.NotReady = true
	c.AddNode(downNode)
	harness.CheckError(c.RenewLeaseAt(downNode.Name, 40, time.Now().Add(-10*time.Minute)))
	time.Sleep(time.Until(startTime.Add(startupGrace)))
	fakeKubelet := harness.NewFakeKubeletAt(c, address, port)
	harness.Must(fakeKubelet.RequestCertificate(fakeKubelet.RegisterNode(sample.NewNodeAt("worker-3", address)),
		"csr-replacement"))
	waitForOutcome("worker-3", events.Approved)
	waitForOutcome("worker-3", events.Verified)

	printStep("worker-3 is compromised and requests a certificate that includes a database's address")
	harness.Must(fakeKubelet.RequestCertificate(
		fakeKubelet.RegisterNode(sample.NewNodeWith("worker-3", address, "worker-3", "192.0.2.53")), "csr-takeover"))
	c.WaitUntil("the hold", func() bool {
		return len(c.ReadOutcomes(c.NewCommandAs(deploy.Auditor, "audit", "--csr",
			"csr-takeover"))) > 0
	})
	fmt.Print(c.TryCommand(c.NewCommandAs(deploy.Auditor, "explain", "csr-takeover", "--kubelet-port",
		fmt.Sprint(port))).Stdout)
}

// startValidNode starts a real kubelet if the host supports one, and otherwise a fake kubelet.
func startValidNode(c *harness.Cluster) (name, address string) {
	unsupported := harness.CheckKubeletSupport()
	if unsupported == nil {
		printStep("A real kubelet joins and requests its serving certificate")
		host := harness.NewHost(c, "worker-1")
		host.StartKubelet()
		return host.Name, host.Address
	}
	printStep("A fake kubelet requests its serving certificate (" +
		strings.ReplaceAll(unsupported.Error(), "\n", "; ") + ")")
	address = findLocalAddress()
	fakeKubelet := harness.NewFakeKubelet(c, address)
	harness.Must(fakeKubelet.RequestCertificate(fakeKubelet.RegisterNode(sample.NewNodeAt("fake-1", address)),
		"csr-fake-1"))
	return "fake-1", address
}

// findLocalAddress returns a non-loopback address of this host, because Countersign does not probe loopback.
func findLocalAddress() string {
	if harness.CheckIsolation() == nil {
		return harness.AllocateHostAddress()
	}
	for _, address := range harness.Must(net.InterfaceAddrs()) {
		if local, ok := address.(*net.IPNet); ok && local.IP.IsGlobalUnicast() {
			return local.IP.String()
		}
	}
	harness.CheckError(errors.New("no global unicast address found on this host: Countersign does not probe loopback"))
	return ""
}
