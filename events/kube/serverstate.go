package kube

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
)

// serverState is the API server's certificate, clock and availability, as observed in its responses.
type serverState struct {
	mu          sync.Mutex
	certificate *x509.Certificate
	// names accumulates the SANs of all certificates, because each server behind a load balancer has its own.
	names          []string
	dateHeader     string
	dateReceivedAt time.Time
	// unavailable is true from a failed request until the next response, which sets recoveredAt.
	unavailable bool
	recoveredAt time.Time
}

func (s *serverState) recordOutage() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unavailable = true
}

func (s *serverState) recordResponse(r *http.Response) {
	s.recordCertificate(r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dateHeader = r.Header.Get("Date")
	s.dateReceivedAt = time.Now()
	if s.unavailable {
		s.unavailable = false
		s.recoveredAt = s.dateReceivedAt
	}
}

func (s *serverState) recordCertificate(r *http.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && r.TLS.PeerCertificates[0] != s.certificate {
		s.certificate = r.TLS.PeerCertificates[0]
		s.names = events.CanonicalizeNames(slices.Concat(s.names, s.certificate.DNSNames), s.certificate.IPAddresses)
	}
}

// RefreshServerNames reads the API server's certificate on a new connection. A server that reloads its certificate does
// not close existing connections, and a load balancer may route a new connection to another server.
func (c *Client) RefreshServerNames(ctx context.Context) error {
	address := c.REST().Get().AbsPath("/version").URL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := c.unpooledClient.Do(request)
	if err != nil {
		return err
	}
	c.recordCertificate(response)
	return response.Body.Close()
}

// ServerNames returns the DNS names and IP addresses in the API server's certificates. The slice must not be modified.
func (s *serverState) ServerNames() ([]string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.certificate == nil {
		return nil, errors.New("the API server presented no TLS certificate, so its SANs cannot be reserved: " +
			"use an https URL")
	}
	return s.names, nil
}

func (s *serverState) hasServerNameUnder(domain string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.names, func(name string) bool { return strings.HasSuffix(name, "."+domain) })
}

// AvailableFor returns the time since the API server's last outage. Every request updates it, because client-go's
// retries hide many outages from an informer.
func (s *serverState) AvailableFor() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unavailable {
		return 0
	}
	return time.Since(s.recoveredAt)
}

// Now returns the API server's time, accurate to one second, so that local clock skew can't make a Lease look expired.
func (s *serverState) Now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	date, err := http.ParseTime(s.dateHeader)
	if err != nil {
		return time.Now()
	}
	return date.Add(time.Since(s.dateReceivedAt))
}
