package worker

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/quota"
)

// recordWriter opens chains in the record, and logs and counts each appended outcome.
type recordWriter struct {
	record  *record.Appender
	dryRun  bool
	metrics *metrics
	log     zerolog.Logger

	throttledLocks keyedMutex
	// throttled has the chains of the throttled outcomes that are known to be recorded.
	throttled quota.Expiring[events.Chain, struct{}]
}

func newRecordWriter(config *Config, metrics *metrics) *recordWriter {
	return &recordWriter{
		record: config.Record, dryRun: config.DryRun, metrics: metrics, log: config.Log,
		throttled: quota.NewExpiring[events.Chain, struct{}](),
	}
}

func (w *recordWriter) openChain(id events.Chain) *chain {
	if w.dryRun {
		id.ID += events.DryRunSuffix
	}
	return &chain{writer: w, id: id}
}

func (w *recordWriter) openCSRChain(csr *kube.CSR) *chain {
	c := w.openChain(events.Chain{Holder: csr.Holder, Name: csr.TruncatedName(), ID: string(csr.UID)})
	c.baseData = cache.DescribeCSR(csr)
	return c
}

// recordThrottledOutcome records that csr exceeded a quota, at most once per quota, subject and clock hour.
func (w *recordWriter) recordThrottledOutcome(ctx context.Context, csr *kube.CSR, exceeded *quota.Exceeded) error {
	w.metrics.throttled.WithLabelValues(string(exceeded.Quota)).Inc()
	outcome, id := exceeded.BuildOutcome(cache.DescribeCSR(csr))
	outcome.DryRun = w.dryRun
	defer w.throttledLocks.lockKey(id.ID)()
	if _, recorded := w.throttled.Get(id); recorded {
		return nil
	}
	err := w.openChain(id).appendOutcome(ctx, func(head *record.Head) (*events.Outcome, error) {
		return skipIfReached(head, &outcome), nil
	})
	if err == nil {
		w.throttled.Set(id, struct{}{}, time.Minute)
	}
	return err
}

func (w *recordWriter) reportOutcome(o *events.Outcome) {
	w.metrics.countOutcome(o)
	level := zerolog.InfoLevel
	if o.Type == events.Failed || o.Type == events.Denied || o.Type == events.Throttled {
		level = zerolog.WarnLevel
	}
	entry := w.log.WithLevel(level) //nolint:zerologlint // Msg is called below.
	for _, field := range []struct{ key, value string }{
		{"csr", o.Data.CSR}, {"kind", string(o.Data.Kind)}, {"node", o.Data.Node}, {"cluster", o.Data.Cluster},
		{"verdict", string(o.Data.Verdict)}, {"detail", o.Detail()},
	} {
		if field.value != "" {
			entry = entry.Str(field.key, events.QuoteUnprintable(field.value))
		}
	}
	if o.DryRun {
		entry = entry.Bool("dryRun", true)
	}
	entry.Str("id", o.ID).Msg(o.Type.ShortName())
}
