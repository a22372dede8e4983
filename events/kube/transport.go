package kube

import (
	"context"
	"errors"
	"net/http"
)

// These limit the requests in flight. Higher limits do not increase the API server's throughput, and at 64 its watches
// lag so much that it closes them for all clients. Updates have a separate limit, so that SubjectAccessReviews continue
// while updates wait for etcd's disk.
const (
	maxConcurrentUpdates = 32
	maxConcurrentOthers  = 16
)

// observingTransport limits the requests in flight, and updates a serverState from each response.
type observingTransport struct {
	next                    http.RoundTripper
	server                  *serverState
	updateSlots, otherSlots chan struct{}
}

func newObservingTransport(next http.RoundTripper, server *serverState) *observingTransport {
	return &observingTransport{
		next: next, server: server,
		updateSlots: make(chan struct{}, maxConcurrentUpdates), otherSlots: make(chan struct{}, maxConcurrentOthers),
	}
}

type priorityKey struct{}

// WithPriority returns a context whose requests bypass the concurrency limits. It is for requests on which other
// requests in flight may depend, such as those of an admission review.
func WithPriority(ctx context.Context) context.Context {
	return context.WithValue(ctx, priorityKey{}, true)
}

func (t *observingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Context().Value(priorityKey{}) == nil {
		slots := t.otherSlots
		if r.Method == http.MethodPut {
			slots = t.updateSlots
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-r.Context().Done():
			return nil, context.Cause(r.Context())
		}
	}
	response, err := t.next.RoundTrip(r)
	switch {
	case err == nil && isOutage(r.Method, response.StatusCode),
		err != nil && !errors.Is(r.Context().Err(), context.Canceled):
		t.server.recordOutage()
	case err == nil:
		t.server.recordResponse(response)
	}
	return response, err
}

// isOutage reports whether status means that etcd or the API server is unavailable. Status 500 for a write does not,
// because any admission webhook can cause it.
func isOutage(method string, status int) bool {
	return status > http.StatusInternalServerError ||
		status == http.StatusInternalServerError && method == http.MethodGet
}

// WrappedRoundTripper lets client-go close the idle connections of the underlying transport.
func (t *observingTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
