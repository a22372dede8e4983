package kubelet_test

import (
	"crypto/tls"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evidence/kubelet"
)

// startServer serves TLS handshakes with config on a loopback port until the test ends, and returns its address.
func startServer(tb testing.TB, config *tls.Config) string {
	tb.Helper()
	listener := sample.Must(tls.Listen("tcp", "127.0.0.1:0", config))
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.(*tls.Conn).HandshakeContext(tb.Context()) // the client reports a failure
			_ = conn.Close()
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

func assertServesCertificate(tb testing.TB, address string, expected *tls.Certificate) {
	tb.Helper()
	conn := sample.Must(new(net.Dialer).DialContext(tb.Context(), "tcp", address))
	if chain, err := kubelet.ReadCertificates(tb.Context(), conn); err != nil || !chain[0].Equal(expected.Leaf) {
		tb.Errorf("read %d certificates with error %v, expected the server's certificate", len(chain), err)
	}
}

func TestReadCertificatesSupportsEachKeyExchange(t *testing.T) {
	certificate := fake.NewAuthority().IssueCertificate("system:node:n", time.Hour)
	for _, curve := range []tls.CurveID{
		tls.X25519MLKEM768, tls.SecP256r1MLKEM768, tls.SecP384r1MLKEM1024,
		tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521,
	} {
		t.Run(curve.String(), func(t *testing.T) {
			address := startServer(t, &tls.Config{
				Certificates: []tls.Certificate{*certificate}, CurvePreferences: []tls.CurveID{curve},
			})
			assertServesCertificate(t, address, certificate)
		})
	}
}

// BenchmarkReadCertificates measures both sides of one handshake.
func BenchmarkReadCertificates(b *testing.B) {
	certificate := fake.NewAuthority().IssueCertificate("system:node:n", time.Hour)
	address := startServer(b, &tls.Config{Certificates: []tls.Certificate{*certificate}})
	for b.Loop() {
		assertServesCertificate(b, address, certificate)
	}
}
