package harness

import (
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/natsclient"
)

// Replica is a countersign run process that replicates its record, with a Pod for peer discovery.
type Replica struct {
	*Process
	// Address is the audit listener, and MetricsAddress serves /metrics and /readyz.
	StateDir, Address, MetricsAddress string
}

// NewReplica starts a replica, configured as by the chart, for the named control-plane node.
func NewReplica(c *Cluster, node string, flags ...string) *Replica {
	ip := AllocateHostAddress()
	port := AllocatePort()
	r := &Replica{StateDir: c.Path(node), Address: net.JoinHostPort(ip, strconv.Itoa(port))}
	r.MetricsAddress = AllocateAddress()
	pod := &corev1.Pod{
		Name: node, Labels: map[string]string{deploy.AppLabel: "countersign"},
		Spec: corev1.PodSpec{NodeName: node, ServiceAccountName: deploy.AllInOne, Containers: []corev1.Container{{
			Name: "countersign", Image: "countersign", Ports: []corev1.ContainerPort{
				{Name: "audit", ContainerPort: int32(port)},
			},
		}}},
	}
	pods := c.Admin.CoreV1().Pods(metav1.NamespaceSystem)
	pod = Must(pods.Create(c.Ctx, pod, metav1.CreateOptions{}))
	pod.Status.PodIP = ip
	Must(pods.UpdateStatus(c.Ctx, pod, metav1.UpdateOptions{}))
	r.Process = c.StartService("run",
		append([]string{
			"--state-dir", r.StateDir, "--share-record", "--audit-listen", r.Address, "--listen", r.MetricsAddress,
		}, flags...)...)
	return r
}

// NewAuditCommand returns an audit command that reads only this replica's record.
func (r *Replica) NewAuditCommand() Command {
	return NewCountersignCommand("", "audit", "--state-dir", r.StateDir)
}

// ConnectStateDir connects to the embedded NATS server of the service that uses stateDir.
func ConnectStateDir(stateDir string) *nats.Conn {
	dial := natsclient.DialerFunc(embedded.StateDir(stateDir).DialSocket)
	return Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(dial)))
}
