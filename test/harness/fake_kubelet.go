package harness

import (
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/test/sample"
)

// FakeKubelet emulates any number of kubelets. At each node's address, it serves /healthz with the newest certificate
// issued to that node.
type FakeKubelet struct {
	Port    int32
	cluster *Cluster

	mu   sync.Mutex
	keys map[string][]pendingKey // by address, oldest first
}

type pendingKey struct {
	csrName string
	key     crypto.Signer
}

// NewFakeKubelet listens on a new port of a local IP address, or of all addresses in the namespace if address is empty.
func NewFakeKubelet(c *Cluster, address string) *FakeKubelet {
	return NewFakeKubeletAt(c, address, AllocatePort())
}

// NewFakeKubeletAt listens on address and port.
func NewFakeKubeletAt(c *Cluster, address string, port int) *FakeKubelet {
	if address == "" {
		CheckError(CheckIsolation())
	}

	s := &FakeKubelet{Port: int32(port), cluster: c, keys: map[string][]pendingKey{}}
	server := &http.Server{
		Handler:   http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }),
		TLSConfig: &tls.Config{GetCertificate: s.getCertificate, MinVersion: tls.VersionTLS12},
		ErrorLog:  log.New(io.Discard, "", 0), ReadHeaderTimeout: WaitTimeout,
	}
	listener := Must(net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(port))))
	c.StartTask(func() { _ = server.ServeTLS(listener, "", "") })
	c.AddCleanup(func() { _ = server.Close() })
	return s
}

// RegisterNode creates a Node whose kubelet endpoint is the fake kubelet's port.
func (s *FakeKubelet) RegisterNode(n sample.Node) sample.Node {
	n.Port = s.Port
	return s.cluster.AddNode(n)
}

// RequestCertificate creates a serving CSR with this name for n, and retains its private key.
func (s *FakeKubelet) RequestCertificate(n sample.Node, name string) (*certv1.CertificateSigningRequest, error) {
	r := n.NewServingRequest()
	r.Name = name
	csr, key := r.Build()
	csr.GenerateName = "csr-" // as a kubelet sets it; without it the API server tracks no field managers
	s.mu.Lock()
	s.keys[r.IPs[0]] = append(s.keys[r.IPs[0]], pendingKey{name, key})
	s.mu.Unlock()
	return s.cluster.CreateCSR(csr)
}

func (s *FakeKubelet) getCertificate(hello *tls.ClientHelloInfo) (served *tls.Certificate, err error) {
	s.mu.Lock()
	keys := s.keys[hello.Conn.LocalAddr().(*net.TCPAddr).IP.String()]
	s.mu.Unlock()
	for _, key := range slices.Backward(keys) {
		err = CatchFailure(func() {
			issued := Must(s.cluster.GetCSR(key.csrName).ParseCertificate())
			served = &tls.Certificate{Certificate: [][]byte{issued.Raw}, PrivateKey: key.key}
		})
		if err == nil {
			return served, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("no certificate issued for %s", hello.Conn.LocalAddr()), err)
}
