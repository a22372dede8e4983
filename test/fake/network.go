package fake

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"

	"github.com/countersign/countersign/test/sample"
)

// Network simulates kubelets and a DNS server. Connections to any other address time out.
type Network struct {
	mu       sync.Mutex
	kubelets map[string]*Certificate // by host:port
	records  map[string]string
	dialed   []string
	servers  sync.WaitGroup
}

func newNetwork() *Network {
	return &Network{kubelets: map[string]*Certificate{}, records: map[string]string{}}
}

// StartListener starts a kubelet at address (host:port). With a nil certificate it fails each handshake, as a
// real kubelet does.
func (n *Network) StartListener(address string, c *Certificate) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.kubelets[address] = c
}

// StopListener removes the kubelet at address.
func (n *Network) StopListener(address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.kubelets, address)
}

// AddDNSRecord adds an A record for name. If address is empty, queries for name time out.
func (n *Network) AddDNSRecord(name, address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.records[name+"."] = address
}

// ListDialedAddresses returns each dialed host:port, excluding DNS.
func (n *Network) ListDialedAddresses() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.dialed)
}

// Dial replaces net.Dialer.DialContext.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	if strings.HasSuffix(address, ":53") {
		client, server := net.Pipe()
		n.servers.Go(func() { n.serveDNSQuery(&dns.Conn{Conn: server}) })
		return client, nil
	}
	n.mu.Lock()
	certificate, isListening := n.kubelets[address]
	n.dialed = append(n.dialed, address)
	n.mu.Unlock()
	if !isListening {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	client, server := net.Pipe()
	n.servers.Go(func() {
		defer func() { _ = server.Close() }()
		_, _ = io.Copy(io.Discard, tls.Server(server, &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*Certificate, error) {
				if certificate == nil {
					return nil, errors.New("no serving certificate available for the kubelet")
				}
				return certificate, nil
			},
		}))
	})
	return client, nil
}

func (n *Network) serveDNSQuery(conn *dns.Conn) {
	query, err := conn.ReadMsg()
	if err != nil {
		return
	}
	question := query.Question[0]
	response := new(dns.Msg).SetReply(query)
	response.Authoritative = true
	n.mu.Lock()
	address, found := n.records[question.Name]
	n.mu.Unlock()
	switch {
	case !found:
		response.Rcode = dns.RcodeNameError
	case address == "":
		return
	case question.Qtype == dns.TypeA:
		response.Answer = []dns.RR{sample.Must(dns.NewRR(question.Name + " A " + address))}
	}
	_ = conn.WriteMsg(response)
}
