// Package bootstrap creates the credentials with which a kubelet joins a cluster, or recovers after its client
// certificate has expired.
package bootstrap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/countersign/countersign/cmd/internal/rbac"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// Options configures a bootstrap credential.
type Options struct {
	Node   string // if set, the credential is valid only for this node name
	Server string // if set, the API server URL that the node connects to
	TTL    time.Duration
}

// Credential is a kubeconfig or a kubeadm join command that contains a token.
type Credential struct {
	Content   []byte
	ExpiresAt time.Time // zero for a recovery token
}

// CreateKubeconfig requests a service account token, and returns a bootstrap kubeconfig that contains it.
func CreateKubeconfig(ctx context.Context, client *kube.Client, options Options) (Credential, error) {
	cluster, err := resolveCluster(ctx, client, options.Server)
	if err != nil {
		return Credential{}, err
	}
	account, err := ensureServiceAccount(ctx, client, options.Node)
	if err != nil {
		return Credential{}, err
	}
	request := &authnv1.TokenRequest{
		Spec: authnv1.TokenRequestSpec{ExpirationSeconds: new(int64(options.TTL.Seconds()))},
	}
	body, err := json.Marshal(request)
	if err != nil {
		return Credential{}, err
	}
	name := account.Metadata.Name
	err = client.REST().Post().Namespace(account.Metadata.Namespace).Resource("serviceaccounts").Name(name).
		SubResource("token").SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Into(request)
	if err != nil {
		return Credential{}, fmt.Errorf("create a token for %s: %w", account.String(), err)
	}
	content, err := encodeKubeconfig(cluster, name, request.Status.Token)
	return Credential{Content: content, ExpiresAt: request.Status.ExpirationTimestamp.Time}, err
}

func encodeKubeconfig(cluster *clientcmdapi.Cluster, user, token string) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"cluster": cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"bootstrap": {Cluster: "cluster", AuthInfo: user}},
		CurrentContext: "bootstrap",
	})
}

// resolveCluster returns the API server URL and the CA for the node. The URL is serverURL if that is set, or else the
// published endpoint, or else the client's own URL, which may be a tunnel or a single control-plane node.
func resolveCluster(ctx context.Context, client *kube.Client, serverURL string) (*clientcmdapi.Cluster, error) {
	config := rest.CopyConfig(client.Config)
	if config.Insecure {
		return nil, errors.New("the kubeconfig sets insecure-skip-tls-verify, so it has no trusted CA for the kubelet")
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, fmt.Errorf("load the kubeconfig's TLS files: %w", err)
	}
	if serverURL != "" {
		return &clientcmdapi.Cluster{Server: serverURL, CertificateAuthorityData: config.CAData}, nil
	}
	published, err := getPublishedCluster(ctx, client)
	if errors.Is(err, errNoPublishedEndpoint) {
		return &clientcmdapi.Cluster{
			Server: config.Host, CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName,
		}, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w (pass --server to skip this lookup)", err)
	}
	if len(published.CertificateAuthorityData) == 0 {
		published.CertificateAuthorityData = config.CAData
	}
	return published, nil
}

// ensureServiceAccount returns the service account that the token authenticates as. If node is set, that is the node's
// own account, which is created if it does not exist.
func ensureServiceAccount(ctx context.Context, client *kube.Client, node string) (deploy.Object, error) {
	namespace := metav1.NamespaceSystem
	name := cmp.Or(node, deploy.NodeBootstrapper)
	permission := authzv1.ResourceAttributes{
		Verb: "create", Group: certv1.GroupName, Resource: "certificatesigningrequests",
	}
	if node != "" {
		namespace = policy.NodeNamespace
		permission.Subresource = policy.NamedNodeSubresource
	}
	account := deploy.NewObject(rbacv1.ServiceAccountKind, namespace, name)
	allowed, err := client.NewServiceAccountSubject(namespace, name).IsAuthorized(ctx, permission)
	if err != nil {
		return account, fmt.Errorf("check the permissions of %s: %w", account.String(), client.WrapError(err))
	}
	if !allowed {
		return account, fmt.Errorf("%s is not authorized to create CSRs: run countersign rbac apply %s",
			account.String(), deploy.NodeBootstrapper)
	}
	if node == "" {
		return account, nil
	}
	account.Metadata.Labels = buildNodeLabels(node)
	_, err = rbac.ReconcileObjects(ctx, client, []deploy.Object{account})
	if apierrors.IsAlreadyExists(err) {
		return account, nil // a concurrent command created it
	}
	return account, err
}
