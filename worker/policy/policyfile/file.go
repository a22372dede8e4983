// Package policyfile parses, validates and watches policy files. Package policy defines their semantics.
package policyfile

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v4"
)

// File is the schema of a policy file. A field without omitempty or omitzero is required. The policy hash is computed
// from its JSON encoding, so existing fields must keep their keys and order, and new fields must be optional.
type File struct {
	Version         int              `yaml:"version" json:"version" jsonschema:"The format's version: 1."`
	NodeGroups      []NodeGroup      `yaml:"nodeGroups" json:"nodeGroups,omitempty" jsonschema:"If present, a node must be in a group to get a serving certificate."`
	SharedAddresses []SharedAddress  `yaml:"sharedAddresses" json:"sharedAddresses,omitempty" jsonschema:"Addresses and names that several nodes may have at once."`
	ReusedAddresses *ReusedAddresses `yaml:"reusedAddresses" json:"reusedAddresses,omitempty" jsonschema:"Allows a new node to use an address that a down Node still lists."`
	Reserved        *Reserved        `yaml:"reserved" json:"reserved,omitempty" jsonschema:"Names and addresses that no node may have."`
	DNS             *DNS             `yaml:"dns" json:"dns,omitempty" jsonschema:"Requires DNS names to resolve to the node's own addresses."`
	Machines        *Machines        `yaml:"machines" json:"machines,omitempty" jsonschema:"Uses Machine objects as evidence for nodes."`
	Bootstrap       []Bootstrap      `yaml:"bootstrap" json:"bootstrap,omitempty" jsonschema:"Nodes whose first client request is expected."`
	Clusters        []Clusters       `yaml:"clusters" json:"clusters,omitempty" jsonschema:"Managed clusters whose first request is expected."`
	Inventory       *Inventory       `yaml:"inventory" json:"inventory,omitempty" jsonschema:"Uses an HTTPS endpoint as evidence for nodes, instead of Machine objects."`
}

// NodeGroup is an entry of nodeGroups.
type NodeGroup struct {
	Name         Text   `yaml:"name" json:"name"`
	Nodes        []Text `yaml:"nodes" json:"nodes" jsonschema:"Patterns for node names."`
	Labels       []Text `yaml:"labels" json:"labels,omitempty" jsonschema:"Labels that the Node must also have, as key or key=value, under node-role.kubernetes.io or node-restriction.kubernetes.io."`
	IPRanges     []Text `yaml:"ipRanges" json:"ipRanges" jsonschema:"The addresses that they may have."`
	DNSNames     []Text `yaml:"dnsNames" json:"dnsNames,omitempty" jsonschema:"Patterns for the DNS names that they may have, with {node}, {host} and {ip}. Without it, a name must resemble the node's."`
	MustResemble bool   `yaml:"mustResemble" json:"mustResemble,omitempty" jsonschema:"A name must match dnsNames and also resemble the node's."`
	MaxLifetime  Text   `yaml:"maxLifetime" json:"maxLifetime,omitzero" jsonschema:"The longest lifetime that a request may specify, such as 720h or 30d."`
	RequireProof bool   `yaml:"requireProof" json:"requireProof,omitempty" jsonschema:"The group only restricts its nodes. A new name that it allows still needs proof."`
	KubeletPort  Port   `yaml:"kubeletPort" json:"kubeletPort,omitempty" jsonschema:"The port at which the addresses of these nodes are probed. The default is --kubelet-port."`
	Requesters   []Text `yaml:"requesters" json:"requesters,omitempty" jsonschema:"Service accounts, as system:serviceaccount:NAMESPACE:NAME, that may request serving certificates for these nodes."`
}

// Port is a TCP port number.
type Port int

// SharedAddress is an entry of sharedAddresses.
type SharedAddress struct {
	Nodes    []Text `yaml:"nodes" json:"nodes" jsonschema:"Patterns for the nodes that share."`
	IPRanges []Text `yaml:"ipRanges" json:"ipRanges,omitempty"`
	DNSNames []Text `yaml:"dnsNames" json:"dnsNames,omitempty"`
}

// ReusedAddresses is the section reusedAddresses.
type ReusedAddresses struct {
	DownFor Text `yaml:"downFor" json:"downFor" jsonschema:"How long the older Node's Lease must have been expired, such as 5m."`
}

// Reserved is the section reserved.
type Reserved struct {
	IPRanges []Text `yaml:"ipRanges" json:"ipRanges,omitempty"`
	DNSNames []Text `yaml:"dnsNames" json:"dnsNames,omitempty"`
}

// DNS is the section dns.
type DNS struct {
	Server Text   `yaml:"server" json:"server" jsonschema:"system, or a resolver's address with or without a port."`
	Except []Text `yaml:"except" json:"except,omitempty" jsonschema:"Patterns for names that need not resolve, such as {host}."`
}

// Machines is the section machines.
type Machines struct {
	API             Text   `yaml:"api" json:"api" jsonschema:"cluster.x-k8s.io or machine.openshift.io."`
	Namespace       Text   `yaml:"namespace" json:"namespace"`
	ClusterName     Text   `yaml:"clusterName" json:"clusterName,omitzero" jsonschema:"This cluster's spec.clusterName. Required for cluster.x-k8s.io."`
	BootstrapWindow Text   `yaml:"bootstrapWindow" json:"bootstrapWindow,omitzero" jsonschema:"How long after its creation a Machine expects a bootstrap request. The default is 2h."`
	Except          []Text `yaml:"except" json:"except,omitempty" jsonschema:"Patterns for nodes that have no Machine."`
	AllowProven     bool   `yaml:"allowProvenAddresses" json:"allowProvenAddresses,omitempty" jsonschema:"An address that the Machine does not list is allowed if the node proves it."`
	Rejoin          bool   `yaml:"rejoin" json:"rejoin,omitempty" jsonschema:"A Machine's Node that is down may join again."`
}

// Inventory is the section inventory.
type Inventory struct {
	URL             Text   `yaml:"url" json:"url" jsonschema:"An https URL, to which a slash and the node's name are appended."`
	CAFile          Text   `yaml:"caFile" json:"caFile,omitzero" jsonschema:"The absolute path of the endpoint's CA. The default is the system's roots."`
	TokenFile       Text   `yaml:"tokenFile" json:"tokenFile,omitzero" jsonschema:"The absolute path of a file with a bearer token."`
	BootstrapWindow Text   `yaml:"bootstrapWindow" json:"bootstrapWindow,omitzero" jsonschema:"How long after its creation a machine expects a bootstrap request. The default is 2h."`
	Except          []Text `yaml:"except" json:"except,omitempty" jsonschema:"Patterns for nodes that are not in the inventory."`
	Rejoin          bool   `yaml:"rejoin" json:"rejoin,omitempty" jsonschema:"A machine's Node that is down may join again."`
}

// Bootstrap is an entry of bootstrap.
type Bootstrap struct {
	Nodes  []Text `yaml:"nodes" json:"nodes" jsonschema:"Patterns for the names that are expected."`
	Users  []Text `yaml:"users" json:"users,omitempty" jsonschema:"The allowed requesters. With neither users nor groups, any bootstrapper."`
	Groups []Text `yaml:"groups" json:"groups,omitempty"`
	Rejoin bool   `yaml:"rejoin" json:"rejoin,omitempty" jsonschema:"Whether a Node that is down may join again."`
}

// Clusters is an entry of clusters.
type Clusters struct {
	Names  []Text `yaml:"names" json:"names" jsonschema:"Patterns for cluster names."`
	Users  []Text `yaml:"users" json:"users,omitempty" jsonschema:"The allowed bootstrap users. Users or groups are required."`
	Groups []Text `yaml:"groups" json:"groups,omitempty"`
	Rejoin bool   `yaml:"rejoin" json:"rejoin,omitempty" jsonschema:"Whether a cluster that is unavailable may join again."`
}

// Text is a scalar value and its line number.
type Text struct {
	Value string
	Line  int
}

// UnmarshalYAML records the line number of node.
func (t *Text) UnmarshalYAML(node *yaml.Node) error {
	*t = Text{Value: strings.TrimSpace(node.Value), Line: node.Line}
	return nil
}

// MarshalJSON omits the line number, so that the policy hash does not depend on formatting.
func (t Text) MarshalJSON() ([]byte, error) { return json.Marshal(t.Value) }
