package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/rbac"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// KubeletConfigPath is where kubeadm's kubelet unit looks for a bootstrap kubeconfig.
const KubeletConfigPath = "/etc/kubernetes/bootstrap-kubelet.conf"

// CreateRecoveryKubeconfig returns a bootstrap kubeconfig with the recovery token of the Node options.Node, which is
// created unless the Node has one. The token does not expire, and is garbage-collected with the Node.
func CreateRecoveryKubeconfig(ctx context.Context, client *kube.Client, options Options) (Credential, error) {
	cluster, err := resolveCluster(ctx, client, options.Server)
	if err != nil {
		return Credential{}, err
	}
	node, err := client.Nodes().Get(ctx, options.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Credential{}, fmt.Errorf("--recovery requires an existing Node, but Node %q was not found",
			options.Node)
	} else if err != nil {
		return Credential{}, fmt.Errorf("get Node %q: %w", options.Node, client.WrapError(err))
	} else if node.DeletionTimestamp != nil {
		return Credential{}, fmt.Errorf("--recovery requires an existing Node, and %q is being deleted", options.Node)
	}
	groups := policy.ListRecoveryGroups(node.Name, string(node.UID))
	if err := rejectAutoApproval(ctx, client, groups); err != nil {
		return Credential{}, err
	}
	_, err = rbac.ReconcileObjects(ctx, client, deploy.BuildRecoveryObjects())
	if apierrors.IsAlreadyExists(err) { // a concurrent command created the role, and may not have bound it yet
		_, err = rbac.ReconcileObjects(ctx, client, deploy.BuildRecoveryObjects())
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return Credential{}, err
	}
	token, err := ensureRecoveryToken(ctx, client, node, groups)
	if err != nil {
		return Credential{}, err
	}
	content, err := encodeKubeconfig(cluster, node.Name, token)
	return Credential{Content: content}, err
}

// IsRecoveryAutoApproved reports whether RBAC makes kube-controller-manager approve the CSRs of every recovery token.
func IsRecoveryAutoApproved(ctx context.Context, client *kube.Client) (bool, error) {
	return isAutoApproved(ctx, client, []string{policy.RecoveryGroup})
}

// isAutoApproved makes the SubjectAccessReview that kube-controller-manager makes for a bootstrap token with groups.
func isAutoApproved(ctx context.Context, client *kube.Client, groups []string) (bool, error) {
	requester := kube.Subject{
		Client: client, Username: "system:bootstrap:000000",
		Groups: slices.Concat(groups, []string{"system:bootstrappers", "system:authenticated"}),
	}
	allowed, err := requester.IsAuthorized(ctx, authzv1.ResourceAttributes{
		Verb: "create", Group: certv1.GroupName, Resource: "certificatesigningrequests", Subresource: "nodeclient",
	})
	if err != nil {
		return false, fmt.Errorf("check the permissions of a recovery token: %w", client.WrapError(err))
	}
	return allowed, nil
}

// rejectAutoApproval returns an error if a token with groups could get a certificate without Countersign's rules.
func rejectAutoApproval(ctx context.Context, client *kube.Client, groups []string) error {
	autoApproved, err := isAutoApproved(ctx, client, groups)
	if err != nil || !autoApproved {
		return err
	}
	strict, err := rbac.GetStrictStatus(ctx, client)
	if err != nil || strict.IsEnforced() {
		return err
	}
	return fmt.Errorf("kube-controller-manager would approve this token's CSR for any node name, because RBAC grants "+
		"it certificatesigningrequests/nodeclient and %s: set webhook.strict=true, run countersign rbac apply "+
		"--strict, or remove that grant", strict.Defect)
}

// ensureRecoveryToken returns the existing recovery token of node, or a new one. A repeated command thus neither
// invalidates the file on the node nor accumulates tokens that never expire.
func ensureRecoveryToken(ctx context.Context, client *kube.Client, node *corev1.Node, groups []string) (string, error) {
	existing, err := client.ListSecrets(ctx, metav1.NamespaceSystem, corev1.SecretTypeBootstrapToken)
	if err != nil {
		return "", fmt.Errorf("list bootstrap tokens: %w", client.WrapError(err))
	}
	if index := slices.IndexFunc(existing.Items, func(s corev1.Secret) bool {
		return string(s.Data[groupsKey]) == strings.Join(groups, ",") && s.DeletionTimestamp == nil
	}); index >= 0 {
		token := formatToken(&existing.Items[index])
		return token, waitForAuthentication(ctx, client, token)
	}
	secret, err := newTokenSecret(node.Name, "Countersign: recovery token of node "+node.Name, groups...)
	if err != nil {
		return "", err
	}
	secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	secrets := client.Secrets(metav1.NamespaceSystem)
	if _, err := secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return "", fmt.Errorf("create a recovery token for node %q: %w", node.Name, client.WrapError(err))
	}
	if err := waitForAuthentication(ctx, client, formatToken(secret)); err != nil {
		return "", errors.Join(err, secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}))
	}
	return formatToken(secret), nil
}

// authenticationTimeout is the time allowed for a new token Secret to reach the API server's cache.
const authenticationTimeout = 5 * time.Second

// waitForAuthentication verifies that the API server accepts token, which would otherwise first be used after the
// node's certificate has expired.
func waitForAuthentication(ctx context.Context, client *kube.Client, token string) error {
	body, err := json.Marshal(authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token}})
	if err != nil {
		return err
	}
	_, err = backoff.Retry(ctx, func() (review authnv1.TokenReview, err error) {
		response, err := client.REST().Post().AbsPath("/apis", authnv1.SchemeGroupVersion.String(), "tokenreviews").
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body(body).DoRaw(ctx)
		if err == nil {
			err = json.Unmarshal(response, &review)
		}
		if err != nil {
			return review, backoff.Permanent(fmt.Errorf("create a TokenReview: %w", client.WrapError(err)))
		} else if !review.Status.Authenticated {
			return review, errors.New("the API server does not accept the recovery token: --recovery requires " +
				"kube-apiserver's --enable-bootstrap-token-auth")
		}
		return review, nil
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)),
		backoff.WithMaxElapsedTime(authenticationTimeout))
	return backoff.LastError(err)
}
