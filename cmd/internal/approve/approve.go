// Package approve runs a worker that is restricted to the given nodes or CSRs, and reports the result for each.
package approve

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/cmd/internal/service"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/verify"
)

// RunForNodes decides the CSRs of nodes, and returns their results when all are working or timeout expires. It calls
// progress periodically with the current results.
func RunForNodes(
	ctx context.Context, config service.Config, nodes []string, timeout time.Duration, progress func([]Result),
) (results []Result, err error) {
	t := newNodeTracker(nodes, config.Worker.DryRun)
	config.Evaluation.Named = t.getNameSet()
	err = runService(ctx, config, t, timeout, func(ctx context.Context, diagnoser *diagnose.Diagnoser) {
		results = t.waitForNodes(ctx, diagnoser, progress)
	})
	return results, err
}

// selector selects the CSRs that the worker may modify, and tracks their progress.
type selector interface {
	worker.Observer
	selectsCSR(*kube.CSR) bool
}

// runService runs a publisher and a worker until waitForResults returns. The context passed to waitForResults is
// canceled when timeout expires or the service fails.
func runService(
	ctx context.Context, config service.Config, csrSelector selector, timeout time.Duration,
	waitForResults func(context.Context, *diagnose.Diagnoser),
) error {
	config.Storage.Retention = record.DefaultRetention
	// The command is interactive, so it retries sooner than the service. The interval grows with the node count to
	// limit the load on the API server.
	config.Worker.HoldInterval = time.Second * time.Duration(1+len(config.Evaluation.Named)/100)
	config.Worker.MaxProbeInterval = config.Worker.HoldInterval / 5

	s, err := service.Start(ctx, config, prometheus.NewRegistry())
	if err != nil {
		return err
	}
	defer s.Close()
	s.Filter = csrSelector.selectsCSR
	s.Observer = csrSelector
	serviceCtx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { stop(s.Run(serviceCtx)) })
	defer running.Wait()
	defer stop(nil)

	waitCtx, cancel := context.WithTimeout(serviceCtx, timeout)
	defer cancel()
	checker := &verify.Checker{
		Client: s.Client, Evaluator: s.Evaluator, Mode: s.Probe, MayProxy: s.Permissions.MayProxy,
	}
	waitForResults(waitCtx,
		&diagnose.Diagnoser{Client: s.Client, Cache: s.Cache, Evaluator: s.Evaluator, Checker: checker})
	if ctx.Err() != nil {
		return nil // after an interrupt, the caller reports the partial results
	}
	return context.Cause(serviceCtx)
}
