package events

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The common name prefixes of node and managed cluster identities.
const (
	NodePrefix    = "system:node:"
	ClusterPrefix = "system:open-cluster-management:"
)

// Holder is the node or cluster whose identity is requested. It derives from the immutable spec, never from a label,
// so it is the same in all outcomes of a request. Both fields are empty for any other common name.
type Holder struct {
	Node    string `json:"node,omitempty" jsonschema:"The node whose identity is requested."`
	Cluster string `json:"cluster,omitempty" jsonschema:"The managed cluster whose identity is requested."`
}

// ParseHolder parses a common name of the form system:node:NODE or system:open-cluster-management:CLUSTER:AGENT.
func ParseHolder(commonName string) Holder {
	if node, ok := strings.CutPrefix(commonName, NodePrefix); ok && IsValidNodeName(node) {
		return Holder{Node: node}
	}
	if rest, ok := strings.CutPrefix(commonName, ClusterPrefix); ok {
		cluster, agent, _ := strings.Cut(rest, ":")
		if agent != "" && !strings.Contains(agent, ":") && len(validation.IsDNS1123Label(cluster)) == 0 {
			return Holder{Cluster: cluster}
		}
	}
	return Holder{}
}

// IsValidNodeName reports whether name is a valid Node name.
func IsValidNodeName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// String returns node/NAME, cluster/NAME or "".
func (h Holder) String() string {
	switch {
	case h.Node != "":
		return "node/" + h.Node
	case h.Cluster != "":
		return "cluster/" + h.Cluster
	}
	return ""
}
