package fake

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Listener is an APIServer on a loopback port, for a test that runs a command as a process and so uses the real clock.
type Listener struct {
	*APIServer
	// Kubeconfig has one context, named "fake".
	Kubeconfig clientcmdapi.Config

	server *httptest.Server
}

// StartListener starts an empty APIServer. The caller must call Close.
func StartListener() *Listener {
	l := &Listener{APIServer: newAPIServer()}
	ca := NewAuthority()
	l.server = httptest.NewUnstartedServer(http.HandlerFunc(l.serveHTTP))
	l.server.EnableHTTP2 = true
	l.server.TLS = &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{*ca.IssueCertificate("apiserver", time.Hour, "127.0.0.1")},
	}
	l.server.StartTLS()
	l.Kubeconfig = clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"fake": {Server: l.server.URL,
			CertificateAuthorityData: ca.PEM()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"tester": {Token: "test"}},
		Contexts:       map[string]*clientcmdapi.Context{"fake": {Cluster: "fake", AuthInfo: "tester"}},
		CurrentContext: "fake",
	}
	return l
}

// Close stops the server and waits for its watches.
func (l *Listener) Close() {
	l.server.CloseClientConnections()
	l.server.Close()
	l.watches.Wait()
}

func (l *Listener) serveHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if strings.HasSuffix(r.URL.Path, "/selfsubjectreviews") {
		_, _ = io.WriteString(w, `{"status": {"userInfo": {"username": "tester"}}}`)
		return
	}
	response, err := l.RoundTrip(r)
	if err != nil {
		return // the client disconnected
	}
	defer func() { _ = response.Body.Close() }()
	w.WriteHeader(response.StatusCode)
	w.(http.Flusher).Flush()
	_, _ = io.Copy(flushingWriter{w}, response.Body)
}

// flushingWriter delivers each watch event immediately.
type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	defer f.w.(http.Flusher).Flush()
	return f.w.Write(data)
}
