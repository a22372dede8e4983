package admission

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/quota"
)

// Recorder appends reviews to the record asynchronously, so that no admission response waits for NATS.
type Recorder struct {
	log     zerolog.Logger
	queue   chan events.Data
	dropped prometheus.Counter
	quota   quota.Reviews
	recent  quota.Expiring[events.Chain, struct{}]
}

// NewRecorder creates a recorder that queues reviews until Run appends them.
func NewRecorder(metrics prometheus.Registerer, log zerolog.Logger) *Recorder {
	return &Recorder{
		log: log, queue: make(chan events.Data, 4096), recent: quota.NewExpiring[events.Chain, struct{}](),
		quota: quota.NewReviews(),
		dropped: promauto.With(metrics).NewCounter(prometheus.CounterOpts{
			Name: "countersign_admission_unrecorded_total",
			Help: "Reviews that were logged but not recorded, because a quota was exceeded or NATS was unavailable.",
		}),
	}
}

func newReviewChain(d *events.Data) events.Chain {
	return events.Chain{
		Holder: d.Holder, Name: d.CSR,
		ID: "review-" + events.ComputeDigest(fmt.Sprintln(d.UID, d.Operation, *d.Allowed, d.Reasons, d.User)),
	}
}

// Record enqueues a review without blocking. Retries of the same rejected approval produce one outcome.
func (r *Recorder) Record(d events.Data) {
	if _, isDuplicate := r.recent.Get(newReviewChain(&d)); isDuplicate {
		return
	}
	if r.quota.TakeQuota(d.Requester, *d.Allowed) {
		select {
		case r.queue <- d:
			r.recent.Set(newReviewChain(&d), struct{}{}, time.Hour)
			return
		default:
		}
	}
	r.dropped.Inc()
}

// Run appends queued reviews to the record until ctx is canceled, and then drains the queue until an append fails.
func (r *Recorder) Run(ctx context.Context, appender *record.Appender) {
	appendReview := func(ctx context.Context, d *events.Data) error {
		_, err := appender.Append(ctx, newReviewChain(d), &record.Head{}, events.New(events.Reviewed, *d))
		if errors.Is(err, record.ErrConflict) || errors.Is(err, record.ErrTooLarge) {
			return nil
		}
		return err
	}
	log := r.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case d := <-r.queue:
			_ = wait.Backoff{Initial: 100 * time.Millisecond, Max: 2 * time.Second}.Retry(ctx, func() error {
				err := appendReview(context.WithoutCancel(ctx), &d)
				if err != nil {
					log.Warn().Err(err).Msg("failed to record a review; retrying")
				}
				return err
			})
		}
	}
	for len(r.queue) > 0 && appendReview(context.WithoutCancel(ctx), new(<-r.queue)) == nil {
		continue
	}
}
