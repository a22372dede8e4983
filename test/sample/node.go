package sample

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/countersign/countersign/events"
)

// Node specifies a Node object. Each address is TYPE=VALUE.
type Node struct {
	Name      string
	Addresses []string
	Labels    map[string]string
	NotReady  bool
	Port      int32
	// Uninitialized adds the taint node.cloudprovider.kubernetes.io/uninitialized.
	Uninitialized bool
	// RealSize adds a production node's images, labels and conditions, for an object size of 13 to 22 KB.
	RealSize bool
}

// NewNodeAt returns a Node with one InternalIP address, and name as its Hostname address.
func NewNodeAt(name, address string) Node {
	return Node{Name: name, Addresses: []string{"InternalIP=" + address, "Hostname=" + name}}
}

// NewNodeWith returns a Node with these InternalDNS and InternalIP addresses.
func NewNodeWith(name string, addresses ...string) Node {
	n := Node{Name: name}
	for _, address := range addresses {
		kind := "InternalDNS="
		if net.ParseIP(address) != nil {
			kind = "InternalIP="
		}
		n.Addresses = append(n.Addresses, kind+address)
	}
	return n
}

// NewNumberedNode returns the Node prefix-n, with an address in the benchmarking range 198.18.0.0/16.
func NewNumberedNode(prefix string, n int) Node {
	return NewNodeAt(fmt.Sprintf("%s-%d", prefix, n), fmt.Sprintf("198.18.%d.%d", n/250, n%250+1))
}

// Build returns the API object.
func (n Node) Build() *corev1.Node {
	node := &corev1.Node{}
	node.Name = n.Name
	node.Labels = n.Labels
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = cmp.Or(n.Port, 10250)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	if n.NotReady {
		node.Status.Conditions[0].Status = corev1.ConditionUnknown
	}
	if n.Uninitialized {
		node.Spec.Taints = []corev1.Taint{{
			Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule,
		}}
	}
	for _, address := range n.Addresses {
		kind, value, _ := strings.Cut(address, "=")
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{
			Type: corev1.NodeAddressType(kind), Address: value,
		})
	}
	if n.RealSize {
		addRealisticFields(node)
	}
	return node
}

// NewServingRequest returns the serving CSR that the Node's kubelet would create.
func (n Node) NewServingRequest() Request {
	r := Request{Kind: events.Serving, Node: n.Name}
	for _, address := range n.Addresses {
		if kind, value, _ := strings.Cut(address, "="); strings.HasSuffix(kind, "IP") {
			r.IPs = append(r.IPs, value)
		} else {
			r.DNS = append(r.DNS, value)
		}
	}
	return r
}

// NewRenewalRequest returns the CSR that renews the kubelet's client certificate.
func (n Node) NewRenewalRequest() Request { return Request{Kind: events.Renewal, Node: n.Name} }

// NewBootstrapRequest returns the CSR for the kubelet's first client certificate.
func (n Node) NewBootstrapRequest() Request { return Request{Kind: events.Bootstrap, Node: n.Name} }

// BuildLargePolicy returns a policy with 1,000 node groups that match the Nodes n-0 to n-4999.
func BuildLargePolicy() string {
	lines := []string{"version: 1", "nodeGroups:"}
	for i := range 1000 {
		lines = append(lines,
			fmt.Sprintf(`- {name: g%d, nodes: ["n-%[1]d", "/n-[1-4]%03[1]d/"], `+
				`ipRanges: [198.18.0.0/16], dnsNames: ["{node}"]}`, i))
	}
	return strings.Join(lines, "\n")
}
