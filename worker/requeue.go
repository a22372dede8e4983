package worker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
)

const (
	requeueConcurrency = 16
	requeueTimeout     = 10 * time.Second
	overdueInterval    = 5 * time.Second
)

// requeuer decides CSRs without a queue message: after a change that only this worker has observed, such as a new
// policy, and when a CSR's message is overdue.
type requeuer struct {
	handler      *decideHandler
	changes      workqueue.TypedInterface[types.UID]
	cache        *cache.Cache
	queue        *queue.Queue
	consumer     *queue.Consumer
	holdInterval time.Duration
	log          zerolog.Logger
	listCount    int
}

func newRequeuer(config *Config, handler *decideHandler, consumer *queue.Consumer, log zerolog.Logger) *requeuer {
	return &requeuer{
		handler: handler, changes: config.Evaluator.Changes(), cache: config.Evaluator.Cache, queue: config.Queue,
		consumer: consumer, holdInterval: config.HoldInterval, log: log,
	}
}

// Run returns when ctx has ended and the decisions in flight are complete.
func (r *requeuer) Run(ctx context.Context) {
	var running sync.WaitGroup
	for range requeueConcurrency {
		running.Go(func() {
			for uid, shutdown := r.changes.Get(); !shutdown && ctx.Err() == nil; uid, shutdown = r.changes.Get() {
				r.decideCSR(ctx, uid)
				r.changes.Done(uid)
			}
		})
	}
	wait.RunPeriodically(ctx, overdueInterval, func() { r.enqueueOverdueCSRs(ctx) })
	r.changes.ShutDown()
	running.Wait()
}

func (r *requeuer) decideCSR(ctx context.Context, uid types.UID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requeueTimeout)
	defer cancel()
	const attempt = 2 // the CSR may already have outcomes
	if _, err := r.handler.decideByUID(ctx, string(uid), attempt); err != nil {
		r.log.Warn().Err(err).Str("uid", string(uid)).Msg("decision failed; retrying within the hold interval")
	}
}

// enqueueOverdueCSRs enqueues the pending CSRs whose messages are no longer delivered. NATS schedules redelivery by
// wall clock, so it stalls if the clock steps back. Every CSR is also due after a relist, because one that an etcd
// restore made pending again has no message left.
func (r *requeuer) enqueueOverdueCSRs(ctx context.Context) {
	backlog, err := r.queue.GetBacklog(ctx, r.consumer)
	if err != nil || backlog.Undelivered > 0 || r.cache.Err() != nil {
		return // the consumer and the cache report their own failures
	}
	defaultTime := time.Now()
	if listCount := r.cache.ListCount(); listCount != r.listCount {
		r.listCount = listCount
		defaultTime = time.Time{}
	}
	// With n workers, each receives one in n deliveries of a message.
	cutoff := time.Now().Add(-r.holdInterval * 4 / 3 * time.Duration(max(1, backlog.Workers)))
	for _, uid := range r.handler.decisionTimes.takeOverdueUIDs(r.cache.CSRs.ListPendingCSRs(), cutoff, defaultTime) {
		r.changes.Add(uid)
	}
}

// decisionTimes has the monotonic time at which this worker last decided each pending CSR.
type decisionTimes struct {
	mu    sync.Mutex
	byUID map[types.UID]time.Time
}

func (d *decisionTimes) recordDecisionTime(uid types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byUID[uid] = time.Now()
}

// takeOverdueUIDs returns the CSRs in pending that were last decided before cutoff, and resets their times. A CSR with
// no entry has defaultTime. Entries of CSRs that are not in pending are deleted.
func (d *decisionTimes) takeOverdueUIDs(pending []*kube.CSR, cutoff, defaultTime time.Time) (overdue []types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	retained := make(map[types.UID]time.Time, len(pending))
	for _, csr := range pending {
		decidedAt := cmp.Or(d.byUID[csr.UID], defaultTime)
		if decidedAt.Before(cutoff) {
			decidedAt = time.Now()
			overdue = append(overdue, csr.UID)
		}
		retained[csr.UID] = decidedAt
	}
	d.byUID = retained
	return overdue
}
