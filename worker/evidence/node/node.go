// Package node gathers evidence from the cached Nodes and CSRs.
package node

import (
	"context"
	"slices"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
)

// Names is the source of reserved names, the requester's Node, and other Nodes' claims on the requested names.
type Names struct{ Cache *cache.Cache }

// Gather implements evidence.Source. It also finds claims on the addresses in q.Facts.Resolved.
func (s Names) Gather(_ context.Context, q *evidence.Query) error {
	if !q.HasRule("ReservedName") || q.NodeName() == "" {
		return nil
	}
	names := q.CSR.Names
	for _, resolution := range q.Facts.Resolved {
		names = events.CanonicalizeNames(slices.Concat(names, resolution.Addresses), nil)
	}
	found, err := s.Cache.DescribeNames(q.NodeName(), names)
	if err != nil {
		return err
	}
	q.Facts.APIServerNames = found.APIServerNames
	q.Facts.ServiceCIDRs = found.ServiceCIDRs
	q.Facts.LikelyServiceCIDRs = found.LikelyServiceCIDRs
	q.Facts.Platform = found.Platform
	q.Facts.Claims = found.Claims
	q.Facts.Node = found.Node
	return nil
}

// Registration is the source of the Node for a client CSR, and of conflicting bootstrap CSRs.
type Registration struct{ Cache *cache.Cache }

// Gather implements evidence.Source. It reads q.Facts.Machines.
func (s Registration) Gather(ctx context.Context, q *evidence.Query) (err error) {
	isJoining := q.HasRule("NodeIsLive")
	// For other kinds, Names has already set q.Facts.Node.
	needsNode := isJoining || q.HasRule("NodeNotFound") && !q.HasRule("ReservedName")
	if !needsNode || q.NodeName() == "" {
		return nil
	}
	node := s.Cache.Nodes.Get(q.NodeName())
	if isJoining {
		// A stale "not found" would issue a live node's identity, so confirm it whenever the CSR could be approved.
		if q.Facts.Named || cache.HasNodeCredential(q.CSR) || q.Policy.ExpectsNode(q.NodeName(), q.Facts.Machines) {
			if node, err = s.Cache.Nodes.GetConsistent(ctx, q.NodeName()); err != nil {
				return err
			}
		}
		conflicts := s.Cache.CSRs.FindConflicts(q.CSR)
		q.Facts.Newer = conflicts.Newer
		q.Facts.Conflicting = conflicts.OtherRequester
		q.Facts.Admitted = conflicts.LastApproval
	}
	q.Facts.Node = s.Cache.Nodes.Describe(node)
	return nil
}
