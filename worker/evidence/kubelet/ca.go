package kubelet

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence/network"
)

// caTTL is short, because the CA can be rotated while the service runs.
const caTTL = 30 * time.Second

// CA is the certificate authority that signs kubelet serving certificates. It is loaded on demand.
type CA struct {
	client  *kube.Client
	options Options

	mu     sync.Mutex
	roots  *x509.CertPool
	err    error
	expiry time.Time
}

// NewCA returns the CA that options select. It fails if options name a bundle that cannot be loaded.
func NewCA(ctx context.Context, client *kube.Client, options Options) (*CA, error) {
	c := &CA{client: client, options: options}
	if c.getBundleName() == "" {
		return c, nil
	}
	_, err := c.loadRoots(ctx)
	return c, err
}

// HasSigned reports whether the CA signed chain[0], even if that certificate has expired.
func (c *CA) HasSigned(ctx context.Context, chain []*x509.Certificate) (bool, error) {
	roots, err := c.loadRoots(ctx)
	return err == nil && isSignedBy(roots, chain, c.client.Now(), x509.ExtKeyUsageServerAuth), err
}

// HasSignedClient is HasSigned for a client certificate.
func (c *CA) HasSignedClient(ctx context.Context, chain []*x509.Certificate) (bool, error) {
	roots, err := c.loadRoots(ctx)
	return err == nil && isSignedBy(roots, chain, c.client.Now(), x509.ExtKeyUsageClientAuth), err
}

// getBundleName returns the configured ConfigMap or file, or "" for the kubeconfig's CA.
func (c *CA) getBundleName() string { return cmp.Or(c.options.CAConfigMap, c.options.CAFile) }

func (c *CA) loadRoots(ctx context.Context) (*x509.CertPool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.expiry) {
		return c.roots, c.err
	}
	bundle, err := c.readBundle(ctx)
	c.roots = x509.NewCertPool()
	if found := c.roots.AppendCertsFromPEM(bundle); err == nil && !found && c.getBundleName() != "" {
		err = fmt.Errorf("%s contains no PEM certificate", c.getBundleName())
	}
	c.err = nil
	c.expiry = time.Now().Add(caTTL)
	if err != nil {
		c.err = fmt.Errorf("load kubelet CA: %w", err)
		c.expiry = time.Now().Add(time.Second)
	}
	return c.roots, c.err
}

// readBundle returns an empty bundle for a kubeconfig that uses the system roots, which must not authenticate a
// kubelet.
func (c *CA) readBundle(ctx context.Context) (bundle []byte, _ error) {
	if namespace, name, found := strings.Cut(c.options.CAConfigMap, "/"); found {
		ctx, cancel := context.WithTimeout(ctx, network.DialTimeout)
		defer cancel()
		configMap, err := c.client.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for _, value := range configMap.Data {
			bundle = append(bundle, value+"\n"...)
		}
		return bundle, nil
	}
	if file := cmp.Or(c.options.CAFile, c.client.Config.CAFile); file != "" {
		return os.ReadFile(file)
	}
	return c.client.Config.CAData, nil
}

// isSignedBy verifies an expired chain as of its NotAfter, because it still identifies the holder of the key.
func isSignedBy(roots *x509.CertPool, chain []*x509.Certificate, now time.Time, usage x509.ExtKeyUsage) bool {
	options := x509.VerifyOptions{
		Roots: roots, Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
	}
	if now.After(chain[0].NotAfter) {
		options.CurrentTime = chain[0].NotAfter
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}
