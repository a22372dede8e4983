package service

import (
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// health serves /metrics, /healthz and /readyz.
type health struct {
	registry *prometheus.Registry
	// The webhook works without the record, so it stays in its Service when only the record fails.
	processReadiness, webhookReadiness readiness
	serving                            sync.WaitGroup
	server                             http.Server
}

// serveHealth listens on address, unless it is empty.
func serveHealth(address string) (*health, error) {
	h := &health{registry: prometheus.NewRegistry()}
	if address == "" {
		return h, nil
	}
	h.registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(h.registry, promhttp.HandlerOpts{}))
	// Every failure is retried and a restart would fix none, so the liveness probe always succeeds.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.Handle("GET /readyz", &h.processReadiness)
	mux.Handle("GET /readyz/webhook", &h.webhookReadiness)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	h.server.Handler = mux
	h.server.ReadHeaderTimeout = 5 * time.Second
	h.serving.Go(func() { _ = h.server.Serve(listener) }) // a failure shows as a failed liveness probe
	return h, nil
}

// ServeMetrics serves /metrics, /healthz and /readyz at address, for a command that is always ready.
func ServeMetrics(address string) (_ prometheus.Registerer, stop func(), _ error) {
	h, err := serveHealth(address)
	if err != nil {
		return nil, nil, err
	}
	h.processReadiness.setChecks()
	return h.registry, h.close, nil
}

func (h *health) close() {
	_ = h.server.Close()
	h.serving.Wait()
}

// readiness fails until setChecks is called, and then with the error of the first failing check.
type readiness struct {
	checks atomic.Pointer[[]func() error]
}

func (r *readiness) setChecks(checks ...func() error) { r.checks.Store(&checks) }

func (r *readiness) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	checks := r.checks.Load()
	if checks == nil {
		http.Error(w, "starting", http.StatusServiceUnavailable)
		return
	}
	for _, check := range *checks {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	fmt.Fprintln(w, "ok")
}
