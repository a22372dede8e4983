package block

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/bootstrap"
	"github.com/countersign/countersign/worker/policy"
)

// Credentials is the result of DeleteCredentials.
type Credentials struct {
	// Deleted has the node's own bootstrap and recovery credentials, as KIND NAMESPACE/NAME.
	Deleted []string `json:"deleted"`
	// SharedTokens has the IDs of the bootstrap tokens that are not restricted to one node.
	SharedTokens []string `json:"sharedTokens"`
}

// DeleteCredentials deletes the bootstrap tokens, recovery tokens and service account that are restricted to node. It
// continues after an error.
func (s Store) DeleteCredentials(ctx context.Context, node string) (Credentials, error) {
	result := Credentials{Deleted: []string{}, SharedTokens: []string{}}
	var errs []error
	options := metav1.DeleteOptions{DryRun: s.getDryRunOption()}
	addResult := func(object string, err error) {
		if err == nil {
			result.Deleted = append(result.Deleted, object)
		} else if !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("delete %s: %w", object, err))
		}
	}
	addResult("ServiceAccount "+policy.NodeNamespace+"/"+node,
		s.Client.ServiceAccounts(policy.NodeNamespace).Delete(ctx, node, options))

	tokens, err := s.Client.ListSecrets(ctx, metav1.NamespaceSystem, corev1.SecretTypeBootstrapToken)
	if err != nil {
		return result, errors.Join(append(errs, fmt.Errorf("list bootstrap tokens: %w", err))...)
	}
	for _, token := range tokens.Items {
		// A token's group restricts it to a node even if the token has no bootstrap.NodeLabel.
		tokenNode := getTokenNode(&token)
		label := token.Labels[bootstrap.NodeLabel]
		switch {
		case tokenNode == node, label == bootstrap.FormatNodeLabelValue(node):
			addResult("Secret "+token.Namespace+"/"+token.Name,
				s.Client.Secrets(token.Namespace).Delete(ctx, token.Name, options))
		case tokenNode == "" && label == "" && string(token.Data["usage-bootstrap-authentication"]) == "true":
			result.SharedTokens = append(result.SharedTokens, string(token.Data["token-id"]))
		}
	}
	return result, errors.Join(errs...)
}

// getTokenNode returns the node that a bootstrap token is restricted to, or "".
func getTokenNode(token *corev1.Secret) string {
	return policy.GetCredentialNode("system:bootstrap:"+string(token.Data["token-id"]),
		strings.Split(string(token.Data["auth-extra-groups"]), ","))
}
