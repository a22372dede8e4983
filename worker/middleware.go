package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
)

var staleCacheBackoff = wait.Backoff{Initial: 50 * time.Millisecond, Max: time.Second}

// withCacheSync calls handle once the cache has reached the versions in the message. While the cache is stale the
// message is requeued, possibly to another worker.
func withCacheSync(cached *cache.Cache, handle queue.Handler) queue.Handler {
	return func(ctx context.Context, d *queue.Delivery) (queue.Result, error) {
		if err := cached.WaitForObservation(ctx, &d.Observation); errors.Is(err, cache.ErrStale) {
			return queue.Result{RequeueAfter: staleCacheBackoff.Delay(d.Attempt)}, nil
		} else if err != nil {
			return queue.Result{}, err
		}
		return handle(ctx, d)
	}
}

// withRecovery converts a panic in handle to an error.
func withRecovery(log zerolog.Logger, handle queue.Handler) queue.Handler {
	return func(ctx context.Context, d *queue.Delivery) (_ queue.Result, err error) {
		defer recoverPanic(log, &err)
		return handle(ctx, d)
	}
}

// recoverPanic must be deferred directly. It logs a panic with its stack trace, and sets err to one that dead-letters
// the message, because a CSR that crashes one worker would crash them all.
func recoverPanic(log zerolog.Logger, err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("%w: panic in handler: %v", queue.ErrUnprocessable, value)
		log.Error().Err(*err).Str("stack", string(debug.Stack())).Msg("recovered from panic")
	}
}
