package kube

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/test/sample"
)

func TestClientDetectsOutageFromStatus(t *testing.T) {
	for request, expected := range map[string]bool{
		"GET 200": false, "GET 404": false, "GET 500": true, "PUT 500": false, "POST 502": true, "GET 504": true,
	} {
		client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(sample.Must(strconv.Atoi(r.URL.Path[1:])))
		})
		method, status, _ := strings.Cut(request, " ")
		client.REST().Verb(method).AbsPath(status).Do(t.Context())
		if actual := client.AvailableFor() < time.Hour; actual != expected {
			t.Errorf("%s: outage is %t, expected %t", request, actual, expected)
		}
	}
}
