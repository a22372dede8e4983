package machine

import (
	"cmp"
	"net/netip"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// machine is the trimmed Machine that the informer stores.
type machine struct {
	kube.Meta
	facts events.Machine
	// nodes are the possible names of the Machine's Node. They exclude nodeRef, which derives from the provider ID that
	// a kubelet can set.
	nodes []string
}

// machineObject has the fields common to all versions of Cluster API and OpenShift Machines.
type machineObject struct {
	Spec struct {
		ClusterName       string `json:"clusterName"`
		ProviderID        string `json:"providerID"`
		InfrastructureRef struct {
			Kind string `json:"kind"`
			Name string `json:"name"`
		} `json:"infrastructureRef"`
	} `json:"spec"`
	Status struct {
		Addresses []corev1.NodeAddress `json:"addresses"`
		NodeRef   struct {
			Name string `json:"name"`
		} `json:"nodeRef"`
	} `json:"status"`
}

func trimMachine(full *unstructured.Unstructured, clusterName string) *machine {
	m := &machine{}
	m.Name = full.GetName()
	m.Namespace = full.GetNamespace()
	m.ResourceVersion = full.GetResourceVersion()
	var object machineObject
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(full.Object, &object)
	if err != nil || object.Spec.ClusterName != clusterName {
		return m
	}
	_, inPool := full.GetLabels()["cluster.x-k8s.io/pool-name"]
	m.facts = events.Machine{
		Name: m.Name, Created: full.GetCreationTimestamp().UTC(), NodeRef: object.Status.NodeRef.Name,
		Deleting: full.GetDeletionTimestamp() != nil, InPool: inPool,
	}
	m.nodes = append(deriveNodeNames(m.Name, &object), m.Name)
	for _, address := range object.Status.Addresses {
		// Older Hetzner bare-metal Machines report addresses in CIDR notation.
		if prefix, err := netip.ParsePrefix(address.Address); err == nil {
			address.Address = prefix.Addr().String()
		}
		m.facts.Addresses = append(m.facts.Addresses, address.Address)
		switch address.Type {
		case corev1.NodeHostName, corev1.NodeInternalDNS, corev1.NodeExternalDNS:
			m.nodes = append(m.nodes, address.Address)
		default:
		}
	}
	m.nodes = events.CanonicalizeNames(m.nodes, nil)
	m.facts.Addresses = events.CanonicalizeNames(m.facts.Addresses, nil)
	return m
}

var (
	hetznerProviderID = regexp.MustCompile(`^(?:hcloud://bm-|hrobot://)([0-9]+)$`)
	awsProviderID     = regexp.MustCompile(`^aws:/+(?:([a-z]+(?:-[a-z]+)+-[0-9]+)[a-z0-9-]*/)?(i-[0-9a-f]+)$`)
)

// deriveNodeNames returns the Node names that the infrastructure provider assigns, which status.addresses may omit.
func deriveNodeNames(machine string, object *machineObject) []string {
	// Hetzner names a bare-metal host after its HetznerBareMetalMachine or, with an annotation, after the server.
	host := "bm-" + cmp.Or(object.Spec.InfrastructureRef.Name, machine)
	if server := hetznerProviderID.FindStringSubmatch(object.Spec.ProviderID); server != nil {
		return []string{host, "bm-" + object.Spec.ClusterName + "-" + server[1]}
	} else if object.Spec.InfrastructureRef.Kind == "HetznerBareMetalMachine" {
		return []string{host}
	}
	match := awsProviderID.FindStringSubmatch(object.Spec.ProviderID)
	if match == nil {
		return nil
	}
	switch region, instance := match[1], match[2]; region {
	case "":
		return []string{instance}
	case "us-east-1":
		return []string{instance, instance + ".ec2.internal"}
	default:
		return []string{instance, instance + "." + region + ".compute.internal"}
	}
}
