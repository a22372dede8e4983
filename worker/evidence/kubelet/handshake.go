// Package kubelet probes an address with a TLS handshake to identify the kubelet that listens there.
package kubelet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/evidence/network"
)

// DefaultPort is the kubelet's default HTTPS port.
const DefaultPort = 10250

// Options configure how kubelets are probed.
type Options struct {
	// Port is never read from a Node: a kubelet could report a NodePort, which is open on every node's address.
	Port int
	// CAFile or CAConfigMap (NAMESPACE/NAME) has the kubelet CA, if it differs from the kubeconfig's CA.
	CAFile, CAConfigMap string
}

// keyExchanges is Go's default set. With an explicit set, the client does not generate a P-384 key share in advance,
// which takes a third of its CPU time for a handshake. A server that requires P-384 still requests it.
var keyExchanges = []tls.CurveID{
	tls.X25519MLKEM768, tls.SecP256r1MLKEM768, tls.SecP384r1MLKEM1024,
	tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521,
}

// ReadCertificates performs a TLS handshake on conn, closes it, and returns the peer's chain. It sends no credential
// and no request. The peer has proved possession of the leaf's key, but the chain is not verified.
func ReadCertificates(ctx context.Context, conn net.Conn) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, network.DialTimeout)
	defer cancel()
	client := tls.Client(conn, &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // The caller verifies the chain, and no data is sent.
		MinVersion:         tls.VersionTLS12,
		CurvePreferences:   keyExchanges,
	})
	defer func() { _ = client.Close() }()
	if err := client.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("TLS handshake with %s failed: %w", conn.RemoteAddr(), err)
	}
	return client.ConnectionState().PeerCertificates, nil
}

// probeTarget performs one handshake with the address of t.
func (p *Prober) probeTarget(ctx context.Context, t target) events.ProbeResult {
	result := events.ProbeResult{Address: t.address, Port: t.port}
	roots, err := p.config.CA.loadRoots(ctx)
	if err != nil {
		result.Result = events.ProbeSkipped
		result.Detail = events.Truncate(err.Error(), 256)
		return result
	}
	dialCtx, cancel := context.WithTimeout(ctx, network.DialTimeout)
	defer cancel()
	conn, err := p.config.Dialer.Dial(dialCtx, "tcp", net.JoinHostPort(t.address, strconv.Itoa(result.Port)))
	if err != nil {
		result.Result = events.ProbeNoResponse
		if ctx.Err() != nil || isLocalFailure(err) {
			result.Result = events.ProbeSkipped
			result.Detail = "this process could not open a socket"
		}
		return result
	}
	chain, err := ReadCertificates(ctx, conn)
	switch {
	case isMissingCertificate(err):
		result.Result = events.ProbeNoCertificate
	case err != nil:
		result.Result = events.ProbeOtherResponse
		result.Detail = "a server that failed the TLS handshake"
	default:
		identifyPeer(&result, chain, roots, p.config.Client.Now())
	}
	if result.Node != t.node {
		result.Names = nil
	}
	return result
}

// isLocalFailure reports whether err is local socket exhaustion, which is no evidence about the remote address.
func isLocalFailure(err error) bool {
	syscallErr, ok := errors.AsType[*os.SyscallError](err)
	return ok && syscallErr.Syscall == "socket" && !errors.Is(err, syscall.EAFNOSUPPORT)
}

// isMissingCertificate reports whether err is the TLS alert that a kubelet sends until it has a serving certificate.
func isMissingCertificate(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error" && alert.Err.Error() == "tls: internal error"
}

func identifyPeer(result *events.ProbeResult, chain []*x509.Certificate, roots *x509.CertPool, now time.Time) {
	leaf := chain[0]
	result.Result = events.ProbeOtherResponse
	switch node := events.ParseHolder(leaf.Subject.CommonName).Node; {
	case !isSignedBy(roots, chain, now, x509.ExtKeyUsageServerAuth):
		result.Detail = "a certificate not signed by the kubelet CA"
	case node == "" || !slices.Contains(leaf.Subject.Organization, "system:nodes"):
		result.Detail = "a certificate whose subject is not a node"
	default:
		result.Result = events.ProbeSigned
		result.Node = node
		result.Expired = now.After(leaf.NotAfter)
		result.Names = events.CanonicalizeNames(leaf.DNSNames, leaf.IPAddresses)
	}
}
