package admission

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"k8s.io/client-go/rest"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

// The API server returns the URL of a webhook with failurePolicy Fail to a requester when the call fails.
func TestRegistrationKeepsTokenOutOfFailClosedPaths(t *testing.T) {
	for failClosed, expected := range map[bool][]string{
		false: {"Ignore: has token true, authenticated true"},
		true:  {"Fail: has token false, authenticated false", "Ignore: has token true, authenticated true"},
	} {
		w := &Webhook{FailClosed: failClosed, server: newEchoServer(t), secret: secretData{tokenKey: []byte(testToken)}}
		var actual []string
		for _, entry := range w.buildWebhooks(nil, nil) {
			path := *entry.ClientConfig.Service.Path
			body := postBody(w.server, path, jsonType, emptyReview).Body.String()
			actual = append(actual, fmt.Sprintf("%s: has token %t, authenticated %t", *entry.FailurePolicy,
				strings.Contains(path, testToken), strings.Contains(body, "authenticated: true")))
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("FailClosed %t: webhooks are %q, expected %q", failClosed, actual, expected)
		}
	}
}

func TestWebhookReportsListenerFailure(t *testing.T) {
	apiServer := httptest.NewServer(http.NotFoundHandler())
	defer apiServer.Close()
	w := sample.Must(Listen(Config{
		Client: sample.Must(kube.NewClient(&rest.Config{Host: apiServer.URL})), Log: zerolog.Nop(),
		Metrics: prometheus.NewRegistry(), Name: "webhook", Namespace: "default", Bind: "127.0.0.1:0",
	}, newEchoServer(t)))
	if err := w.listener.Close(); err != nil {
		t.Fatal(err)
	}
	if err := w.Serve(t.Context()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve returned %v, expected %v", err, net.ErrClosed)
	}
	if err := w.Err(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Err returned %v, expected %v", err, net.ErrClosed)
	}
}
