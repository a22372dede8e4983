package policy

import (
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

const nodesGroup = "system:nodes"

// isNode reports whether the requester of r is authenticated as a node.
func isNode(r *events.Request) bool {
	return strings.HasPrefix(r.Username, events.NodePrefix) && slices.Contains(r.Groups, nodesGroup)
}

// A service account in NodeNamespace is the bootstrap credential of the node with the same name. A tenant could create
// that namespace, so its requests are authorized against NamedNodeSubresource, which only an administrator can grant.
const (
	NodeNamespace        = "countersign-bootstrap"
	NamedNodeSubresource = "countersign-namednode"
)

const (
	nodeAccountPrefix = "system:serviceaccount:" + NodeNamespace + ":"
	nodeGroupPrefix   = "system:bootstrappers:countersign:node:"
)

// FormatTokenGroup returns the group that restricts a bootstrap token to node. Assigning a group to a token requires
// write access to Secrets in kube-system. Dots become colons: a group cannot contain a dot, nor a node name a colon.
func FormatTokenGroup(node string) string {
	return nodeGroupPrefix + strings.ReplaceAll(node, ".", ":")
}

// GetCredentialNode returns the node that the requester's bootstrap credential is restricted to, or "".
func GetCredentialNode(user string, groups []string) string {
	if node, ok := strings.CutPrefix(user, nodeAccountPrefix); ok {
		return node
	}
	for _, group := range groups {
		if node, ok := strings.CutPrefix(group, nodeGroupPrefix); ok && strings.HasPrefix(user, "system:bootstrap:") {
			return strings.ReplaceAll(node, ":", ".")
		}
	}
	return ""
}
