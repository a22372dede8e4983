package kube

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/countersign/countersign/test/sample"
)

var testPod = &corev1.Pod{
	Namespace: "ns", Name: "pod", Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c"}}},
}

func newTestClient(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return sample.Must(NewClient(&rest.Config{Host: server.URL}))
}

func TestForwardUsesWebSocketOrSPDY(t *testing.T) {
	var echoing sync.WaitGroup
	defer echoing.Wait()
	echoStream := func(stream httpstream.Stream, replySent <-chan struct{}) error {
		echoing.Go(func() {
			<-replySent
			_, _ = io.Copy(stream, stream)
		})
		return nil
	}
	for protocol, handler := range map[string]http.HandlerFunc{
		"WebSocket": func(w http.ResponseWriter, r *http.Request) {
			upgrader := websocket.Upgrader{Subprotocols: websocket.Subprotocols(r)}
			if conn, err := upgrader.Upgrade(w, r, nil); err == nil {
				tunnel := portforward.NewTunnelingConnection("server", conn)
				<-sample.Must(spdy.NewServerConnection(tunnel, echoStream)).CloseChan()
			}
		},
		"SPDY": func(w http.ResponseWriter, r *http.Request) {
			if conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, echoStream); conn != nil {
				<-conn.CloseChan()
			}
		},
	} {
		t.Run(protocol, func(t *testing.T) {
			conn, err := newTestClient(t, handler).ForwardPort(t.Context(), testPod, 4222)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			sample.Must(io.WriteString(conn, "ping"))
			if actual := string(sample.Must(io.ReadAll(io.LimitReader(conn, 4)))); actual != "ping" {
				t.Errorf("read %q, expected ping", actual)
			}
		})
	}
}

func TestExecTriesWebSocketBeforeSPDY(t *testing.T) {
	upgrades := make(chan string, 2)
	client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		upgrades <- r.Method + " " + r.Header.Get("Upgrade")
		http.Error(w, "upgrade rejected", http.StatusBadRequest)
	})
	err := client.ExecCommand(t.Context(), testPod, []string{"true"}, remotecommand.StreamOptions{Stdout: io.Discard})
	if err == nil || !strings.Contains(err.Error(), "upgrade rejected") {
		t.Errorf("error is %v, expected the server's response", err)
	}
	close(upgrades)
	var actual []string
	for upgrade := range upgrades {
		actual = append(actual, upgrade)
	}
	if expected := []string{"GET websocket", "POST SPDY/3.1"}; !slices.Equal(actual, expected) {
		t.Errorf("requests are %q, expected %q", actual, expected)
	}
}
