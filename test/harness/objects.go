package harness

import (
	"context"
	"fmt"
	"net/http"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

type requesterKey struct{}

type impersonatingTransport struct{ next http.RoundTripper }

func (a impersonatingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	spec := r.Context().Value(requesterKey{}).(*certv1.CertificateSigningRequestSpec)
	return transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: spec.Username,
		Groups: spec.Groups}, a.next).RoundTrip(r)
}

// newImpersonatingClient returns a client that impersonates the requester in each call's context, over one shared
// connection.
func newImpersonatingClient(admin Client) *kube.Client {
	config := rest.CopyConfig(admin.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return impersonatingTransport{next} })
	return Must(kube.NewClient(config))
}

// CSRs returns the administrator's CSR client.
func (c *Cluster) CSRs() certclient.CertificateSigningRequestInterface {
	return c.Admin.CertificatesV1().CertificateSigningRequests()
}

// CreateCSR creates csr, impersonating the user and groups in its spec.
func (c *Cluster) CreateCSR(
	csr *certv1.CertificateSigningRequest, dryRun ...string,
) (*certv1.CertificateSigningRequest, error) {
	ctx := context.WithValue(c.Ctx, requesterKey{}, &csr.Spec)
	return c.impersonatingClient.CSRs().Create(ctx, csr, metav1.CreateOptions{DryRun: dryRun})
}

// SubmitCSR builds and creates a CSR, and panics if the API server rejects it.
func (c *Cluster) SubmitCSR(r sample.Request) *certv1.CertificateSigningRequest {
	csr, _ := r.Build()
	return Must(c.CreateCSR(csr))
}

// GetCSR reads the named CSR from the API server.
func (c *Cluster) GetCSR(name string) *kube.CSR {
	return kube.TrimCSR(Must(c.CSRs().Get(c.Ctx, name, metav1.GetOptions{})))
}

// ListCSRs lists all CSRs.
func (c *Cluster) ListCSRs() []*kube.CSR {
	list := Must(c.CSRs().List(c.Ctx, metav1.ListOptions{}))
	all := make([]*kube.CSR, len(list.Items))
	for i := range list.Items {
		all[i] = kube.TrimCSR(&list.Items[i])
	}
	return all
}

// GetCSRState returns "approved", "denied" or "pending", according to the conditions of csr.
func GetCSRState(csr *kube.CSR) string {
	switch {
	case csr.Condition(certv1.CertificateDenied) != nil:
		return "denied"
	case csr.Condition(certv1.CertificateApproved) != nil:
		return "approved"
	}
	return "pending"
}

// WaitForState waits until the named CSR is in this state.
func (c *Cluster) WaitForState(name, state string) {
	c.WaitUntil(fmt.Sprintf("CSR %q to be %s", name, state), func() bool {
		return GetCSRState(c.GetCSR(name)) == state
	})
}

// AddNode creates a Node, or replaces it if it exists.
func (c *Cluster) AddNode(n sample.Node) sample.Node {
	nodes := c.Admin.CoreV1().Nodes()
	_, err := nodes.Create(c.Ctx, n.Build(), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		Must(nodes.Update(c.Ctx, n.Build(), metav1.UpdateOptions{}))
		_, err = nodes.UpdateStatus(c.Ctx, n.Build(), metav1.UpdateOptions{})
	}
	CheckError(err)
	return n
}

// AddNodes creates count numbered Nodes, starting at index first.
func (c *Cluster) AddNodes(prefix string, first, count int) []sample.Node {
	nodes := make([]sample.Node, count)
	RunParallel(count, 32, func(i int) { nodes[i] = c.AddNode(sample.NewNumberedNode(prefix, first+i)) })
	return nodes
}

// RenewLease renews a node's Lease with a duration of seconds.
func (c *Cluster) RenewLease(node string, seconds int32) error {
	return c.RenewLeaseAt(node, seconds, time.Now())
}

// RenewLeaseAt creates or updates a node's Lease with this duration and renewTime.
func (c *Cluster) RenewLeaseAt(node string, seconds int32, renewTime time.Time) error {
	leases := c.Admin.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(c.Ctx, node, metav1.GetOptions{})
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &node, LeaseDurationSeconds: &seconds, RenewTime: new(metav1.NewMicroTime(renewTime)),
	}
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(c.Ctx, &coordinationv1.Lease{Name: node, Spec: spec},
			metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = spec
		_, err = leases.Update(c.Ctx, lease, metav1.UpdateOptions{})
	}
	return err
}
