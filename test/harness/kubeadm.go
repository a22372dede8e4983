package harness

import (
	"crypto"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
)

// Kubeadm is a cluster created by kubeadm, with an image registry. Only one can exist at a time.
type Kubeadm struct {
	*Cluster
	Registry     *Registry
	ControlPlane *Machine

	allocatedHostCount, restartCount int
}

// IgnorePreflightFlag disables the kubeadm preflight checks that fail on machines that share a kernel and two cores.
const IgnorePreflightFlag = " --ignore-preflight-errors SystemVerification,NumCPU,ImagePull,CreateJob," +
	"CoreDNSUnsupportedPlugins,CoreDNSMigration"

// kubeadmConfig is kubeadm's default configuration, adapted to machines with no systemd, CoreDNS or iptables, and a
// shared kernel.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
imageRepository: %s
etcd: {local: {imageTag: 3.4.16}}
dns: {disabled: true}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
patches: {directory: %s}
nodeRegistration: {imagePullPolicy: IfNotPresent}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
oomScoreAdj: 0
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
enforceNodeAllocatable: [none]
serverTLSBootstrap: %t
` + sharedKernelConfig

// etcdPatch removes the probes, because etcd 3.4 does not have the endpoints that kubeadm configures.
const etcdPatch = `spec: {containers: [{name: etcd, livenessProbe: null, readinessProbe: null, startupProbe: null}]}`

// apiServerPatch enables the audit log. It also shortens the grace period, all of which kube-apiserver would spend
// waiting for open watches at each restart.
const apiServerPatch = `- {op: add, path: /spec/terminationGracePeriodSeconds, value: 1}
- {op: add, path: /spec/containers/0/command/-, value: --audit-policy-file=/audit/policy.yaml}
- {op: add, path: /spec/containers/0/command/-, value: --audit-log-path=/audit/log}
- {op: add, path: /spec/containers/0/volumeMounts/-, value: {name: audit, mountPath: /audit}}
- {op: add, path: /spec/volumes/-, value: {name: audit, hostPath: {path: %s}}}
`

// KubeadmOptions configures a kubeadm cluster. The zero value selects kubeadm's defaults.
type KubeadmOptions struct {
	// ServerTLSBootstrap makes each kubelet request its serving certificate.
	ServerTLSBootstrap bool
}

// NewKubeadm runs kubeadm init on a machine named cp-1.
func (r *Harness) NewKubeadm(o KubeadmOptions) *Kubeadm {
	CheckError(CheckKubeadmSupport())
	r.RunCommand(NewCommand("ip", "link", "add", bridge, "up", "address", "02:00:00:00:00:01", "type", "bridge"))
	r.AddCleanup(func() { _ = exec.Command("ip", "link", "delete", bridge).Run() })
	r.RunCommand(NewCommand("ip", "address", "add", gateway+"/24", "dev", bridge))

	k := &Kubeadm{Cluster: &Cluster{Harness: r}, Registry: r.newRegistry(gateway)}
	version := ":v" + GetKubernetesVersion()
	images := [][]string{
		{"kube-apiserver" + version, "kube-apiserver"},
		{"kube-controller-manager" + version, "kube-controller-manager"},
		{"kube-scheduler" + version, "kube-scheduler"}, {"kube-proxy" + version, "kube-proxy", "nft"},
		{"etcd:3.4.16", "etcd"}, {"pause:1", GetBuildPath("pause")},
	}
	RunParallel(len(images), 2, func(i int) { k.Registry.pushPrograms(images[i][0], images[i][1:]...) })

	audit := r.Dir + "kubeadm" // outside r.Dir, because the audit log is read after Close
	CheckError(os.Mkdir(audit, 0o700))
	CheckError(os.WriteFile(filepath.Join(audit, "policy.yaml"), []byte(auditPolicy), 0o600))
	k.AuditLog = audit + ".audit"
	CheckError(os.Symlink(filepath.Join(audit, "log"), k.AuditLog))
	r.WriteFile("patches/kube-apiserver+json.yaml", fmt.Sprintf(apiServerPatch, audit))
	r.WriteFile("patches/etcd.yaml", etcdPatch)

	k.ControlPlane = k.BootMachine("cp-1", 11)
	config := r.WriteFile("kubeadm.yaml",
		fmt.Sprintf(kubeadmConfig, GetKubernetesVersion(), k.Registry.Address, r.Path("patches"), o.ServerTLSBootstrap))
	r.RunCommand(k.ControlPlane.NewShellCommand("kubeadm init --config " + config + IgnorePreflightFlag))

	copyFromMachine := func(path string) string {
		return r.WriteFile("cp-1-"+filepath.Base(path), r.RunCommand(k.ControlPlane.NewShellCommand("cat "+path)))
	}
	k.Address = k.ControlPlane.Address + ":6443"
	k.AdminConfig = copyFromMachine("/etc/kubernetes/admin.conf")
	pair := KeyPair{copyFromMachine("/etc/kubernetes/pki/ca.crt"), copyFromMachine("/etc/kubernetes/pki/ca.key")}
	ca := Must(tls.LoadX509KeyPair(pair.Cert, pair.Key))
	k.CA = &CertificateAuthority{KeyPair: pair, harness: r, certificate: ca.Leaf, key: ca.PrivateKey.(crypto.Signer)}
	k.Admin = NewClient(k.AdminConfig)
	k.impersonatingClient = newImpersonatingClient(k.Admin)
	return k
}

// CreateJoinCommand returns a kubeadm join command whose bootstrap token is valid for any node name.
func (k *Kubeadm) CreateJoinCommand() string {
	return strings.TrimSpace(k.RunCommand(k.ControlPlane.NewShellCommand("kubeadm token create --print-join-command")))
}

// RestartControllerManager replaces kube-controller-manager's static pod with one that has flags in addition to
// kubeadm's, and waits until only the new process runs. To save time, the process skips leader election and detects a
// stopped kubelet sooner than by default.
func (k *Kubeadm) RestartControllerManager(flags ...string) {
	k.restartCount++
	// The value is unique, so that the manifest changes and the new process can be identified.
	marker := fmt.Sprintf("--node-monitor-grace-period=30.%03ds", k.restartCount)
	arguments := strings.Join(append([]string{"--leader-elect=false", marker}, flags...), `\n    - `)
	k.RunCommand(k.ControlPlane.NewShellCommand(`cd /etc/kubernetes
[ -e controller-manager.original ] || cp manifests/kube-controller-manager.yaml controller-manager.original
sed 's/--leader-elect=true/` + arguments + `/' controller-manager.original >controller-manager.new
mv controller-manager.new manifests/kube-controller-manager.yaml`))
	k.WaitUntil("kube-controller-manager to restart", func() bool {
		commands := k.TryCommand(k.ControlPlane.NewShellCommand("cat /proc/[0-9]*/cmdline")).Stdout
		return strings.Contains(commands, marker) && strings.Count(commands, "--cluster-signing-key-file") == 1
	})
}

// AllocateHostNumber returns a new host number, above 100, for BootMachine or JoinNode.
func (k *Kubeadm) AllocateHostNumber() int {
	k.allocatedHostCount++
	return 100 + k.allocatedHostCount
}

// JoinNode boots a machine, runs the join command on it, and waits until its Node is Ready.
func (k *Kubeadm) JoinNode(name string, hostNumber int, command string) *Machine {
	m := k.BootMachine(name, hostNumber)
	k.RunCommand(m.NewShellCommand(strings.TrimSpace(command) + IgnorePreflightFlag))
	k.WaitUntil(name+" to be Ready", func() bool {
		return kube.TrimNode(Must(k.Admin.Nodes().Get(k.Ctx, name, metav1.GetOptions{}))).IsReady()
	})
	return m
}
