package bootstrap

import (
	"crypto/sha256"
	"fmt"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/countersign/countersign/deploy"
)

// NodeLabel marks the credentials that are restricted to one node: its bootstrap and recovery token Secrets in
// kube-system, and its service account in policy.NodeNamespace. FormatNodeLabelValue returns its value.
const NodeLabel = "countersign.internal/node"

// FormatNodeLabelValue returns node, or its SHA-224 hash if the name is too long for a label value.
func FormatNodeLabelValue(node string) string {
	if len(node) > content.LabelValueMaxLength {
		return fmt.Sprintf("%x", sha256.Sum224([]byte(node)))
	}
	return node
}

func buildNodeLabels(node string) map[string]string {
	return map[string]string{deploy.OwnerLabel: deploy.Owner, NodeLabel: FormatNodeLabelValue(node)}
}
