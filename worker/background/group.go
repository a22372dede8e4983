// Package background owns goroutines that must start before their component's constructor returns, such as informers,
// or that start on demand, such as probes.
package background

import (
	"context"
	"sync"
)

// Group runs tasks under one context, and waits for them in Stop.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // orders running.Go before running.Wait
	running sync.WaitGroup
}

// NewGroup returns a Group whose tasks are canceled when ctx ends or Stop is called.
func NewGroup(ctx context.Context) *Group {
	ctx, cancel := context.WithCancel(ctx)
	return &Group{ctx: ctx, cancel: cancel}
}

// Go runs task in a new goroutine. It returns false, and does not run task, if the Group is canceled.
func (g *Group) Go(task func(context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(func() { task(g.ctx) })
	return true
}

// Stop cancels all tasks and returns when they have exited. It is idempotent.
func (g *Group) Stop() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}
