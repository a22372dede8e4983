package inventory

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/bearer"
	"github.com/countersign/countersign/worker/evidence/network"
	"github.com/countersign/countersign/worker/policy"
)

const (
	requestTimeout = 3 * time.Second
	maxHeaderBytes = 16 << 10
	maxBodyBytes   = 64 << 10
)

// client implements the protocol in docs/inventory.md. It reads the token for each request and the CA for each
// connection, so that both can be rotated.
type client struct {
	endpoint  policy.InventoryEndpoint
	dialer    network.Dialer
	transport *http.Transport
}

func newClient(endpoint policy.InventoryEndpoint, dialer network.Dialer) *client {
	c := &client{endpoint: endpoint, dialer: dialer}
	c.transport = &http.Transport{
		DialTLSContext: c.dialTLS, MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConnsPerHost: maxConcurrentRequests, IdleConnTimeout: 30 * time.Second,
	}
	return c
}

// validateFiles returns an error if the token file or the CA file is unreadable or invalid.
func (c *client) validateFiles() error {
	_, tokenErr := c.readToken()
	_, caErr := c.readCA()
	return errors.Join(tokenErr, caErr)
}

func (c *client) readToken() (string, error) {
	if c.endpoint.TokenFile == "" {
		return "", nil
	}
	return bearer.ReadToken(c.endpoint.TokenFile)
}

// readCA returns nil, which selects the system's roots, if there is no CA file.
func (c *client) readCA() (*x509.CertPool, error) {
	if c.endpoint.CAFile == "" {
		return nil, nil
	}
	text, err := os.ReadFile(c.endpoint.CAFile)
	if err != nil {
		return nil, fmt.Errorf("read CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("invalid CA file %s: expected a PEM certificate", c.endpoint.CAFile)
	}
	return roots, nil
}

func (c *client) dialTLS(ctx context.Context, protocol, address string) (net.Conn, error) {
	roots, err := c.readCA()
	if err != nil {
		return nil, err
	}
	// http.Transport continues a dial after its request is canceled, so the request's deadline does not apply.
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := c.dialer.Dial(ctx, protocol, address)
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address)
	secured := tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: host, MinVersion: tls.VersionTLS12})
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return secured, nil
}

// getMachine returns the machine of node, or nil if the inventory responds with status 404.
func (c *client) getMachine(ctx context.Context, node string) (*events.Machine, error) {
	// url.PathEscape does not escape the path segments "." and "..".
	if !events.IsValidNodeName(node) {
		return nil, fmt.Errorf("invalid node name %q: expected a DNS subdomain", events.TruncateName(node))
	}
	token, err := c.readToken()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, fmt.Errorf("timed out after %s", requestTimeout))
	defer cancel()
	machine, err := c.sendRequest(ctx, node, token)
	if err == nil {
		return machine, nil
	}
	// net/http quotes a malformed response in its error, and a server can echo the Authorization header.
	message := err.Error()
	if token != "" {
		message = strings.NewReplacer(token, "[token]", strings.Trim(fmt.Sprintf("%q", token), `"`), "[token]").
			Replace(message)
	}
	return nil, errors.New(events.QuoteUnprintable(events.Truncate(message, 256)))
}

func (c *client) sendRequest(ctx context.Context, node, token string) (*events.Machine, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.endpoint.URL+"/"+url.PathEscape(node), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "countersign")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.transport.RoundTrip(request) // unlike http.Client, it follows no redirect
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes+1))
	switch status := response.StatusCode; {
	case status == http.StatusNotFound:
		return nil, nil
	case status/100 == 3:
		return nil, fmt.Errorf("status %d: redirects are not followed", status)
	case status != http.StatusOK:
		return nil, fmt.Errorf("status %d %s: expected 200 or 404", status, http.StatusText(status))
	case err != nil || ctx.Err() != nil:
		return nil, fmt.Errorf("read inventory response: %w", cmp.Or(context.Cause(ctx), err))
	case len(body) > maxBodyBytes:
		return nil, fmt.Errorf("inventory response exceeds %d KiB", maxBodyBytes>>10)
	}
	machine, err := parseMachine(body, node)
	if err != nil {
		return nil, fmt.Errorf("invalid inventory response: %w", err)
	}
	return machine, nil
}

// parseMachine validates a response body. Its errors name the field, and never quote the body.
func parseMachine(body []byte, node string) (*events.Machine, error) {
	var response struct {
		Name      string   `json:"name"`
		Created   string   `json:"created"`
		Addresses []string `json:"addresses"`
		Deleting  bool     `json:"deleting"`
	}
	if json.Unmarshal(body, &response) != nil {
		return nil, errors.New("expected one JSON object with the strings name and created, and the list of " +
			"strings addresses")
	}
	created, err := time.Parse(time.RFC3339, response.Created)
	switch {
	case events.CanonicalizeName(response.Name) != node:
		return nil, fmt.Errorf("field name does not match the requested node %q", node)
	case err != nil || created.Year() < 1970 || created.UTC().Year() > 9999:
		return nil, errors.New("field created is not an RFC 3339 time such as 2027-01-08T17:00:00Z")
	case response.Addresses == nil:
		return nil, errors.New("field addresses is missing")
	}
	for i, address := range response.Addresses {
		if _, err := netip.ParseAddr(address); err != nil && !policy.IsHostName(events.CanonicalizeName(address)) {
			return nil, fmt.Errorf("addresses[%d] is not an IP address or a DNS name", i)
		}
	}
	return &events.Machine{
		Name: node, Created: created.UTC(), Addresses: events.CanonicalizeNames(response.Addresses, nil),
		Deleting: response.Deleting,
	}, nil
}
