package e2e

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
)

const rotationPage = "docs/ca-rotation.md"

// caRotation runs the commands of rotationPage on a cluster with real kubelets.
type caRotation struct {
	docsRunner
	// bundlePath is the CA file of the API server, the kubelets and the service.
	bundlePath  string
	controllers *harness.Process
	kubelets    map[*harness.Host]*harness.Process
}

func TestCertsTracksCARotation(t *testing.T) {
	requireSupport(t, harness.CheckPrograms("openssl"))
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, renewed *harness.Host) {
		r := &caRotation{bundlePath: w.CA.Cert, kubelets: map[*harness.Host]*harness.Process{}}
		r.testEnv = w
		r.env = []string{"KUBECONFIG=" + w.AdminConfig, "PATH=" + filepath.Dir(harness.GetBinaryPath()) + ":" +
			os.Getenv("PATH")}
		oldPEM := readFile(r.bundlePath)
		newCA := w.NewCA("new-ca")
		newPEM := readFile(newCA.Cert)
		newPair := newCA.KeyPair
		w.AutoApproveBootstrap()
		r.restartControllers(w.CA.KeyPair)
		listen := harness.AllocateAddress()
		service := w.StartService("run", "--listen", listen, "--kubelet-ca", r.bundlePath)
		leftBehind := harness.NewHost(w.Cluster, "real-2")
		r.joinHosts(renewed, leftBehind)
		r.runSection(rotationPage, "1. See who signs today")
		setNewCA := readRotationBlocks("1. See who signs today")[1]
		listOld := setNewCA + readRotationBlocks("4. List who is still on the old CA")[0]

		r.writeBundle(oldPEM + newPEM)
		for host := range r.kubelets {
			r.runOnHost(host, readRotationBlocks("2. Trust both CAs")[0])
		}
		r.restartControllers(newPair)
		newCA.Cert = r.bundlePath
		w.CA = newCA
		service.Stop()
		w.StartService("run", "--listen", listen, "--kubelet-ca", r.bundlePath)
		w.IssueServingCertificate()
		r.waitForRows(listOld, 0, "real-1 client", "real-1 serving", "real-2 client", "real-2 serving")

		r.runOnHost(renewed, readRotationBlocks("5. Renew the certificates")[0])
		r.waitForRows(listOld, 0, "real-2 client", "real-2 serving")
		w.waitForOutcome(events.Issued, renewed.Name, events.Renewal)
		r.assertFiltersSelectRows(renewed.Name)

		r.writeBundle(newPEM)
		r.restartControllers(newPair)
		listUntrusted := readRotationBlocks("6. Remove the old CA")[0]
		r.waitForRows(listUntrusted, 1, "real-2 client", "real-2 serving")
		report := runJSON[checkReport](w, 1, w.NewCommandAs(deploy.Auditor, "check"))
		w.assertFinding(report, "certificates", "fault", leftBehind.Name)
		w.waitForMetric(listen, `countersign_certificate_problems{problem="UntrustedIssuer"}`, 2)

		blocks := readRotationBlocks("If a node was left behind")
		w.RunCommand(r.newShellCommand(strings.ReplaceAll(blocks[0], "NODE", leftBehind.Name)))
		harness.CheckError(os.Rename(w.Path("bootstrap-kubelet.conf"), leftBehind.Bootstrap))
		r.runOnHost(leftBehind, blocks[1])
		r.waitForRows(listOld, 0)
		r.waitForRows(listUntrusted, 0)
		w.waitForMetric(listen, `countersign_certificate_problems{problem="UntrustedIssuer"}`, 0)
	})
}

func readFile(path string) string { return string(harness.Must(os.ReadFile(path))) }

// readRotationBlocks returns the text of each code block under heading in rotationPage.
func readRotationBlocks(heading string) (blocks []string) {
	_, section, _ := strings.Cut(readFile(filepath.Join(harness.FindRepoRoot(), rotationPage)), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, block[2])
	}
	return blocks
}

func (r *caRotation) joinHosts(hosts ...*harness.Host) {
	for _, host := range hosts {
		host.LeaseSeconds = 8
		host.Bootstrap = r.WriteFile(host.Name+"/bootstrap", readFile(r.BootstrapConfig))
		r.kubelets[host] = host.StartKubelet()
	}
	for _, host := range hosts {
		r.waitForOutcome(events.Verified, host.Name, events.Serving)
	}
}

func (r *caRotation) restartControllers(signer harness.KeyPair) {
	if r.controllers != nil {
		r.controllers.Kill()
	}
	r.controllers = r.StartControllers("csrapproving,csrsigning,root-ca-cert-publisher,nodelifecycle",
		"--node-monitor-grace-period", "10s", "--node-monitor-period", "1s",
		"--cluster-signing-cert-file", signer.Cert, "--cluster-signing-key-file", signer.Key)
	getBundle := r.NewKubectl("-n", "kube-system", "get", "configmap", "kube-root-ca.crt", "-o",
		`jsonpath={.data.ca\.crt}`)
	r.WaitUntil("the published CA bundle",
		func() bool { return r.TryCommand(getBundle).Stdout == readFile(r.bundlePath) })
}

var kubeconfigCA = regexp.MustCompile(`certificate-authority-data: \S+`)

// writeBundle replaces the CAs that the API server and the administrator trust.
func (r *caRotation) writeBundle(bundle string) {
	harness.CheckError(os.WriteFile(r.bundlePath, []byte(bundle), 0o600))
	harness.CheckError(os.WriteFile(r.AdminConfig, []byte(kubeconfigCA.ReplaceAllString(readFile(r.AdminConfig),
		"certificate-authority-data: "+base64.StdEncoding.EncodeToString([]byte(bundle)))), 0o600))
	r.Admin = harness.NewClient(r.AdminConfig)
	r.audit = harness.NewCountersignCommand(r.AdminConfig, "audit")
}

// runOnHost runs script with kubeadm's paths replaced by those of host, and restarts the kubelet in place of systemd.
func (r *caRotation) runOnHost(host *harness.Host, script string) {
	script = strings.NewReplacer(
		"/var/lib/kubelet/pki", host.Path("pki"), "/etc/kubernetes/pki/ca.crt", r.bundlePath,
		"/etc/kubernetes/kubelet.conf", host.Path("kubeconfig"), "/etc/kubernetes/bootstrap-kubelet.conf",
		host.Bootstrap,
	).Replace(script)
	before, after, _ := strings.Cut(script, "systemctl restart kubelet\n")
	r.RunCommand(r.newShellCommand(before))
	r.kubelets[host].Restart()
	r.RunCommand(harness.NewCommand("timeout", fmt.Sprint(harness.WaitTimeout.Seconds()), "bash", "-euc", after))
}

// waitForRows waits until script, which ends in a certs command, exits with exitCode and lists the expected rows.
func (r *caRotation) waitForRows(script string, exitCode int, expected ...string) {
	r.WaitFor(fmt.Sprintf("certs to list %q", expected), func() error {
		result := r.TryCommand(r.newShellCommand(strings.TrimSpace(script) + " --no-headers"))
		var actual []string
		for line := range strings.Lines(result.Stdout) {
			actual = append(actual, strings.TrimPrefix(strings.Join(strings.Fields(line)[:2], " "), "node/"))
		}
		if slices.Sort(actual); !slices.Equal(actual, expected) || result.ExitCode != exitCode {
			return fmt.Errorf("expected exit code %d, actual %s", exitCode, result)
		}
		r.t.Logf("$ %s\n%s", strings.TrimSpace(script), result.Stdout)
		return nil
	})
}

// assertFiltersSelectRows checks the filters while node is the only one that has renewed.
func (r *caRotation) assertFiltersSelectRows(node string) {
	oldKeyID := r.waitForOutcome(events.Issued, node, events.Bootstrap).Data.Issuer.KeyID
	r.waitForRows("countersign certs --kind client --issuer "+oldKeyID[:8], 0, "real-2 client")
	r.waitForRows("countersign certs --key-algorithm ecdsa -l kubernetes.io/hostname="+node, 0,
		node+" client", node+" serving")
	r.waitForRows("countersign certs --key-algorithm RSA", 0)
	r.waitForRows("countersign certs "+node, 0, node+" client", node+" client", node+" serving", node+" serving")
}
