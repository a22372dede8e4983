// Package publisher converts informer events into observations on the OBSERVED stream. It makes no decisions, and any
// number of publishers may run concurrently.
package publisher

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"k8s.io/client-go/util/workqueue"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/health"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
)

// Config holds a publisher's dependencies and settings.
type Config struct {
	Informers *kube.Informers
	Queue     *queue.Queue
	Metrics   prometheus.Registerer
	Log       zerolog.Logger
	// Only, if not nil, filters the CSRs to publish.
	Only func(*kube.CSR) bool
	// CheckInterval is the interval between checks of each Node's serving certificate. 0 disables the checks.
	CheckInterval time.Duration
}

type publisher struct {
	Config
	// Each queue has its own senders, so that a backlog of approved CSRs never delays a pending one.
	decideQueue, verifyQueue, checkQueue workqueue.TypedDelayingInterface[*events.Observation]
	nodeLimiter                          *nodeChangeLimiter
	lastNode                             atomic.Pointer[events.Ref]
	published                            *prometheus.CounterVec
	publishErr                           atomic.Pointer[error] // the result of the last publish attempt
}

// Run publishes until ctx is canceled. The next publisher's initial resync covers the observations that were not sent.
func Run(ctx context.Context, config Config) error {
	p := &publisher{
		Config:      config,
		nodeLimiter: newNodeChangeLimiter(),
		decideQueue: workqueue.NewTypedDelayingQueue[*events.Observation](),
		verifyQueue: workqueue.NewTypedDelayingQueue[*events.Observation](),
		checkQueue:  workqueue.NewTypedDelayingQueue[*events.Observation](),
		published: promauto.With(config.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "countersign_observations_total", Help: "Observations published, excluding duplicates.",
		}, []string{"change"}),
	}
	p.lastNode.Store(&events.Ref{})
	p.publishErr.Store(new(error))
	health.Gauge(p.Metrics, "publishing", "0 while changes in the cluster can't be watched or published.",
		func() error {
			return cmp.Or(*p.publishErr.Load(), p.Informers.Err(), p.Queue.Err())
		})
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer p.decideQueue.ShutDown()
	defer p.verifyQueue.ShutDown()
	defer p.checkQueue.ShutDown()
	for range 16 {
		goroutines.Go(func() { p.runSender(ctx, p.decideQueue) })
		goroutines.Go(func() { p.runSender(ctx, p.verifyQueue) })
	}
	if err := p.Informers.Nodes.Subscribe(ctx, p.handleNodeChange); err != nil {
		return err
	}
	if err := p.Informers.CSRs.Subscribe(ctx, p.handleCSRChange); err != nil {
		return err
	}
	if p.CheckInterval > 0 {
		goroutines.Go(func() { p.runSender(ctx, p.checkQueue) })
		goroutines.Go(func() { p.scheduleChecks(ctx) })
	}
	p.runResync(ctx)
	return nil
}

func (p *publisher) handleCSRChange(change kube.Change[kube.CSR]) {
	switch old, current := change.Old, change.New; {
	case change.Initial:
		return // the first resync enqueues these in fair order
	case old != nil && (current == nil || current.UID != old.UID):
		// A denied CSR already has a final outcome, and a verification in progress is redelivered without a new
		// message.
		stage := old.Stage()
		if p.shouldPublish(old) && (stage == events.CSRPending || stage == events.CSRApproved) {
			deleted := old.Observation()
			deleted.Change = events.CSRDeleted
			p.verifyQueue.Add(&deleted)
		}
	case old != nil && old.Version == current.Version:
		return
	}
	if change.New != nil && p.shouldPublish(change.New) {
		p.enqueueCSR(change.New)
	}
}

func (p *publisher) shouldPublish(csr *kube.CSR) bool {
	return csr.IsWatched() && (p.Only == nil || p.Only(csr))
}

func (p *publisher) enqueueCSR(csr *kube.CSR) {
	switch o := csr.Observation(); {
	case o.Change == events.CSRApproved && csr.ApprovalCondition().Reason == events.ApprovedReason:
		p.verifyQueue.AddAfter(&o, events.SignerGrace)
	case o.Change == events.CSRPending:
		o.Node = *p.lastNode.Load()
		o.Node.Version = min(o.Node.Version, p.Informers.Nodes.Version()) // lower after an etcd restore
		p.decideQueue.Add(&o)
	default:
		p.verifyQueue.Add(&o)
	}
}

func (p *publisher) runSender(ctx context.Context, pending workqueue.TypedInterface[*events.Observation]) {
	retry := wait.Backoff{Initial: 50 * time.Millisecond, Max: time.Second}
	log := p.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for {
		o, closed := pending.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if o.Change == events.NodeChanged {
			p.nodeLimiter.markObservationInFlight(o)
			if p.CheckInterval > 0 && p.Informers.Nodes.Get(o.Node.Name) != nil {
				p.checkQueue.Add(newCheckObservation(o.Node, 0))
			}
		}
		if !p.isSuperseded(o) {
			_ = retry.Retry(ctx, func() error {
				stored, err := p.Queue.Publish(ctx, o)
				if stored {
					p.published.WithLabelValues(string(o.Change)).Inc()
				} else if errors.Is(err, queue.ErrUnprocessable) {
					p.Log.Error().Err(err).Str("uid", o.CSR.UID).Str("node", o.Node.Name).
						Msg("dropped an invalid observation")
					return nil
				} else if err != nil && ctx.Err() == nil {
					log.Debug().Err(err).Msg("publish failed; retrying")
				}
				p.publishErr.Store(&err)
				return err
			})
		}
		pending.Done(o)
	}
}

// isSuperseded reports whether the CSR in o has a newer version in the cache, which has its own observation.
func (p *publisher) isSuperseded(o *events.Observation) bool {
	if o.IsNodeEvent() || o.Change == events.CSRDeleted {
		return false
	}
	current := p.Informers.CSRs.Get(o.CSR.Name)
	return current != nil && string(current.UID) == o.CSR.UID && current.Version > o.CSR.Version &&
		p.shouldPublish(current)
}
