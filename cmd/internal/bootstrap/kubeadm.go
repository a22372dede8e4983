package bootstrap

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// kubeadmGroup is the group to which kubeadm grants the read permissions that kubeadm join requires.
const kubeadmGroup = "system:bootstrappers:kubeadm:default-node-token"

// CreateJoinCommand creates a bootstrap token that is valid only for options.Node, and returns the kubeadm join
// command that uses it.
func CreateJoinCommand(ctx context.Context, client *kube.Client, options Options) (Credential, error) {
	secret, err := newTokenSecret(options.Node, "Countersign: for node "+options.Node,
		kubeadmGroup, policy.FormatTokenGroup(options.Node))
	if err != nil {
		return Credential{}, err
	}
	cluster, err := getPublishedCluster(ctx, client)
	if errors.Is(err, errNoPublishedEndpoint) {
		return Credential{}, fmt.Errorf("--kubeadm requires a kubeadm cluster: %w", err)
	} else if err != nil {
		return Credential{}, err
	}
	caHashes, err := hashPublicKeys(cluster.CertificateAuthorityData)
	if err != nil {
		return Credential{}, fmt.Errorf("parse the CA in ConfigMap kube-public/cluster-info: %w", err)
	}
	serverURL, err := ParseServerURL(cmp.Or(options.Server, cluster.Server))
	if err != nil {
		return Credential{}, err
	}
	expiresAt := client.Now().Add(options.TTL).UTC()
	secret.Data[expirationKey] = []byte(expiresAt.Format(time.RFC3339))
	secret.Data["usage-bootstrap-signing"] = []byte("true")
	if _, err = client.Secrets(metav1.NamespaceSystem).Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		return Credential{}, fmt.Errorf("create a bootstrap token for node %q: %w", options.Node, err)
	}
	command := fmt.Appendf(nil, "kubeadm join %s --node-name %s --token %s --discovery-token-ca-cert-hash %s\n",
		net.JoinHostPort(serverURL.Hostname(), cmp.Or(serverURL.Port(), "443")), options.Node, formatToken(secret),
		strings.Join(caHashes, ","))
	return Credential{Content: command, ExpiresAt: expiresAt}, nil
}

// hashPublicKeys returns a --discovery-token-ca-cert-hash value for each certificate in caPEM.
func hashPublicKeys(caPEM []byte) ([]string, error) {
	certificates, err := cert.ParseCertsPEM(caPEM)
	if err != nil {
		return nil, err
	}
	var hashes []string
	for _, certificate := range certificates {
		hashes = append(hashes, fmt.Sprintf("sha256:%x", sha256.Sum256(certificate.RawSubjectPublicKeyInfo)))
	}
	return hashes, nil
}
