package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// shouldFallBack is kubectl's condition for retrying a WebSocket request with SPDY.
func shouldFallBack(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

func (c *Client) newPodRequest(pod *corev1.Pod, subresource string) *rest.Request {
	return c.REST().Post().Resource("pods").Namespace(pod.Namespace).Name(pod.Name).SubResource(subresource)
}

// ForwardPort connects to a port of pod through the API server. Unlike kubectl, it does not listen on a local port.
func (c *Client) ForwardPort(ctx context.Context, pod *corev1.Pod, port int32) (net.Conn, error) {
	tunnel, err := c.dialTunnel(ctx, pod)
	if err != nil {
		return nil, err
	}
	// The protocol requires an error stream before the data stream.
	var stream httpstream.Stream
	for _, streamType := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		if stream, err = tunnel.CreateStream(headers); err != nil {
			return nil, fmt.Errorf("create %s stream to port %d: %w", streamType, port,
				errors.Join(err, tunnel.Close()))
		}
	}
	return newForwardedConn(tunnel, stream), nil
}

func (c *Client) dialTunnel(ctx context.Context, pod *corev1.Pod) (httpstream.Connection, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config := rest.CopyConfig(c.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return contextTransport{ctx, next} })
	address := c.newPodRequest(pod, "portforward").URL()
	websocketDialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	spdyDialer := spdy.NewDialerForStreaming(upgrader,
		&http.Client{Transport: transport, CheckRedirect: rejectRedirect}, http.MethodPost, address)
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(websocketDialer, spdyDialer, shouldFallBack).
		Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}

// contextTransport sets the context of each request, because client-go's port-forward dialers accept none.
type contextTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t contextTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return t.next.RoundTrip(r.WithContext(t.ctx))
}

// forwardedConn adapts a port-forward stream to net.Conn through a pipe, which implements deadlines.
type forwardedConn struct {
	net.Conn
	closeTunnel func() error
	copiers     sync.WaitGroup
}

func newForwardedConn(tunnel httpstream.Connection, stream io.ReadWriter) *forwardedConn {
	local, remote := net.Pipe()
	conn := &forwardedConn{Conn: local, closeTunnel: sync.OnceValue(tunnel.Close)}
	copyAndClose := func(destination io.Writer, source io.Reader) {
		_, _ = io.Copy(destination, source) // the caller observes a failure as a closed connection
		_ = remote.Close()
		_ = conn.closeTunnel() // Close returns this error
	}
	conn.copiers.Go(func() { copyAndClose(remote, stream) })
	conn.copiers.Go(func() { copyAndClose(stream, remote) })
	return conn
}

// Close closes the tunnel, and waits for the goroutines that copy to and from it.
func (c *forwardedConn) Close() error {
	defer c.copiers.Wait()
	return errors.Join(c.Conn.Close(), c.closeTunnel())
}

// ExecCommand runs command in the first container of pod. A nonzero exit status is returned as an exec.CodeExitError.
func (c *Client) ExecCommand(
	ctx context.Context, pod *corev1.Pod, command []string, streams remotecommand.StreamOptions,
) error {
	request := c.newPodRequest(pod, "exec").Param("container", pod.Spec.Containers[0].Name).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, argument := range command {
		request = request.Param("command", argument)
	}
	websocketExecutor, err := remotecommand.NewWebSocketExecutor(c.Config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	spdyExecutor, err := remotecommand.NewSPDYExecutor(c.Config, http.MethodPost, request.URL())
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocketExecutor, spdyExecutor, shouldFallBack)
	if err != nil {
		return err
	}
	return executor.StreamWithContext(ctx, streams)
}
