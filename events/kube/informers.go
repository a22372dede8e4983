package kube

import (
	"cmp"
	"context"
	"sync"
)

// Informers holds the informers that a publisher and a worker in one process share.
type Informers struct {
	CSRs  *Informer[CSR]
	Nodes *Informer[Node]

	// StartNodeInformer starts Nodes, unless it is already running.
	StartNodeInformer func()

	goroutines sync.WaitGroup
}

// StartInformers starts both informers. To stop them, cancel ctx and call Wait.
func (c *Client) StartInformers(ctx context.Context) *Informers {
	i := c.StartCSRInformer(ctx)
	i.StartNodeInformer()
	return i
}

// StartCSRInformer is StartInformers for a command that may not need the Nodes, which take seconds to list in a large
// cluster. Err returns an error until they are listed.
func (c *Client) StartCSRInformer(ctx context.Context) *Informers {
	i := &Informers{
		CSRs: NewInformer(csrResource, c.CSRs(), TrimCSR),
		Nodes: NewInformer("nodes", newListClient[sparseNode, sparseNodeList](c.sparseNodes, "nodes", ""),
			func(n *sparseNode) *Node { return TrimNode(&n.Node) }),
	}
	i.goroutines.Go(func() { i.CSRs.Run(ctx) })
	i.StartNodeInformer = sync.OnceFunc(func() { i.goroutines.Go(func() { i.Nodes.Run(ctx) }) })
	return i
}

// Wait blocks until both informers have stopped. No handler is called for a change after it returns.
func (i *Informers) Wait() { i.goroutines.Wait() }

// Err returns the reason that either cache may be stale, or nil if both are current.
func (i *Informers) Err() error { return cmp.Or(i.CSRs.Err(), i.Nodes.Err()) }
