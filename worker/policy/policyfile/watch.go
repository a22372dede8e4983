package policyfile

import (
	"bytes"
	"context"
	"time"

	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/policy"
)

const (
	pollInterval  = 500 * time.Millisecond
	retryInterval = 30 * time.Second
)

// Watch polls path until ctx is done. Whenever the file changes, it calls apply with the new policy and then report
// with the result. A failed load is retried and reported every retryInterval. Reopening path on each poll follows the
// symlinks of a mounted ConfigMap.
func Watch(ctx context.Context, path string, apply func(*policy.Policy) error, report func(error)) {
	var previous, attempted []byte
	var failedAt time.Time
	wait.RunPeriodically(ctx, pollInterval, func() {
		text, err := readFile(path)
		// A partially written file can be a valid, more permissive policy, so two consecutive reads must match.
		isStable := bytes.Equal(text, previous)
		previous = text
		isChanged := attempted == nil || !bytes.Equal(text, attempted)
		isRetryDue := !failedAt.IsZero() && time.Since(failedAt) >= retryInterval
		if !isStable || !isChanged && !isRetryDue {
			return
		}
		var p *policy.Policy
		if err == nil {
			p, err = Parse(path, text)
		}
		if err == nil {
			err = apply(p)
		}
		attempted = append([]byte{}, text...)
		failedAt = time.Time{}
		if err != nil {
			failedAt = time.Now()
		}
		report(err)
	})
}
