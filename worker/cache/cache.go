// Package cache indexes the Nodes and CSRs of the informers, tracks the API server's names and the service CIDRs, and
// reports when any of them may be stale.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/background"
)

// Cache is one process's view of the API server. It is safe for concurrent use.
type Cache struct {
	CSRs  *CSRs
	Nodes *Nodes

	client         *kube.Client
	informers      *kube.Informers
	services       *serviceRanges
	nodesLoaded    atomic.Bool
	serverNamesErr atomic.Pointer[error]
	tasks          *background.Group
}

// New subscribes to informers and returns once the indexes are complete. The Cache refreshes itself until ctx ends or
// Close is called.
func New(ctx context.Context, client *kube.Client, informers *kube.Informers) (*Cache, error) {
	c, err := NewWithoutNodes(ctx, client, informers)
	if err != nil {
		return nil, err
	}
	if err := c.LoadNodes(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// NewWithoutNodes returns a Cache that is stale until LoadNodes is called.
func NewWithoutNodes(ctx context.Context, client *kube.Client, informers *kube.Informers) (*Cache, error) {
	c := &Cache{
		CSRs: newCSRs(client), Nodes: newNodes(client),
		client: client, informers: informers, tasks: background.NewGroup(ctx),
	}
	var group errgroup.Group
	group.Go(func() error { return informers.CSRs.Subscribe(ctx, c.CSRs.applyChange) })
	group.Go(func() error { return c.Nodes.detectPlatform(ctx) })
	group.Go(func() (err error) {
		c.services, err = watchServiceRanges(ctx, client, c.tasks)
		return err
	})
	if err := group.Wait(); err != nil {
		c.Close()
		return nil, err
	}
	c.tasks.Go(c.pollServerNames)
	c.tasks.Go(func(ctx context.Context) { wait.RunPeriodically(ctx, time.Minute, c.CSRs.pruneDeletedCSRs) })
	return c, nil
}

// LoadNodes starts the Node informer, and returns once the index of Nodes is complete. Calls must not overlap.
func (c *Cache) LoadNodes(ctx context.Context) error {
	if c.nodesLoaded.Load() {
		return nil
	}
	c.informers.StartNodeInformer()
	err := c.informers.Nodes.Subscribe(ctx, c.Nodes.applyChange)
	c.nodesLoaded.Store(err == nil)
	return err
}

// CountNodes returns the number of Nodes. Before LoadNodes, it requests the count from the API server.
func (c *Cache) CountNodes(ctx context.Context) (int, error) {
	if !c.nodesLoaded.Load() {
		page, err := c.client.Nodes().List(ctx, metav1.ListOptions{Limit: 1})
		switch {
		case err != nil:
			return 0, fmt.Errorf("count Nodes: %w", err)
		case page.Continue == "":
			return len(page.Items), nil
		case page.RemainingItemCount != nil:
			return len(page.Items) + int(*page.RemainingItemCount), nil
		}
	}
	err := c.LoadNodes(ctx)
	return len(c.Nodes.List()), err
}

// Close stops the Cache's goroutines and waits for them.
func (c *Cache) Close() { c.tasks.Stop() }

// Err returns the reason why the Cache may be stale, or nil. No decision is made from a stale Cache.
func (c *Cache) Err() error {
	if err := c.informers.Err(); err != nil {
		return err
	}
	if !c.nodesLoaded.Load() {
		return errors.New("index of Nodes is not loaded")
	}
	if err := c.serverNamesErr.Load(); err != nil {
		return *err
	}
	return c.services.Err()
}

// ListCount returns how many times the CSR informer has listed. etcd may have been restored between two lists.
func (c *Cache) ListCount() int { return c.informers.CSRs.ListCount() }

// DescribeNames returns the facts that determine which names are reserved for node, and which other Nodes list any of
// names. names must be canonical and sorted.
func (c *Cache) DescribeNames(node string, names []string) (events.Facts, error) {
	serverNames, err := c.client.ServerNames()
	facts := events.Facts{
		APIServerNames: serverNames, Platform: c.Nodes.Platform(),
		ServiceCIDRs: c.services.listCIDRs(), LikelyServiceCIDRs: c.services.inferCIDRs(serverNames),
	}
	facts.Node, facts.Claims = c.Nodes.describeWithClaims(node, names)
	return facts, err
}

const (
	// serverNamesInterval bounds the delay before a new SAN of the API server's certificate is reserved.
	serverNamesInterval    = 5 * time.Second
	serverNamesRetryDelay  = 500 * time.Millisecond
	maxServerNamesFailures = 3
)

// pollServerNames refreshes the API server's names, and marks the Cache stale after consecutive failures.
func (c *Cache) pollServerNames(ctx context.Context) {
	failureCount := 0
	for delay := serverNamesInterval; wait.Sleep(ctx, delay); {
		requestCtx, cancel := context.WithTimeout(ctx, serverNamesInterval)
		err := cmp.Or(c.client.RefreshServerNames(requestCtx), c.Nodes.refreshAPIServers(requestCtx))
		cancel()
		if err == nil {
			failureCount = 0
			delay = serverNamesInterval
			c.serverNamesErr.Store(nil)
			continue
		}
		failureCount++
		delay = serverNamesRetryDelay
		if failureCount >= maxServerNamesFailures {
			c.serverNamesErr.Store(new(fmt.Errorf("read the certificate of API server %s: %w",
				c.client.Config.Host, err)))
		}
	}
}
