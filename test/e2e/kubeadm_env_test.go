package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/countersign/countersign/deploy/image"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
)

// kubeadmEnv is the environment of one test on a kubeadm cluster.
type kubeadmEnv struct {
	docsRunner
	kubeadm *harness.Kubeadm
	// joined has the workers that joinWorker added.
	joined []*harness.Machine
}

func requireKubeadmSupport(t *testing.T) {
	t.Helper()
	requireSupport(t, errors.Join(harness.CheckKubeadmSupport(), harness.CheckPrograms("helm")))
	if version.MustParseGeneric(harness.GetKubernetesVersion()).LessThan(version.MajorMinor(1, 31)) {
		t.Skip("the kubeadm v1beta4 configuration requires Kubernetes 1.31 or later")
	}
}

func newKubeadmEnv(t *testing.T, cluster *harness.Kubeadm) *kubeadmEnv {
	e := &kubeadmEnv{kubeadm: cluster}
	e.testEnv = &testEnv{Cluster: cluster.Cluster, t: t}
	e.audit = e.newAdminCommand("audit")
	e.env = []string{"KUBECONFIG=" + cluster.AdminConfig, cluster.Registry.TrustEnv,
		"PATH=" + filepath.Dir(harness.GetBinaryPath()) + ":" + os.Getenv("PATH")}
	e.replacements = []string{"REGISTRY", cluster.Registry.Address}
	return e
}

// kubeadmSubtest is a test that shares a kubeadm cluster with others.
type kubeadmSubtest struct {
	name string
	run  func(*kubeadmEnv)
}

// runWithKubeadm creates one cluster whose kubelets request serving certificates, installs the chart with the binary
// under test and default values, and runs subtests in order. It removes each subtest's workers when the subtest ends.
func runWithKubeadm(t *testing.T, subtests []kubeadmSubtest) {
	t.Helper()
	requireKubeadmSupport(t)
	runSerialTest(t, func(r *harness.Harness) {
		cluster := r.NewKubeadm(harness.KubeadmOptions{ServerTLSBootstrap: true})
		setup := newKubeadmEnv(t, cluster)
		r.AddCleanup(setup.logClusterOnFailure)
		setup.installWorkingTreeChart()
		for _, subtest := range subtests {
			t.Run(subtest.name, func(t *testing.T) {
				e := newKubeadmEnv(t, cluster)
				if err := harness.CatchFailure(func() { subtest.run(e); e.removeWorkers() }); err != nil {
					t.Fatal(err)
				}
			})
		}
	})
}

func (e *kubeadmEnv) installWorkingTreeChart() {
	e.kubeadm.Registry.PushImage("countersign:test",
		harness.Must(image.BuildFromBinary(harness.GetBinaryPath(), runtime.GOARCH)))
	e.RunCommand(e.newShellCommand("helm package " + filepath.Join(harness.FindRepoRoot(), "deploy", "chart") + `
helm push countersign-*.tgz oci://REGISTRY/charts
helm install countersign oci://REGISTRY/charts/countersign -n kube-system --wait \
  --set image.repository=REGISTRY/countersign,image.tag=test`))
	e.waitForOutcome(events.Verified, e.kubeadm.ControlPlane.Name, events.Serving)
}

// joinWorker joins a new machine with a token from countersign bootstrap --node, and waits until its serving
// certificate is verified. name must be unique in the cluster's lifetime, and have at most 15 characters.
func (e *kubeadmEnv) joinWorker(name string) *harness.Machine {
	m := e.kubeadm.JoinNode(name, e.kubeadm.AllocateHostNumber(),
		e.RunCommand(e.newAdminCommand("bootstrap", "--node", name, "--kubeadm")))
	e.joined = append(e.joined, m)
	e.waitForOutcome(events.Verified, name, events.Serving)
	return m
}

func (e *kubeadmEnv) removeWorkers() {
	for _, m := range e.joined {
		m.Destroy()
		e.RunCommand(e.NewKubectl("delete", "node", m.Name, "--ignore-not-found", "--wait=false"))
	}
}

func (e *kubeadmEnv) newAdminCommand(args ...string) harness.Command {
	return harness.NewCountersignCommand(e.AdminConfig, args...)
}

// newUpgradeCommand returns a helm upgrade command that keeps the release's values and applies flags.
func (e *kubeadmEnv) newUpgradeCommand(flags string) harness.Command {
	return e.newShellCommand("helm upgrade countersign oci://REGISTRY/charts/countersign -n kube-system " +
		"--reset-then-reuse-values --wait --timeout " + harness.WaitTimeout.String() + " " + flags)
}

func (e *kubeadmEnv) logClusterOnFailure() {
	if e.t.Failed() {
		e.t.Log(e.TryCommand(e.NewKubectl("get", "-A", "pods,nodes,csr")),
			e.TryCommand(e.kubeadm.ControlPlane.NewShellCommand("tail -n 8 /var/log/pods/*countersign*/*/*")))
	}
}
