package bootstrap

import (
	"crypto/rand"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// maxNodeNameLength keeps the node's group name within the API server's limit for a bootstrap token's groups.
const maxNodeNameLength = 239

// The keys of a bootstrap token Secret.
const (
	tokenIDKey     = "token-id"
	tokenSecretKey = "token-secret"
	expirationKey  = "expiration"
	groupsKey      = "auth-extra-groups"
)

// newTokenSecret returns the Secret of a new bootstrap token of node, which authenticates with groups and does not
// expire.
func newTokenSecret(node, description string, groups ...string) (*corev1.Secret, error) {
	if len(node) > maxNodeNameLength {
		return nil, fmt.Errorf("node name has %d characters: the maximum for a bootstrap token is %d",
			len(node), maxNodeNameLength)
	}
	tokenID := strings.ToLower(rand.Text()[:6])
	return &corev1.Secret{
		Name: "bootstrap-token-" + tokenID, Labels: buildNodeLabels(node), Type: corev1.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			tokenIDKey:                       []byte(tokenID),
			tokenSecretKey:                   []byte(strings.ToLower(rand.Text()[:16])),
			groupsKey:                        []byte(strings.Join(groups, ",")),
			"description":                    []byte(description),
			"usage-bootstrap-authentication": []byte("true"),
		},
	}, nil
}

// formatToken returns the bearer token in secret.
func formatToken(secret *corev1.Secret) string {
	return string(secret.Data[tokenIDKey]) + "." + string(secret.Data[tokenSecretKey])
}
