// Package worker has one handler for each queue. decideHandler approves or denies a pending CSR, verifyHandler records
// its progress up to a final outcome, and checkHandler monitors the certificate that each kubelet serves. All state can
// be rebuilt from the API server and the record, so any number of workers may run and any may be killed.
package worker

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/quota"
	"github.com/countersign/countersign/worker/verify"
)

// These limits are high because a probe of an unreachable node blocks for seconds.
const (
	verifyConcurrency = 1024
	checkConcurrency  = 256
)

// Run consumes the queues until ctx ends, and returns when all work in flight is complete.
func Run(ctx context.Context, config Config) {
	if config.Observer == nil {
		config.Observer = noopObserver{}
	}
	cached := config.Evaluator.Cache
	shared := newComponents(&config)
	inventory := &inventoryReader{
		store: config.Record, cache: cached, client: config.Client, log: shared.sampledLog,
		loaded: map[events.Holder]bool{},
	}
	registerGauges(&config)
	config.Metrics.MustRegister(newCertificateCollector(ctx, &config, inventory, shared.issuers))

	var running sync.WaitGroup
	defer running.Wait()
	startConsumer := func(consumer queue.Consumer) *queue.Consumer {
		consumer.Handle = withRecovery(config.Log, withCacheSync(cached, consumer.Handle))
		consumer.Handled = shared.metrics.newMessageCounter(consumer.Queue)
		running.Go(func() { config.Queue.Consume(ctx, consumer) })
		running.Go(func() { shared.metrics.pollBacklog(ctx, config.Queue, &consumer) })
		return &consumer
	}
	running.Go(func() { shared.events.Run(ctx) })
	running.Go(func() { config.Permissions.Run(ctx) })

	decider := newDecideHandler(&config, shared)
	consumer := queue.Consumer{
		Queue: events.DecideQueue, Concurrency: config.Concurrency, Handle: decider.Handle,
		Ready: config.Evaluator.Err,
	}
	if config.DryRun {
		consumer.Group = "dry-run"
	}
	scheduler := newRequeuer(&config, decider, startConsumer(consumer), shared.sampledLog)
	running.Go(func() { scheduler.Run(ctx) })
	if config.DryRun {
		return
	}

	startConsumer(queue.Consumer{
		Queue: events.VerifyQueue, Concurrency: verifyConcurrency, Handle: newVerifyHandler(&config, shared).Handle,
		Ready: cached.Err,
	})
	if config.Filter != nil {
		return
	}

	blocks := &blockRecorder{source: config.Evaluator.Blocks, writer: shared.writer, log: shared.sampledLog}
	running.Go(func() { blocks.Run(ctx) })
	running.Go(func() { inventory.Run(ctx) })
	startConsumer(queue.Consumer{
		Queue: events.CheckQueue, Concurrency: checkConcurrency,
		Handle: newCheckHandler(&config, shared, inventory).Handle,
		Ready:  func() error { return cmp.Or(cached.Err(), inventory.Err(), config.Record.CheckWritable()) },
	})
}

// components are the dependencies that several handlers share.
type components struct {
	metrics  *metrics
	events   *eventRecorder
	writer   *recordWriter
	progress *progressRecorder
	handoff  *handoff
	quotas   *quota.Requests
	checker  *verify.Checker
	csrLocks *keyedMutex
	issuers  *issuerDescriber
	// sampledLog is for failures that would repeat for every CSR.
	sampledLog zerolog.Logger
}

func newComponents(config *Config) *components {
	csrs := config.Evaluator.Cache.CSRs
	c := &components{
		metrics:    newMetrics(config.Metrics),
		handoff:    &handoff{queue: config.Queue, csrs: csrs, shouldHandleCSR: config.shouldHandleCSR},
		quotas:     quota.NewRequests(config.ApprovalQuota, config.RefusalQuota, csrs),
		csrLocks:   &keyedMutex{},
		sampledLog: config.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		checker: &verify.Checker{
			Client: config.Client, Evaluator: config.Evaluator, Mode: config.Probe,
			MayProxy: config.Permissions.MayProxy,
		},
	}
	c.events = newEventRecorder(config.Client, c.sampledLog)
	c.issuers = &issuerDescriber{trust: kubelet.NewTrust(config.Evaluator.KubeletCA), log: c.sampledLog}
	c.writer = newRecordWriter(config, c.metrics)
	c.progress = &progressRecorder{
		history: config.Evaluator.History,
		writer:  c.writer, cache: config.Evaluator.Cache, getPolicy: config.Evaluator.Policy, events: c.events,
		overruled: c.metrics.overruled, issuers: c.issuers,
	}
	return c
}
