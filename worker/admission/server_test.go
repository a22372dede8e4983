package admission

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/countersign/countersign/events"
)

const (
	jsonType    = "application/json"
	emptyReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "u"}}`
	testToken   = "secret"
)

var (
	failClosedPath = "/echo/" + newPathTokens([]byte(testToken)).failClosed
	echoRoute      = Route{
		Path: "/echo", Operation: registrationv1.Create,
		Review: func(_ context.Context, r *Review) (Response, error) {
			return Response{Rejection: fmt.Sprint("authenticated: ", r.Authenticated)}, nil
		},
	}
)

func newEchoServer(t *testing.T) *Server {
	t.Helper()
	s := NewServer(prometheus.NewRegistry(), zerolog.Nop())
	s.tokens.Store(new(newPathTokens([]byte(testToken))))
	if err := s.Register(echoRoute); err != nil {
		t.Fatal(err)
	}
	return s
}

func postBody(s *Server, path, contentType, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	request.Header.Set("Content-Type", contentType)
	response := httptest.NewRecorder()
	s.ServeHTTP(response, request)
	return response
}

func TestServerRejectsDuplicateRoute(t *testing.T) {
	if err := newEchoServer(t).Register(echoRoute); !strings.Contains(fmt.Sprint(err), `"/echo"`) {
		t.Errorf("error is %v, expected it to name the duplicate path", err)
	}
}

func TestServerValidatesRequests(t *testing.T) {
	s := newEchoServer(t)
	if err := (&Guard{}).Register(s); err != nil {
		t.Fatal(err)
	}
	const uid = "705ab4f5-6393-11e8-b7cc-42010a800002"
	oversizedReview := `{"request":{"uid":"` + uid + `"` + strings.Repeat(" ", maxBodyBytes)
	for _, c := range []struct {
		path, contentType, body string
		status                  int
		expected                string
	}{
		{
			"/echo/secret", jsonType + "; charset=utf-8", emptyReview, 200,
			`"uid":"u","allowed":false,"status":{"metadata":{},"message":"authenticated: true"`,
		},
		{"/echo/invalid", jsonType, emptyReview, 200, "authenticated: false"},
		{"/echo", jsonType, emptyReview, 200, "authenticated: false"},
		{"/other", jsonType, emptyReview, 404, `no admission controller has the path "/other"`},
		{"/echo", "text/plain", emptyReview, 415, "expected application/json"},
		{"/echo", jsonType, "{", 400, "decode AdmissionReview"},
		{"/echo", jsonType, "{}", 400, "has no request"},
		{"/echo", jsonType, strings.Replace(emptyReview, "/v1", "/v1beta1", 1), 400, "expected admission.k8s.io/v1"},
		{"/echo", jsonType, oversizedReview, 413, "over 7 MiB"},
		{"/create", jsonType, emptyReview, 400, "as a CertificateSigningRequest"},
		{"/create/secret", jsonType, emptyReview, 200, `"allowed":false`},
		{"/echo/secret", jsonType, oversizedReview, 200, `"uid":"` + uid + `","allowed":false`},
		{failClosedPath, jsonType, oversizedReview, 200, `"uid":"` + uid + `","allowed":false`},
	} {
		response := postBody(s, c.path, c.contentType, c.body)
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.expected) {
			t.Errorf("%s: response is %d %s, expected %d %s",
				c.path, response.Code, response.Body, c.status, c.expected)
		}
	}
	if !s.memoryBudgets[trustNone].TryAcquire(anonymousBudgetBytes) {
		t.Error("a memory reservation was not released")
	}
}

func TestServerIsolatesMemoryBudgets(t *testing.T) {
	s := newEchoServer(t)
	expectStatuses := func(statuses map[string]int) {
		t.Helper()
		for path, expected := range statuses {
			if actual := postBody(s, path, jsonType, emptyReview).Code; actual != expected {
				t.Errorf("%s: status is %d, expected %d", path, actual, expected)
			}
		}
	}
	s.memoryBudgets[trustNone].TryAcquire(anonymousBudgetBytes)
	expectStatuses(map[string]int{"/echo": 429, failClosedPath: 200, "/echo/secret": 200})
	s.memoryBudgets[trustFailClosed].TryAcquire(failClosedBudgetBytes)
	expectStatuses(map[string]int{failClosedPath: 429, "/echo/secret": 200})
}

func TestRecorderLimitsReviewsPerRequester(t *testing.T) {
	r := NewRecorder(prometheus.NewRegistry(), zerolog.Nop())
	for i := range 500 {
		r.Record(events.Data{UID: fmt.Sprint(i), Requester: "flood", Allowed: new(false)})
		r.Record(events.Data{UID: "retried", Requester: "other", Allowed: new(false)})
	}
	if len(r.queue) != 101 {
		t.Errorf("%d reviews are queued, expected 101", len(r.queue))
	}
}
