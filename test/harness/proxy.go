package harness

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy is a TCP proxy that can add latency, drop connections or pause traffic.
type Proxy struct {
	Address string

	listener             net.Listener
	disconnected, paused atomic.Bool
	connections          sync.Map // the keys are net.Conn values
}

// NewProxy forwards a new loopback address to target, and adds roundTrip of latency.
func (r *Harness) NewProxy(target string, roundTrip time.Duration) *Proxy {
	return r.NewProxyAt(AllocateAddress(), target, roundTrip)
}

// NewProxyAt forwards address to target, and adds roundTrip of latency.
func (r *Harness) NewProxyAt(address, target string, roundTrip time.Duration) *Proxy {
	proxy := &Proxy{Address: address}
	listener := Must(net.Listen("tcp", proxy.Address))
	proxy.listener = listener
	r.AddCleanup(proxy.Close)
	r.StartTask(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			r.StartTask(func() { proxy.forwardTraffic(server, client, roundTrip/2) })
			r.StartTask(func() { proxy.forwardTraffic(client, server, roundTrip/2) })
		}
	})
	return proxy
}

// Disconnect closes all open connections, and closes new connections until the proxy is resumed.
func (r *Proxy) Disconnect() {
	r.disconnected.Store(true)
	r.paused.Store(false)
	for conn := range r.connections.Range {
		_ = conn.(net.Conn).Close()
	}
}

// Close closes the listener and all connections.
func (r *Proxy) Close() {
	_ = r.listener.Close()
	r.Disconnect()
}

// Pause buffers all traffic until the proxy is resumed, and keeps connections open.
func (r *Proxy) Pause() { r.paused.Store(true) }

// Resume resumes forwarding after a disconnect or a pause.
func (r *Proxy) Resume() {
	r.disconnected.Store(false)
	r.paused.Store(false)
}

func (r *Proxy) forwardTraffic(to, from net.Conn, delay time.Duration) {
	r.connections.Store(from, nil)
	defer r.connections.Delete(from)
	type packet struct {
		data         []byte
		deliveryTime time.Time
	}
	packets := make(chan packet, 4096)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer close(packets)
	writing.Go(func() {
		for p := range packets {
			time.Sleep(time.Until(p.deliveryTime))
			for r.paused.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			_, _ = to.Write(p.data)
		}
		_ = to.Close()
	})
	for buffer := make([]byte, 64<<10); !r.disconnected.Load(); {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		packets <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}
