package evaluate

import (
	"cmp"
	"context"

	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/inventory"
	"github.com/countersign/countersign/worker/evidence/machine"
	"github.com/countersign/countersign/worker/policy"
)

// machineSources provide the facts about Machines. Successive policies share them while their MachineSource is
// unchanged, so that a reload neither lists the Machines again nor resets the inventory's rate limits.
type machineSources struct {
	config policy.MachineSource
	tasks  *background.Group
	// sources and probes are included in pipeline.sources and pipeline.probes.
	sources, probes []evidence.Source
}

// Gather implements evidence.Source.
func (m *machineSources) Gather(ctx context.Context, q *evidence.Query) error {
	return gatherEvidence(ctx, m.sources, q)
}

func (m *machineSources) annotateProbes(ctx context.Context, q *evidence.Query) error {
	return gatherEvidence(ctx, m.probes, q)
}

// startMachineSources returns the active policy's sources if p has the same MachineSource, and otherwise starts new
// ones. ctx bounds the wait for their initial sync.
func (e *Evaluator) startMachineSources(ctx context.Context, p *policy.Policy) (*machineSources, error) {
	config := cmp.Or(p.Machines, &policy.Machines{}).MachineSource
	if active := e.active.Load(); active != nil && active.machines.config == config {
		return active.machines, nil
	}
	m := &machineSources{config: config, tasks: background.NewGroup(context.WithoutCancel(ctx))}
	var err error
	switch {
	case config.Inventory.URL != "":
		err = e.addInventory(m)
	case config.APIGroup != "":
		err = e.addMachineWatch(ctx, m)
	}
	if err != nil {
		m.tasks.Stop()
		return nil, err
	}
	return m, nil
}

func (e *Evaluator) addInventory(m *machineSources) error {
	source, err := inventory.NewSource(inventory.Config{
		Options: e.options.Inventory, Endpoint: m.config.Inventory, Nodes: e.Cache.Nodes, Now: e.client.Now,
		Tasks: m.tasks, OnChange: e.changes.enqueueNode,
	})
	m.sources = []evidence.Source{source}
	return err
}

func (e *Evaluator) addMachineWatch(ctx context.Context, m *machineSources) error {
	client := cmp.Or(e.options.MachineClient, e.client)
	source, err := machine.Watch(ctx, m.tasks, client, m.config, e.changes.enqueueNode)
	if err != nil {
		return err
	}
	m.sources = []evidence.Source{source}
	m.probes = []evidence.Source{evidence.SourceFunc(source.AnnotateProbes)}
	if m.config.APIGroup == policy.OpenShiftMachineAPI {
		m.sources = append(m.sources, machine.EgressIPs{Client: e.client})
	}
	return nil
}

// stopTasks stops the goroutines of p, except for those that it shares with retained, which may be nil.
func (p *pipeline) stopTasks(retained *pipeline) {
	p.tasks.Stop()
	if p.machines != nil && (retained == nil || retained.machines != p.machines) {
		p.machines.tasks.Stop()
	}
}
