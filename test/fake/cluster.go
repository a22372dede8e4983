// Package fake is an in-memory cluster for unit tests: an API server, a signer and kubelets, with a real embedded NATS
// server. It runs in a testing/synctest bubble, so it uses a fake clock and opens no socket.
package fake

import (
	"context"
	"crypto"
	"errors"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

// Cluster is the fake cluster of one test.
type Cluster struct {
	*APIServer
	Network *Network
	CA      *Authority

	t    *testing.T
	keys map[string]crypto.Signer // by CSR name
	// ExternalRecord, if set before the first process starts, stores the record in JetStream instead of SQLite.
	ExternalRecord bool

	nats     *server.Server
	stateDir string
}

// The resolver's first lookup creates process-wide channels, which must not belong to a synctest bubble.
var prepareResolver = sync.OnceFunc(func() {
	failDial := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
	_, _ = (&net.Resolver{PreferGo: true, Dial: failDial}).LookupHost(context.Background(), "a.invalid.")
})

// Run runs test on a new Cluster. Tests that call it must not run in parallel.
func Run(t *testing.T, test func(*testing.T, *Cluster)) {
	t.Helper()
	prepareResolver()
	// nats.go pools its timers, and a timer cannot be used outside its bubble. Two GC cycles empty a sync.Pool.
	defer runtime.GC()
	defer runtime.GC()
	runtime.GC()
	runtime.GC()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // lets remaining timers expire
		c := &Cluster{APIServer: newAPIServer(), Network: newNetwork(), CA: NewAuthority(), t: t}
		t.Cleanup(c.watches.Wait)
		t.Cleanup(c.Network.servers.Wait)
		c.keys = map[string]crypto.Signer{}
		c.SetAPIServerNames(sample.APIServerNames...)
		c.Put(ServiceCIDRs, &networkingv1.ServiceCIDR{
			Name: "kubernetes",
			Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{sample.ServiceRange}},
		})
		test(t, c)
	})
}

// AdvanceClock advances the fake clock by d, and returns when every goroutine is blocked.
func (c *Cluster) AdvanceClock(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// SetAPIServerNames sets the SANs of the API server's certificate.
func (c *Cluster) SetAPIServerNames(names ...string) {
	served := c.CA.IssueCertificate("apiserver", time.Hour, names...)
	c.withLock(func() { c.certificate = served.Leaf })
}

// NewClient returns a new client. wrap, if not nil, wraps its transport.
func (c *Cluster) NewClient(wrap func(http.RoundTripper) http.RoundTripper) *kube.Client {
	config := &rest.Config{Host: "https://api.invalid", CAData: c.CA.PEM()}
	config.Wrap(func(http.RoundTripper) http.RoundTripper { return c.APIServer })
	config.Wrap(wrap)
	return sample.Must(kube.NewClient(config))
}

// AddNode creates or replaces a Node, and returns when every cache has it.
func (c *Cluster) AddNode(n sample.Node) sample.Node {
	c.Put(Nodes, n.Build())
	synctest.Wait()
	return n
}

// RenewLease renews the Lease of node, as a kubelet whose clock is behind by skew.
func (c *Cluster) RenewLease(node string, skew time.Duration) {
	c.Put(Leases, &coordinationv1.Lease{
		Name: node, ManagedFields: []metav1.ManagedFieldsEntry{{Time: new(metav1.Now())}},
		Spec: coordinationv1.LeaseSpec{
			LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(-skew))),
		},
	})
}

// SubmitCSR creates a CSR with name.
func (c *Cluster) SubmitCSR(name string, r sample.Request) *kube.CSR {
	r.Name = name
	csr, key := r.Build()
	c.keys[name] = key
	c.Put(CSRs, csr)
	return c.GetCSR(name)
}

func (c *Cluster) getStoredCSR(name string) (found *certv1.CertificateSigningRequest) {
	c.withLock(func() { found = c.objects[CSRs][name].(*certv1.CertificateSigningRequest).DeepCopy() })
	return found
}

// GetCSR returns the stored CSR with name.
func (c *Cluster) GetCSR(name string) *kube.CSR { return kube.TrimCSR(c.getStoredCSR(name)) }

// SetCondition adds a condition of type t to a CSR, as another client would.
func (c *Cluster) SetCondition(name string, t certv1.RequestConditionType) {
	c.SetConditionWithReason(name, t, "ManuallyApproved")
}

// SetConditionWithReason is SetCondition with a reason.
func (c *Cluster) SetConditionWithReason(name string, t certv1.RequestConditionType, reason string) {
	condition := certv1.CertificateSigningRequestCondition{Type: t, Status: corev1.ConditionTrue, Reason: reason}
	c.Put(CSRs, withCondition(c.getStoredCSR(name), condition, "kubectl"))
}

func withCondition(
	csr *certv1.CertificateSigningRequest, condition certv1.CertificateSigningRequestCondition, manager string,
) *certv1.CertificateSigningRequest {
	csr = csr.DeepCopy()
	condition.LastUpdateTime = metav1.Now()
	csr.Status.Conditions = append(csr.Status.Conditions, condition)
	csr.ManagedFields = append(csr.ManagedFields, metav1.ManagedFieldsEntry{Manager: manager, Subresource: "approval"})
	return csr
}

// SetCertificate sets status.certificate of a CSR to text, which need not be valid.
func (c *Cluster) SetCertificate(name string, text []byte) {
	csr := c.getStoredCSR(name)
	csr.Status.Certificate = text
	csr.ManagedFields = append(csr.ManagedFields, metav1.ManagedFieldsEntry{
		Subresource: "status", Time: new(metav1.Now()),
	})
	c.Put(CSRs, csr)
}

// SignCSR issues the certificate of an approved CSR, and returns it with its private key.
func (c *Cluster) SignCSR(name string) *Certificate {
	c.t.Helper()
	csr := c.getStoredCSR(name)
	if kube.TrimCSR(csr).Stage() != events.CSRApproved {
		c.t.Fatalf("request %s is not approved: %s", name, c.FormatHistory(name))
	}
	request := sample.Must(events.ParseRequest(csr.Spec.Request))
	issued := c.CA.signRequest(request, c.keys[name], 365*24*time.Hour,
		slices.Contains(csr.Spec.Usages, certv1.UsageServerAuth))
	c.SetCertificate(name, encodePEM(issued.Leaf))
	return issued
}

// ListEventReasons returns the sorted reasons of the Kubernetes Events for a CSR.
func (c *Cluster) ListEventReasons(name string) (reasons []string) {
	for _, object := range c.List(Events) {
		if event := object.(*corev1.Event); event.InvolvedObject.Name == name {
			reasons = append(reasons, event.Reason)
		}
	}
	slices.Sort(reasons)
	return reasons
}
