package admission

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/events/health"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
)

// Config configures the webhook's listener and registration.
type Config struct {
	Client  *kube.Client
	Log     zerolog.Logger
	Metrics prometheus.Registerer
	// Name is the name of the Secret, the Service and the ValidatingWebhookConfiguration. Labels are set on the Secret
	// and the configuration when the webhook creates them.
	Name   string
	Labels map[string]string
	// Namespace contains the Secret and, unless URL is set, the Service.
	Namespace string
	URL       *url.URL
	Bind      string
	// RegisterAfter is the delay between serving and registering with the API server.
	RegisterAfter      time.Duration
	CertLifetime       time.Duration
	FailClosed, Strict bool
}

// Webhook serves a Server over TLS, and reconciles its certificate and registration.
type Webhook struct {
	Config
	server      *Server
	listener    net.Listener
	certificate atomic.Pointer[tls.Certificate]
	syncErr     atomic.Pointer[error]
	serveErr    atomic.Pointer[error]
	registered  atomic.Bool

	secret                       secretData
	previousCA                   []byte
	servingSince                 time.Time
	missingSecret, missingConfig missingTracker
}

// Listen binds config.Bind. Connections are not accepted until Serve is called.
func Listen(config Config, server *Server) (*Webhook, error) {
	listener, err := net.Listen("tcp", config.Bind)
	if err != nil {
		return nil, fmt.Errorf("listen on webhook address %q: %w", config.Bind, err)
	}
	w := &Webhook{Config: config, server: server, listener: listener}
	health.Gauge(config.Metrics, "webhook_registered", "1 if the webhook is registered with the API server, else 0.",
		func() error {
			if !w.registered.Load() {
				return errors.New("the webhook is not registered with the API server")
			}
			return nil
		})
	promauto.With(config.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "countersign_webhook_certificate_expiry_timestamp_seconds",
		Help: "Expiry time of the webhook's serving certificate.",
	}, func() float64 {
		if certificate := w.certificate.Load(); certificate != nil {
			return float64(certificate.Leaf.NotAfter.Unix())
		}
		return 0
	})
	return w, nil
}

func (w *Webhook) getHost() string {
	if w.URL != nil {
		return w.URL.Hostname()
	}
	return w.Name + "." + w.Namespace + ".svc"
}

// Err returns the reason that the webhook can't serve, or nil if it is serving.
func (w *Webhook) Err() error {
	if err := w.serveErr.Load(); err != nil {
		return *err
	}
	certificate := w.certificate.Load()
	if certificate == nil {
		if err := w.syncErr.Load(); err != nil {
			return *err
		}
		return errors.New("the webhook's serving certificate is not loaded yet")
	}
	if expiry := certificate.Leaf.NotAfter; time.Now().After(expiry) {
		return fmt.Errorf("the webhook's serving certificate expired at %s", expiry.Format(time.RFC3339))
	}
	return nil
}

const (
	syncInterval    = time.Second
	syncTimeout     = 10 * time.Second
	shutdownTimeout = 5 * time.Second
)

// Serve handles reviews until ctx is canceled, and then waits up to shutdownTimeout for those in flight. If the
// listener fails, Serve returns the error, and so does Err from then on.
func (w *Webhook) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler: w.server, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: stdlog.New(w.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute}).With().
			Str("level", "warn").Logger(), "", 0),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return w.certificate.Load(), w.Err()
			},
		},
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := server.ServeTLS(w.listener, "", "")
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		err = fmt.Errorf("serve the webhook on %s: %w", w.listener.Addr(), err)
		w.serveErr.Store(&err)
		return err
	})
	w.syncAndLogErrors(ctx)
	wait.RunPeriodically(ctx, syncInterval, func() { w.syncAndLogErrors(ctx) })
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(shutdownCtx); err != nil {
		w.Log.Warn().Err(errors.Join(err, server.Close())).Msg("graceful webhook shutdown failed")
	}
	return group.Wait()
}

// syncAndLogErrors calls syncResources, and logs its error unless the previous call returned the same one.
func (w *Webhook) syncAndLogErrors(ctx context.Context) {
	err := w.syncResources(ctx)
	if err == nil {
		w.syncErr.Store(nil)
		return
	}
	if previous := w.syncErr.Swap(&err); ctx.Err() == nil && (previous == nil || (*previous).Error() != err.Error()) {
		w.Log.Error().Err(err).Msg("webhook sync failed; retrying")
	}
}

// syncResources reconciles the Secret, the served certificate and the ValidatingWebhookConfiguration.
func (w *Webhook) syncResources(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	secret, err := w.syncSecret(ctx)
	if err != nil {
		err = fmt.Errorf("sync Secret %s/%s: %w", w.Namespace, w.Name, err)
	}
	if certificate, loadErr := secret.loadServingCertificate(); loadErr == nil {
		// A certificate from a new CA is served from the next sync, after the API server has been given that CA.
		if w.secret != nil && !bytes.Equal(secret[caCertKey], w.secret[caCertKey]) {
			w.previousCA = w.secret[caCertKey]
		} else if old := w.certificate.Swap(certificate); old == nil || !old.Leaf.Equal(certificate.Leaf) {
			w.Log.Info().Str("serial", certificate.Leaf.SerialNumber.Text(16)).Time("until", certificate.Leaf.NotAfter).
				Msg("serving a certificate")
		}
		w.server.tokens.Store(new(newPathTokens(secret[tokenKey])))
		w.secret = secret
		if w.servingSince.IsZero() {
			w.servingSince = time.Now()
		}
	}
	if w.secret == nil || time.Since(w.servingSince) < w.RegisterAfter {
		return err
	}
	registered, registrationErr := w.syncRegistration(ctx)
	w.registered.Store(registered)
	return errors.Join(err, registrationErr)
}
