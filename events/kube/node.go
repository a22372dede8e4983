package kube

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
)

// Node holds the fields of a Node that a decision or a check reads. It is shared, and must not be modified.
type Node struct {
	Meta // only the name, UID, resourceVersion and creation timestamp

	Addresses     []corev1.NodeAddress
	TrustedLabels []string // the labels that a kubelet can't set, as sorted key=value pairs
	Port          int32
	// Ready is the status of the Ready condition. The node controller sets it to Unknown when the kubelet's heartbeats
	// stop.
	Ready corev1.ConditionStatus
	// Uninitialized is true while the Node has UninitializedTaint.
	Uninitialized bool
	// Deleting is true if the Node has a deletion timestamp.
	Deleting bool
}

// maxAddresses is over twice the address count of the largest cloud instance. Without a limit, a kubelet could list
// 50,000 addresses and load every process by changing one. Addresses past the limit are neither certified nor treated
// as claims.
const maxAddresses = 2048

// The API server does not validate the strings that a kubelet writes to its Node's status.
const (
	maxAddressBytes = 254 // the longest DNS name, with a trailing dot
	maxEnumBytes    = 32
)

// truncateEnum bounds and interns a value that is expected to be one of a few constants.
func truncateEnum[T ~string](value T) T {
	value = T(events.Truncate(string(value), maxEnumBytes))
	internString(&value)
	return value
}

// TrimNode copies the fields of Node from full.
func TrimNode(full *corev1.Node) *Node {
	n := &Node{
		Meta: Meta{
			metav1.ObjectMeta{
				Name: full.Name, UID: full.UID, ResourceVersion: full.ResourceVersion,
				CreationTimestamp: full.CreationTimestamp,
			},
		},
		Addresses: slices.Clone(full.Status.Addresses[:min(len(full.Status.Addresses), maxAddresses)]),
		Port:      full.Status.DaemonEndpoints.KubeletEndpoint.Port,
		Deleting:  full.DeletionTimestamp != nil,
	}
	for i := range n.Addresses {
		address := &n.Addresses[i]
		address.Address = events.Truncate(address.Address, maxAddressBytes)
		address.Type = truncateEnum(address.Type)
	}
	for key, value := range full.Labels {
		if IsTrustedLabel(key) {
			n.TrustedLabels = append(n.TrustedLabels, key+"="+value)
		}
	}
	slices.Sort(n.TrustedLabels)
	for _, condition := range full.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			n.Ready = truncateEnum(condition.Status)
		}
	}
	n.Uninitialized = slices.ContainsFunc(full.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == UninitializedTaint
	})
	return n
}

// UninitializedTaint is set from a Node's registration until its cloud provider has added its addresses.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// IsReady reports whether the Node is Ready. A nil Node is not.
func (n *Node) IsReady() bool { return n != nil && n.Ready == corev1.ConditionTrue }

// IsTrustedLabel reports whether NodeRestriction prevents a kubelet from setting the label key.
func IsTrustedLabel(key string) bool {
	domain, _, prefixed := strings.Cut(key, "/")
	return prefixed &&
		(domain == "node-role.kubernetes.io" || strings.HasSuffix("."+domain, ".node-restriction.kubernetes.io"))
}

// Equal reports whether two versions of a Node are equal in every cached field but the resourceVersion, as they are
// after a heartbeat.
func (n *Node) Equal(other *Node) bool {
	return n.UID == other.UID && n.Port == other.Port && n.Ready == other.Ready &&
		n.Uninitialized == other.Uninitialized && n.Deleting == other.Deleting &&
		slices.Equal(n.Addresses, other.Addresses) && slices.Equal(n.TrustedLabels, other.TrustedLabels)
}

// Names returns the Node's name and addresses in canonical form, or nil for a nil Node.
func (n *Node) Names() []string {
	if n == nil {
		return nil
	}
	names := []string{n.Name}
	for _, address := range n.Addresses {
		names = append(names, address.Address)
	}
	return events.CanonicalizeNames(names, nil)
}
