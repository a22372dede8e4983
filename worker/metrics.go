package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/health"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/policy"
)

// metrics has a fixed number of series, because no label value comes from a CSR or a Node.
type metrics struct {
	outcomes, verdicts, violations, failures, throttled, attempts, messages *prometheus.CounterVec
	backlog, waiting                                                        *prometheus.GaugeVec
	decisionSeconds                                                         prometheus.Histogram
	overruled, rejectedUpdates                                              prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	newCounter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: "countersign_" + name, Help: help}, labels)
	}
	newQueueGauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: "countersign_" + name, Help: help}, []string{"queue"})
	}
	m := &metrics{
		outcomes:   newCounter("outcomes_total", "Outcomes recorded by this process.", "type", "kind"),
		verdicts:   newCounter("decisions_total", "Decisions recorded by this process.", "kind", "verdict"),
		violations: newCounter("rules_missed_total", "Rule violations in recorded decisions.", "reason"),
		failures:   newCounter("failures_total", "Failed outcomes recorded by this process.", "reason"),
		throttled:  newCounter("throttled_total", "Attempts in which a CSR exceeded a quota.", "quota"),
		attempts:   newCounter("check_attempts_total", "Node verification attempts.", "probe", "passed"),
		messages:   newCounter("messages_total", "Handled deliveries, by result.", "queue", "result"),
		backlog:    newQueueGauge("backlog_messages", "Messages not yet delivered to a worker."),
		waiting:    newQueueGauge("waiting_messages", "Messages in flight or awaiting redelivery."),
		overruled:  newCounter("overruled_total", "Held CSRs approved by another approver.").WithLabelValues(),
		rejectedUpdates: newCounter("rejected_updates_total",
			"Approvals and denials rejected by the API server's authorization or admission.").WithLabelValues(),
		decisionSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "countersign_settle_seconds",
			Help:    "Time from a CSR's creation timestamp to its approval or denial by Countersign.",
			Buckets: []float64{1, 2, 5, 15, 60, 300, 1800},
		}),
	}
	// Initialize each series to 0, or increase() misses its first event.
	for _, transition := range events.ListTransitions() {
		for _, reason := range transition.Reasons {
			m.failures.WithLabelValues(string(reason))
		}
	}
	return m
}

// registerGauges registers the metrics that are computed at scrape time.
func registerGauges(config *Config) {
	if config.Metrics == nil {
		return
	}
	factory := promauto.With(config.Metrics)
	addGauge := func(name, help string, read func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "countersign_" + name, Help: help}, read)
	}
	cached := config.Evaluator.Cache
	health.Gauge(config.Metrics, "record_writable", "1 if the record is writable.", config.Record.CheckWritable)
	health.Gauge(config.Metrics, "can_approve",
		"0 while a required permission is revoked, or the API server is unavailable or rejects the credential.",
		func() error { return cmp.Or(config.Permissions.Err(), cached.Err()) })
	for _, signer := range policy.ListSigners() {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "countersign_signer_allowed", Help: "1 if Countersign may approve for the signer.",
			ConstLabels: prometheus.Labels{"signer": signer},
		}, func() float64 {
			if config.Permissions.MayApprove(signer) {
				return 1
			}
			return 0
		})
	}
	addGauge("record_bytes", "Size of the record.",
		func() float64 { return float64(config.Record.Status().Bytes) })
	addGauge("record_limit_bytes", "Size limit of the record, or 0 if only the server's limit applies.",
		func() float64 { return float64(config.Record.Status().LimitBytes) })
	addGauge("pending_requests", "Pending CSRs of the handled kinds.",
		func() float64 { return float64(len(cached.CSRs.ListPendingCSRs())) })
	config.Metrics.MustRegister(waitCollector{cached, config.Permissions})
}

func (m *metrics) countOutcome(o *events.Outcome) {
	m.outcomes.WithLabelValues(o.Type.ShortName(), string(o.Data.Kind)).Inc()
	switch o.Type {
	case events.Decided:
		m.verdicts.WithLabelValues(string(o.Data.Kind), string(o.Data.Verdict)).Inc()
		for _, reason := range o.Data.Reasons {
			m.violations.WithLabelValues(string(reason)).Inc()
		}
	case events.Failed:
		m.failures.WithLabelValues(string(o.Data.Reason)).Inc()
	}
}

func (m *metrics) newMessageCounter(name events.Queue) func(queue.Disposition) {
	m.messages.WithLabelValues(string(name), string(queue.DeadLettered))
	return func(d queue.Disposition) { m.messages.WithLabelValues(string(name), string(d)).Inc() }
}

func (m *metrics) pollBacklog(ctx context.Context, work *queue.Queue, consumer *queue.Consumer) {
	wait.RunPeriodically(ctx, 5*time.Second, func() {
		if backlog, err := work.GetBacklog(ctx, consumer); err == nil {
			m.backlog.WithLabelValues(string(consumer.Queue)).Set(float64(backlog.Undelivered))
			m.waiting.WithLabelValues(string(consumer.Queue)).Set(float64(backlog.Unacknowledged))
		}
	})
}
