package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

const kubeletCA = "kube-public/kubelet-ca"

// waitForServingCertificate waits until the host's kubelet serves a certificate that the API server accepts, and
// returns its serial number.
func (w *testEnv) waitForServingCertificate(host *harness.Host) string {
	w.WaitFor(host.Name+" to serve a valid certificate at "+host.Address, func() error {
		pair := harness.Must(tls.LoadX509KeyPair(host.Path("pki/kubelet-server-current.pem"),
			host.Path("pki/kubelet-server-current.pem")))
		return errors.Join(pair.Leaf.VerifyHostname(host.Address), host.CheckHealth())
	})
	return w.RunCommand(harness.NewCommand("openssl", "x509", "-noout", "-serial", "-in",
		host.Path("pki/kubelet-server-current.pem")))
}

func TestProbeApprovesReusedAndChangedAddresses(t *testing.T) {
	options := harness.ClusterOptions{Grants: deploy.Options{KubeletCA: kubeletCA}}
	runWithKubelet(t, options, func(w *testEnv, old *harness.Host) {
		w.AutoApproveBootstrap()
		w.StartControllers("csrapproving,csrsigning,nodelifecycle", "--node-monitor-grace-period", "8s",
			"--node-monitor-period", "1s")
		w.RunCommand(w.NewKubectl("-n", "kube-public", "create", "configmap", "kubelet-ca", "--from-file",
			w.CA.Cert))
		w.StartService("run", "--kubelet-port", fmt.Sprint(old.Port), "--kubelet-ca-configmap", kubeletCA)
		old.LeaseSeconds = 8
		kubelet := old.StartKubelet()
		w.waitForServingCertificate(old)
		kubelet.Kill()

		replacement := harness.NewHost(w.Cluster, "real-2")
		replacement.Address = old.Address
		replacement.Port = old.Port
		replacement.LeaseSeconds = 8
		kubelet = replacement.StartKubelet()
		w.waitForServingCertificate(replacement)
		w.assertExit(0, w.NewKubectl("get", "node", old.Name), "NotReady")
		w.assertExit(0, w.audit.WithArgs("--node", replacement.Name, "-o", "json"),
			`"result":"`+string(events.ProbeNoCertificate))

		kubelet.Kill()
		replacement.Address = harness.AllocateHostAddress()
		replacement.StartKubelet()
		w.waitForServingCertificate(replacement)
		w.assertExit(0, w.audit.WithArgs("--node", replacement.Name, "-o", "json"),
			`"result":"`+string(events.ProbeSigned))
		w.assertExit(0, w.NewCommandAs(deploy.Auditor, "replay"))
	})
}

func TestServiceHoldsUnownedAddresses(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, attacker *harness.Host) {
		w.startKubeadmControllers()
		port := fmt.Sprint(attacker.Port)
		w.StartService("run", "--kubelet-port", port)
		neighbor := harness.NewHost(w.Cluster, "neighbor")
		neighbor.Port = attacker.Port
		neighbor.StartKubelet()
		kubelet := attacker.StartKubelet()
		w.waitForServingCertificate(neighbor)
		serial := w.waitForServingCertificate(attacker)

		requestAndAssertHeld := func(address, reason, token string) (csr string) {
			// Restart the kubelet, because it may ignore an address change while it waits for a CSR.
			kubelet.Kill()
			w.RunCommand(w.NewKubectl("patch", "node", attacker.Name, "--subresource", "status", "--type", "merge",
				"-p",
				fmt.Sprintf(
					`{"status": {"addresses": [{"type": "InternalIP", "address": %q}, `+
						`{"type": "InternalIP", "address": %q}]}}`, attacker.Address, address)))
			// With an external cloud provider, the kubelet requests the addresses that its Node lists.
			kubelet = attacker.StartKubelet("--cloud-provider", "external")
			w.WaitUntil("a request for "+address, func() bool {
				for _, candidate := range w.ListCSRs() {
					if candidate.Holder.Node == attacker.Name && slices.Contains(candidate.Names, address) {
						csr = candidate.Name
					}
				}
				return csr != ""
			})
			w.waitForVerdict(csr, "hold:"+reason)
			waitForEvent(w, csr, "Held", reason, address, token)
			explained := runJSON[explanation](w, 1,
				w.NewCommandAs(deploy.Auditor, "explain", csr, "--kubelet-port", port))
			w.assertViolation(explained, reason, address, token, "countersign approve csr/"+csr+" --override "+reason)
			assertEqual(t, "serial of the served certificate", w.waitForServingCertificate(attacker), serial)
			return csr
		}
		first := requestAndAssertHeld(neighbor.Address, "NameOfAnotherNode", neighbor.Name)
		w.assertExit(0, w.audit.WithArgs("--csr", first, "-o", "json"), `"result":"signed","node":"`+neighbor.Name+`"`)
		free := harness.AllocateHostAddress()
		second := requestAndAssertHeld(free, "UnprovenName", free+":"+port)

		// An operator overrides the rules for only one of the two CSRs.
		approve := w.newApproveCommand(second, "--override", "UnprovenName,NameOfAnotherNode", "--why", "spare address",
			"--kubelet-port", port)
		assertEqual(t, "policy", runJSON[approveReport](w, 0, approve).Policy, "none")
		assertEqual(t, "state of the selected CSR", harness.GetCSRState(w.GetCSR(second)), "approved")
		assertEqual(t, "state of the other CSR", harness.GetCSRState(w.GetCSR(first)), "pending")
		w.assertError(w.newApproveCommand("csr-x7k2p"), `"csr-x7k2p"`)
	})
}

func TestCheckWarnsAboutUnreachableKubeletPort(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.AddNode(sample.NewNodeAt("far-1", "192.0.2.9"))
		w.assertFinding(tryJSON[checkReport](w, w.NewCommandAs(deploy.Auditor, "check")), "proof", "warning", "far-1")
		policy := w.WriteFile("policy.yaml",
			"version: 1\nnodeGroups: [{name: a, nodes: [far-1], ipRanges: [192.0.2.0/24]}]")
		report := tryJSON[checkReport](w, w.NewCommandAs(deploy.Auditor, "check", "--policy", policy))
		assertEqual(t, "proof warning for a node in a group", report.hasFinding("proof", "warning"), false)
	})
}
