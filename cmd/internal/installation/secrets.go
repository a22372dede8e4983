package installation

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

const (
	// passwordKey is the AuditSecret's key for the auditor's password.
	passwordKey = "password"
	// createdKey is the PeersSecret's key for the time at which it was populated.
	createdKey = "began"
	// peerName is the name that replicas verify in each other's certificate.
	peerName = "peer.countersign.internal"
)

// ensureSecret returns a Secret's data, and first generates it if key is missing. Credentials are generated here so
// that no rendered manifest contains one. If pods race, the first write wins.
func ensureSecret(
	ctx context.Context, client *kube.Client, namespace, name, key string, generate func() (map[string][]byte, error),
) (map[string][]byte, error) {
	secrets := client.Secrets(namespace)
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && len(secret.Data[key]) == 0 {
		desired := &corev1.Secret{Name: name}
		if desired.Data, err = generate(); err == nil {
			secret, err = kube.ApplyObject(ctx, secrets, desired, kube.NewUniqueFieldManager())
		}
		if apierrors.IsConflict(err) {
			secret, err = secrets.Get(ctx, name, metav1.GetOptions{})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("get or create Secret %s/%s: %w", namespace, name, err)
	}
	return secret.Data, nil
}

// EnsureAuditPassword returns the password in the AuditSecret, and generates it if it is missing.
func EnsureAuditPassword(ctx context.Context, client *kube.Client, namespace string) (string, error) {
	data, err := ensureSecret(ctx, client, namespace, deploy.AuditSecret, passwordKey,
		func() (map[string][]byte, error) { return map[string][]byte{passwordKey: []byte(rand.Text())}, nil })
	if err == nil && len(data[passwordKey]) < 16 {
		err = fmt.Errorf("invalid Secret %s/%s: key %s must have at least 16 characters", namespace, deploy.AuditSecret,
			passwordKey)
	}
	return string(data[passwordKey]), err
}

// PeerIdentity is the certificate that all of an installation's replicas serve. The auditor cannot read its key, and so
// cannot impersonate a replica.
type PeerIdentity struct {
	Certificate tls.Certificate
	Created     time.Time
	roots       *x509.CertPool
}

// EnsurePeerIdentity returns the identity in the PeersSecret, and generates it if the Secret is empty.
func EnsurePeerIdentity(ctx context.Context, client *kube.Client, namespace string) (*PeerIdentity, error) {
	service := deploy.AuditSecret + "." + namespace + ".svc" // the Service has the Secret's name
	data, err := ensureSecret(ctx, client, namespace, deploy.PeersSecret, corev1.TLSCertKey,
		func() (map[string][]byte, error) {
			chain, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{
				Host: peerName, AlternateDNS: []string{service, service + ".cluster.local"},
				MaxAge: 100 * 365 * 24 * time.Hour,
			})
			created, _ := time.Now().MarshalText()
			return map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key, createdKey: created}, err
		})
	if err != nil {
		return nil, err
	}
	identity := &PeerIdentity{roots: x509.NewCertPool()}
	identity.roots.AppendCertsFromPEM(data[corev1.TLSCertKey])
	identity.Certificate, err = tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err = errors.Join(err, identity.Created.UnmarshalText(data[createdKey])); err != nil {
		return nil, fmt.Errorf("invalid Secret %s/%s: %w: clear its data and restart the pods", namespace,
			deploy.PeersSecret, err)
	}
	return identity, nil
}
