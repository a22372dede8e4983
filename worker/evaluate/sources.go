package evaluate

import (
	"cmp"
	"context"

	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/dns"
	"github.com/countersign/countersign/worker/evidence/node"
	"github.com/countersign/countersign/worker/evidence/ocm"
	"github.com/countersign/countersign/worker/policy"
)

// pipeline is a policy with its sources of evidence. They are replaced together.
type pipeline struct {
	policy *policy.Policy
	// tasks owns the sources' goroutines, and is stopped when the policy is replaced.
	tasks    *background.Group
	machines *machineSources
	// sources run once, in order. Each can read the facts of those before it.
	sources []evidence.Source
	// probes run repeatedly after the first decision, until the rules need no more targets probed.
	probes []evidence.Source
}

// addSources is the only list of evidence sources. ctx bounds the wait for their initial sync.
func (e *Evaluator) addSources(ctx context.Context, p *pipeline) error {
	machines, err := e.startMachineSources(ctx, p.policy)
	if err != nil {
		return err
	}
	p.machines = machines
	if e.options.TrackChanges && len(p.policy.Clusters) > 0 {
		if err := ocm.Watch(p.tasks, e.client, e.changes.enqueueCluster); err != nil {
			return err
		}
	}
	resolver := dns.NewSource(dns.Config{
		Resolver: e.options.Dialer.NewResolver(cmp.Or(p.policy.DNS, &policy.DNS{}).Server),
		Nodes:    e.Cache.Nodes, Tasks: p.tasks, WaitTimeout: e.options.LookupTimeout, OnChange: e.changes.enqueueNode,
	})
	p.sources = []evidence.Source{
		e.Blocks,
		resolver,
		node.Names{Cache: e.Cache},
		machines,
		node.Registration{Cache: e.Cache},
		e.Leases,
		e.newRecoverySource(),
		e.History,
		ocm.Source{Client: e.client},
	}
	p.probes = []evidence.Source{
		e.Prober,
		evidence.SourceFunc(machines.annotateProbes),
		evidence.SourceFunc(resolver.ResolveTargets),
	}
	return nil
}

func gatherEvidence(ctx context.Context, sources []evidence.Source, q *evidence.Query) error {
	for _, source := range sources {
		if err := source.Gather(ctx, q); err != nil {
			return err
		}
	}
	return nil
}
