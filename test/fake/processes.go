package fake

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/publisher"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
)

// NewEvaluator returns an Evaluator with its own cache, which runs until the test ends. options.Records defaults to an
// empty record.
func (c *Cluster) NewEvaluator(options evaluate.Options) *evaluate.Evaluator {
	if options.Records == nil {
		options.Records = []history.Record{&record.Record{}}
	}
	return c.startEvaluator(c.t.Context(), c.NewClient(nil), options)
}

func (c *Cluster) startEvaluator(
	ctx context.Context, client *kube.Client, options evaluate.Options,
) *evaluate.Evaluator {
	options.Policy = cmp.Or(options.Policy, policy.NewDefault())
	options.Dialer = c.Network.Dial
	cached := sample.Must(cache.New(ctx, client, client.StartInformers(ctx)))
	c.t.Cleanup(cached.Close)
	evaluator := sample.Must(evaluate.New(ctx, client, cached, options))
	c.t.Cleanup(evaluator.Close)
	return evaluator
}

// startProcess runs tasks concurrently until stop is called or the test ends.
func (c *Cluster) startProcess(cancel context.CancelFunc, tasks ...func()) (stop func()) {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(task)
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(stop)
	c.AdvanceClock(time.Millisecond)
	return stop
}

// StartPublisher runs a publisher.
func (c *Cluster) StartPublisher() (stop func()) { return c.StartCheckingPublisher(0, nil) }

// StartCheckingPublisher runs a publisher that enqueues each Node for a check every interval.
func (c *Cluster) StartCheckingPublisher(interval time.Duration, metrics prometheus.Registerer) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	storage := c.OpenStorage()
	config := publisher.Config{
		Informers: c.NewClient(nil).StartInformers(ctx), Queue: storage.Queue, CheckInterval: interval,
		Metrics: metrics,
	}
	return c.startProcess(cancel, func() { _ = publisher.Run(ctx, config) }, func() { storage.Run(ctx) })
}

// WorkerOptions override the defaults of a worker.
type WorkerOptions struct {
	Settings func(*worker.Settings)
	// Evaluation.Records are searched after the worker's own record.
	Evaluation evaluate.Options
	Wrap       func(http.RoundTripper) http.RoundTripper
	Log        zerolog.Logger
}

// Worker is a running worker.
type Worker struct {
	Evaluator *evaluate.Evaluator
	Stop      func()
	Metrics   *Metrics
}

// StartWorker runs a worker until it is stopped or the test ends.
func (c *Cluster) StartWorker(o WorkerOptions) Worker {
	ctx, cancel := context.WithCancel(c.t.Context())
	storage := c.OpenStorage()
	metrics := NewMetrics()
	config := worker.Config{
		Settings: worker.NewDefaultSettings(), Client: c.NewClient(o.Wrap), User: "tester",
		Queue: storage.Queue, Record: storage.Record, Metrics: metrics, Log: o.Log,
	}
	if o.Settings != nil {
		o.Settings(&config.Settings)
	}
	o.Evaluation.Records = append([]history.Record{storage.Record}, o.Evaluation.Records...)
	o.Evaluation.TrackChanges = true
	config.Evaluator = c.startEvaluator(ctx, config.Client, o.Evaluation)
	config.Permissions = sample.Must(worker.CheckPermissions(ctx, config.Client, config.Settings, o.Log))
	runWorker := func() {
		defer config.Evaluator.Close()
		worker.Run(ctx, config)
	}
	stop := c.startProcess(cancel, runWorker, func() { storage.Run(ctx) })
	return Worker{Evaluator: config.Evaluator, Stop: stop, Metrics: metrics}
}

// FormatHistory returns a summary of the outcomes of csr.
func (c *Cluster) FormatHistory(csr string) string {
	return sample.FormatHistory(c.ReadOutcomes(), csr)
}

// AssertHistory advances the clock by after, and then asserts that the History of csr equals expected.
func (c *Cluster) AssertHistory(after time.Duration, csr, expected string) {
	c.t.Helper()
	c.AdvanceClock(after)
	if actual := c.FormatHistory(csr); actual != expected {
		c.t.Fatalf("CSR %s has history %q, expected %q", csr, actual, expected)
	}
}
