package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The machines' bridge network. This process has the gateway address, and forwards no traffic.
const (
	bridge         = "machines"
	machineNetwork = "192.0.2."
	gateway        = machineNetwork + "1"
)

// CheckKubeadmSupport returns an error if this host cannot run a kubeadm cluster.
func CheckKubeadmSupport() error {
	return errors.Join(CheckKubeletSupport(),
		CheckPrograms("kubeadm", "kube-proxy", "ip", "nft", "curl", "docker-registry", cniDir+"/bridge"))
}

const cniDir = "/usr/lib/cni"

// Machine is a set of namespaces that kubeadm treats as a host, with a private network, /etc, /var and containerd.
type Machine struct {
	Name, Address string

	harness *Harness
	init    *Process
}

// bootScript is a Machine's init process. It also emulates systemd's kubelet unit.
const bootScript = mockSysctlScript + `hostname NAME
for top in etc usr; do
  mkdir DIR/$top DIR/$top.work
  mount -t overlay -o lowerdir=/$top,upperdir=DIR/$top,workdir=DIR/$top.work none /$top
done
for top in lib log; do mkdir DIR/$top; mount --bind DIR/$top /var/$top; done
mount -t tmpfs none /run
mount --make-rshared /
rm -f /etc/hosts /etc/resolv.conf /etc/machine-id
cp -R DIR/files/. /
chmod +x /usr/local/bin/systemctl
echo 1 >/proc/sys/net/ipv4/ip_forward
containerd &
set +e
while sleep 0.3; do
  [ -e /run/kubelet.enabled ] || continue
  . /var/lib/kubelet/kubeadm-flags.env
  . /etc/default/kubelet
  kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS &
  echo $! >/run/kubelet.pid
  wait $!
  rm /run/kubelet.pid
done
`

const systemctl = `#!/bin/sh
case "$*" in
*stop*kubelet* | *start*kubelet*)
  rm -f /run/kubelet.enabled
  while [ -e /run/kubelet.pid ]; do kill "$(cat /run/kubelet.pid)" 2>/dev/null; sleep 0.1; done
  [ "$1" = stop ] || touch /run/kubelet.enabled ;;
is-active*kubelet*) [ -e /run/kubelet.enabled ] && echo active ;;
*kubelet* | daemon-reload) ;;
*) echo "Loaded: not-found" && exit 4 ;;
esac
`

// BootMachine starts a machine whose IP address has hostNumber as its last octet.
func (k *Kubeadm) BootMachine(name string, hostNumber int) *Machine {
	m := &Machine{Name: name, Address: fmt.Sprint(machineNetwork, hostNumber), harness: k.Harness}
	for path, text := range map[string]string{
		"etc/hosts": "127.0.0.1 localhost\n", "etc/resolv.conf": "", "etc/default/kubelet": "",
		"etc/machine-id": fmt.Sprintf("%032x\n", hostNumber), "usr/local/bin/systemctl": systemctl,
		"etc/containerd/config.toml": fmt.Sprintf("version = 2\nplugins.'io.containerd.internal.v1.opt'.path = "+
			"'/run/opt'\n"+
			"[plugins.'io.containerd.grpc.v1.cri']\nrestrict_oom_score_adj = true\ndisable_apparmor = true\n"+
			"sandbox_image = '%s/pause:1'\ncni.bin_dir = '%s'\n", k.Registry.Address, cniDir),
		"etc/cni/net.d/pods.conflist": fmt.Sprintf(`{"cniVersion": "0.4.0", "name": "pods", "plugins": [{`+
			`"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.%d.0/24"}}]}`,
			hostNumber),
	} {
		k.WriteFile(filepath.Join(name, "files", path), text)
	}
	script := k.WriteFile(name+"/boot.sh", strings.NewReplacer("DIR", k.Path(name), "NAME", name).Replace(bootScript))
	boot := NewCommand("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc", "bash",
		script)
	boot.Env = []string{k.Registry.TrustEnv}
	k.AddCleanup(func() { m.removeControlGroups() })
	m.init = k.StartProcess(name, boot)
	m.init.WaitForLog("successfully booted")

	// The kernel deletes an earlier machine's link asynchronously, so it may still exist.
	k.TryCommand(NewCommand("ip", "link", "delete", name))
	k.RunCommand(NewCommand("ip", "link", "add", name, "up", "master", bridge, "type", "veth", "peer", "eth0", "netns",
		fmt.Sprint(m.init.PID())))
	k.RunCommand(m.NewShellCommand("ip link set lo up; ip link set eth0 up; ip address add " + m.Address +
		"/24 dev eth0; ip route add default via " + gateway))
	return m
}

// NewShellCommand returns a command that runs a bash script on the machine.
func (m *Machine) NewShellCommand(script string) Command {
	pid := fmt.Sprint(m.init.PID())
	return NewCommand("nsenter", "--target", pid, "--net", "--mount", "--uts", "--ipc",
		"--pid=/proc/"+pid+"/ns/pid_for_children",
		"bash", "-euo", "pipefail", "-c", "PATH=/usr/local/bin:$PATH\n"+script)
}

// Destroy disconnects and kills the machine without deleting its Node.
func (m *Machine) Destroy() {
	m.harness.RunCommand(NewCommand("ip", "link", "delete", m.Name))
	m.init.Kill()
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// removeControlGroups removes the cgroups of the machine's containers, which outlive its namespaces.
func (m *Machine) removeControlGroups() {
	for _, id := range slices.Compact(slices.Sorted(slices.Values(containerID.FindAllString(m.init.ReadLog(), -1)))) {
		for _, group := range Must(filepath.Glob("/sys/fs/cgroup/*/k8s.io/" + id)) {
			for attempt := 0; attempt < 50 && os.Remove(group) != nil; attempt++ {
				time.Sleep(20 * time.Millisecond)
			}
		}
		_ = os.Remove("/sys/fs/cgroup/k8s.io/" + id)
	}
}
