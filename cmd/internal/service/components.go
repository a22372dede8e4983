package service

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// components is the tasks and the resources of a process, or of a part of one.
type components struct {
	tasks   []func(context.Context) error
	closers []func()
}

// addTask adds a task that runs until its context ends.
func (c *components) addTask(run func(context.Context)) {
	c.tasks = append(c.tasks, func(ctx context.Context) error { run(ctx); return nil })
}

func (c *components) addCloser(closeResource func()) { c.closers = append(c.closers, closeResource) }

// Run runs the tasks until ctx ends or one fails, and waits for all of them.
func (c *components) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, task := range c.tasks {
		group.Go(func() error { return task(ctx) })
	}
	return group.Wait()
}

// Close releases the resources in reverse order.
func (c *components) Close() {
	for _, closeResource := range slices.Backward(c.closers) {
		closeResource()
	}
}
