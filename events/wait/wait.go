// Package wait provides cancelable sleeps, periodic tasks and retries with exponential backoff.
package wait

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Sleep blocks for duration or until ctx is canceled. It returns false if ctx is canceled.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

// RunPeriodically calls task once per interval until ctx is canceled. The first call is after one interval.
func RunPeriodically(ctx context.Context, interval time.Duration, task func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			task()
		}
	}
}

// Backoff is a retry schedule whose delay doubles from Initial to Max, with 25% jitter.
type Backoff struct{ Initial, Max time.Duration }

// Retry calls operation until it succeeds, it returns a backoff.Permanent error, or ctx is canceled.
func (b Backoff) Retry(ctx context.Context, operation func() error) error {
	_, err := b.RetryWithResult(ctx, func() (struct{}, error) { return struct{}{}, operation() })
	return err
}

// RetryWithResult is Retry for an operation that returns a value.
func (b Backoff) RetryWithResult[T any](ctx context.Context, operation func() (T, error)) (T, error) {
	result, err := backoff.Retry(ctx, operation, backoff.WithBackOff(b.newSchedule()), backoff.WithMaxElapsedTime(0))
	return result, backoff.LastError(err)
}

// Delay returns the delay after attempt, which starts at 1. It lets a stateless worker resume a schedule from a
// message's delivery count.
func (b Backoff) Delay(attempt int) time.Duration {
	schedule := b.newSchedule()
	for range min(attempt, 20) - 1 {
		schedule.NextBackOff()
	}
	return schedule.NextBackOff()
}

func (b Backoff) newSchedule() backoff.BackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: b.Initial, MaxInterval: b.Max, Multiplier: 2, RandomizationFactor: 0.25,
	}
}
