package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
)

// CheckKubeletSupport returns an error if this host cannot run a real kubelet.
func CheckKubeletSupport() error {
	if os.Getuid() != 0 {
		return errors.New("running a kubelet requires root")
	}
	return errors.Join(CheckIsolation(), CheckPrograms("kubelet", "containerd", "ctr", "runc", "unshare", "nsenter"))
}

var lastHost atomic.Int32

// AllocateHostAddress assigns a new private IP address for a node. The kubelet and Countersign's probe both reject
// 127.0.0.0/8, and a change of public address needs no proof.
func AllocateHostAddress() string {
	address := netip.AddrFrom4([4]byte{10, 203, 0, byte(130 + lastHost.Add(1)%125)})
	AssignPrefix(netip.PrefixFrom(address, 32))
	return address.String()
}

// Host is a mount namespace with a container runtime, in which a kubelet can be started and stopped.
type Host struct {
	Name, Address string
	Port          int
	// Bootstrap is the path of the kubelet's bootstrap kubeconfig.
	Bootstrap string
	// SelfSigned disables serverTLSBootstrap, which is kubeadm's default.
	SelfSigned bool
	// LeaseSeconds is nodeLeaseDurationSeconds, or 0 for the default.
	LeaseSeconds int

	cluster *Cluster
	runtime *Process
}

// mockSysctlScript bind-mounts files with the sysctl values that a kubelet requires. The host's values do not change.
const mockSysctlScript = `set -e
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  mock=DIR/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$mock"
  mount --bind "$mock" "/proc/sys/${setting%=*}"
done
`

// hostScript starts containerd in a mount namespace with writable state directories. The kubelet joins that namespace.
const hostScript = mockSysctlScript + `for dir in /var/lib /var/log /run; do mount -t tmpfs none $dir; done
mount --make-rshared /
exec containerd --config DIR/containerd.toml
`

const runtimeConfig = `version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
grpc.address = "DIR/cri.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "DIR/opt"
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
disable_apparmor = true
cni.conf_dir = "DIR/cni"
`

const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: %s
port: %d
healthzPort: 0
serverTLSBootstrap: %t
rotateCertificates: true
nodeLeaseDurationSeconds: %d
authentication: {x509: {clientCAFile: %s}}
containerRuntimeEndpoint: unix://DIR/cri.sock
volumePluginDir: DIR/volume-plugins
enforceNodeAllocatable: []
` + sharedKernelConfig

// sharedKernelConfig stops a kubelet from managing the host's kernel and disk. Since Kubernetes 1.35, a kubelet starts
// on a cgroup v1 host only with failCgroupV1: false. Versions before 1.31 ignore that field with a warning.
const sharedKernelConfig = `resolvConf: ""
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
failCgroupV1: false
cgroupsPerQOS: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
`

// NewHost starts a container runtime for a node of this name.
func NewHost(c *Cluster, name string) *Host {
	CheckError(CheckKubeletSupport())
	h := &Host{Name: name, Address: AllocateHostAddress(), Port: AllocatePort(), Bootstrap: c.BootstrapConfig,
		cluster: c}
	h.writeTemplate("cni/lo.conflist", `{"cniVersion": "0.4.0", "name": "lo", "plugins": [{"type": "loopback"}]}`)
	h.writeTemplate("containerd.toml", runtimeConfig)
	h.runtime = c.StartProcess("containerd",
		NewCommand("unshare", "--mount", "sh", h.writeTemplate("host.sh", hostScript)))
	h.runtime.WaitForLog("successfully booted")
	return h
}

// Path returns the absolute path of name in the host's directory.
func (h *Host) Path(name string) string { return h.cluster.Path(h.Name, name) }

func (h *Host) writeTemplate(name, text string) string {
	return h.cluster.WriteFile(h.Name+"/"+name, strings.ReplaceAll(text, "DIR", h.Path("")))
}

// NewCommand returns a command that runs in the host's mount namespace.
func (h *Host) NewCommand(args ...string) Command {
	return NewCommand("nsenter", "--mount", "--target", fmt.Sprint(h.runtime.PID())).WithArgs(args...)
}

// StartKubelet starts the host's kubelet, which stores its certificates in Path("pki").
func (h *Host) StartKubelet(flags ...string) *Process {
	config := h.writeTemplate("kubelet.yaml",
		fmt.Sprintf(kubeletConfig, h.Address, h.Port, !h.SelfSigned, h.LeaseSeconds, h.cluster.CA.Cert))
	return h.cluster.StartProcess("kubelet",
		h.NewCommand("kubelet", "--config", config, "--hostname-override", h.Name, "--node-ip", h.Address,
			"--cert-dir", h.Path("pki"), "--kubeconfig", h.Path("kubeconfig"), "--bootstrap-kubeconfig", h.Bootstrap).
			WithArgs(flags...))
}

// CheckHealth requests the kubelet's /healthz through the API server, which verifies the serving certificate.
func (h *Host) CheckHealth() error {
	_, err := h.cluster.Admin.RESTClient().Get().AbsPath("/api/v1/nodes", h.Name, "proxy/healthz").DoRaw(h.cluster.Ctx)
	return err
}
