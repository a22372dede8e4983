// Package network opens the connections to kubelets and DNS servers.
package network

import (
	"cmp"
	"context"
	"net"
	"time"
)

// DialTimeout bounds a TCP connection to a kubelet, and separately its TLS handshake.
const DialTimeout = 2 * time.Second

// Dialer replaces net.Dialer.DialContext. The nil Dialer uses the host's network.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Dial connects to address.
func (d Dialer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if d != nil {
		return d(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// NewResolver returns a resolver that queries server, or the system's DNS servers if server is empty.
func (d Dialer) NewResolver(server string) *net.Resolver {
	return &net.Resolver{
		StrictErrors: true, PreferGo: server != "" || d != nil,
		Dial: func(ctx context.Context, network, defaultServer string) (net.Conn, error) {
			return d.Dial(ctx, network, cmp.Or(server, defaultServer))
		},
	}
}
