// Package admission implements the validating webhook. It rejects the creation or approval of a CSR that the rules
// would deny, and it is the only component that observes the authenticated user who approves a CSR.
package admission

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// Review is a request to an admission controller.
type Review struct {
	*admissionv1.AdmissionRequest
	// Authenticated is true if the request's path ends in the secret token, which authenticates the API server. Any
	// client that can reach the port gets a response, but only an authenticated review may be recorded.
	Authenticated bool
}

// Response is an admission controller's response to one review.
type Response struct {
	Rejection string // the rejection message, or empty if the request is allowed
	Warnings  []string
}

// Route is an admission controller and the requests that the API server sends to it.
type Route struct {
	Path       string
	Operation  registrationv1.OperationType
	Resource   string
	Conditions []registrationv1.MatchCondition
	// Review returns an error if the review is invalid for this route.
	Review func(context.Context, *Review) (Response, error)
}

// Memory budgets for the bodies of concurrent reviews that are not authenticated.
const (
	anonymousBudgetBytes  = 2 * maxBodyBytes
	failClosedBudgetBytes = 4 * maxBodyBytes // over 400 typical reviews; an API server runs 200 writes by default
	minReservationBytes   = 64 << 10
)

// Server routes reviews to admission controllers by path.
type Server struct {
	log           zerolog.Logger
	routes        []Route
	tokens        atomic.Pointer[pathTokens]
	memoryBudgets map[trustLevel]*semaphore.Weighted
	reviewCount   *prometheus.CounterVec
	reviewLatency *prometheus.HistogramVec
}

// NewServer creates a server with no routes.
func NewServer(metrics prometheus.Registerer, log zerolog.Logger) *Server {
	return &Server{
		log: log,
		memoryBudgets: map[trustLevel]*semaphore.Weighted{
			trustNone:       semaphore.NewWeighted(anonymousBudgetBytes),
			trustFailClosed: semaphore.NewWeighted(failClosedBudgetBytes),
		},
		reviewCount: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "countersign_admission_reviews_total", Help: "Admission reviews, by path and result.",
		}, []string{"path", "result"}),
		reviewLatency: promauto.With(metrics).NewHistogramVec(prometheus.HistogramOpts{
			Name: "countersign_admission_review_seconds", Help: "Latency of admission reviews.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 14),
		}, []string{"path"}),
	}
}

// Register adds a route. It must be called before the server starts.
func (s *Server) Register(route Route) error {
	if s.findRoute(route.Path) != nil {
		return fmt.Errorf("duplicate admission controller path %q", route.Path)
	}
	s.routes = append(s.routes, route)
	return nil
}

func (s *Server) findRoute(path string) *Route {
	for i := range s.routes {
		if s.routes[i].Path == path {
			return &s.routes[i]
		}
	}
	return nil
}

// resolvePath returns the route of a URL path, or nil, and the trust level of the path's token.
func (s *Server) resolvePath(path string) (*Route, trustLevel) {
	route := s.findRoute(path)
	slashIndex := strings.LastIndexByte(path, '/')
	tokens := s.tokens.Load()
	if route != nil || slashIndex <= 0 || tokens == nil {
		return route, trustNone
	}
	return s.findRoute(path[:slashIndex]), tokens.authenticate(path[slashIndex+1:])
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	startTime := time.Now()
	route, trust := s.resolvePath(r.URL.Path)
	pathLabel := "unknown"
	if route != nil {
		pathLabel = route.Path
	}
	request, reviewResponse, httpErr := s.handleReview(r, route, trust)
	switch {
	case httpErr == nil:
	case trust != trustNone && request != nil:
		// The API server treats an error status as an outage, and a fail-open webhook would then admit the request.
		reviewResponse = Response{Rejection: "Countersign can't read this request: " + httpErr.Error()}
	default:
		s.reviewCount.WithLabelValues(pathLabel, "invalid").Inc()
		s.log.Warn().Err(httpErr).Int("status", httpErr.status).Msg("invalid admission request")
		http.Error(w, httpErr.Error(), httpErr.status)
		return
	}
	result, writeErr := writeResponse(w, request.UID, reviewResponse)
	s.reviewCount.WithLabelValues(pathLabel, result).Inc()
	s.reviewLatency.WithLabelValues(pathLabel).Observe(time.Since(startTime).Seconds())
	entry := s.log.Info().Err(writeErr).Str("uid", events.Truncate(string(request.UID), 64)).
		Str("user", events.QuoteUnprintable(events.Truncate(request.UserInfo.Username, 320))).
		Str("operation", string(route.Operation)).
		Str("csr", events.QuoteUnprintable(events.Truncate(request.Name, 320))).Str("result", result)
	if reviewResponse.Rejection != "" {
		entry = entry.Str("detail", reviewResponse.Rejection)
	}
	entry.Msg("review")
}

// handleReview decodes a review and calls route. With an error, it returns the part of the request that it decoded.
func (s *Server) handleReview(
	r *http.Request, route *Route, trust trustLevel,
) (*admissionv1.AdmissionRequest, Response, *httpError) {
	if route == nil {
		return nil, Response{},
			newHTTPError(http.StatusNotFound, "no admission controller has the path %q",
				events.Truncate(r.URL.Path, 24))
	}
	if budget := s.memoryBudgets[trust]; budget != nil {
		// An unknown ContentLength is -1, which converts to the maximum.
		reservation := int64(min(max(uint64(r.ContentLength), minReservationBytes), maxBodyBytes))
		if !budget.TryAcquire(reservation) {
			return nil, Response{},
				newHTTPError(http.StatusTooManyRequests, "too many concurrent unauthenticated reviews")
		}
		defer budget.Release(reservation)
	}
	request, httpErr := readRequest(r, trust)
	if httpErr != nil {
		return request, Response{}, httpErr
	}
	ctx := r.Context()
	if trust == trustFailClosed {
		ctx = kube.WithPriority(ctx)
	}
	reviewResponse, err := route.Review(ctx, &Review{request, trust == trustAPIServer})
	if err != nil {
		return request, reviewResponse, &httpError{http.StatusBadRequest, err}
	}
	return request, reviewResponse, nil
}
