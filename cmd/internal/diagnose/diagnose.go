// Package diagnose implements the read-only operator commands: it reports the status of a node, the reason that a CSR
// is pending, and the health of an installation.
package diagnose

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/verify"
)

// Diagnoser runs diagnostics against one cluster.
type Diagnoser struct {
	Client    *kube.Client
	Cache     *cache.Cache
	Evaluator *evaluate.Evaluator
	Checker   *verify.Checker
	// Namespace is the namespace in which Countersign is installed.
	Namespace string
	// ClusterName is the name that the installation gives the cluster, or "".
	ClusterName string
	// Informers feed the Cache, until CancelInformers is called. Both are nil if another component owns them, in which
	// case Close must not be called.
	Informers       *kube.Informers
	CancelInformers context.CancelCauseFunc
}

// Close stops the background tasks of the Evaluator, the Cache and the informers, and waits for them.
func (d *Diagnoser) Close() {
	d.Evaluator.Close()
	d.Cache.Close()
	d.CancelInformers(nil)
	d.Informers.Wait()
}

// mapConcurrently calls transform for each value, with bounded concurrency, and returns the results in input order.
func mapConcurrently[T, R any](
	ctx context.Context, values []T, transform func(context.Context, T) (R, error),
) ([]R, error) {
	results := make([]R, len(values))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(96)
	for i, value := range values {
		group.Go(func() (err error) {
			results[i], err = transform(ctx, value)
			return err
		})
	}
	return results, group.Wait()
}

type evaluateFunc func(context.Context, *kube.CSR, evidence.Mode) (*evaluate.Evaluation, error)

// evaluateCSRs evaluates csrs and returns the results in input order. The probes of all CSRs run concurrently, so their
// timeouts overlap. A CSR whose probes are still pending is evaluated again, with exponential backoff.
func evaluateCSRs(ctx context.Context, csrs []*kube.CSR, evaluateCSR evaluateFunc) ([]*evaluate.Evaluation, error) {
	evaluations := make([]*evaluate.Evaluation, len(csrs))
	var pendingIndexes []int
	for i := range csrs {
		pendingIndexes = append(pendingIndexes, i)
	}
	for delay := 50 * time.Millisecond; ; delay *= 2 {
		_, err := mapConcurrently(ctx, pendingIndexes, func(ctx context.Context, i int) (_ struct{}, err error) {
			evaluations[i], err = evaluateCSR(ctx, csrs[i], evidence.Survey)
			return struct{}{}, err
		})
		if err != nil {
			return nil, err
		}
		pendingIndexes = slices.DeleteFunc(pendingIndexes, func(i int) bool { return !evaluations[i].Pending })
		if len(pendingIndexes) == 0 || delay > evidence.ProbeTimeout || !wait.Sleep(ctx, delay) {
			return evaluations, ctx.Err()
		}
	}
}
