// Package evaluate authorizes a CSR's requester, gathers the evidence, and applies the policy.
package evaluate

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence/block"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/evidence/inventory"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/evidence/lease"
	"github.com/countersign/countersign/worker/evidence/network"
	"github.com/countersign/countersign/worker/policy"
)

// Options are the operator's inputs to every evaluation.
type Options struct {
	Policy *policy.Policy
	// MachineClient connects to the management cluster, if the Machines are not in the workload cluster.
	MachineClient *kube.Client
	Inventory     inventory.Options
	// Named has the nodes passed as arguments to the running command. Override applies only to them.
	Named    map[string]bool
	Override *events.Override
	// StartupGrace is how long after New every Node is treated as live. A service needs it, because it may have
	// restarted together with the API server.
	StartupGrace time.Duration
	Kubelets     kubelet.Options
	Dialer       network.Dialer
	// LookupTimeout is how long an evaluation waits for DNS, for a command that does not retry.
	LookupTimeout time.Duration
	// Records are searched for a node's last certificate.
	Records []history.Record
	// TrackChanges enables the Changes queue and repeated probes. A worker requires it.
	TrackChanges bool
}

// Evaluator evaluates CSRs under a replaceable policy. It is safe for concurrent use.
type Evaluator struct {
	Cache     *cache.Cache
	Blocks    *block.Source
	History   *history.Source
	Leases    *lease.Source
	KubeletCA *kubelet.CA
	Prober    *kubelet.Prober

	client  *kube.Client
	options Options
	changes *changeTracker
	tasks   *background.Group // owns the probes and the watch of blocks, which outlive a policy
	active  atomic.Pointer[pipeline]
}

// New returns an Evaluator once the evidence that options.Policy requires is available. ctx bounds only that wait. The
// caller must call Close.
func New(ctx context.Context, client *kube.Client, cached *cache.Cache, options Options) (*Evaluator, error) {
	ca, err := kubelet.NewCA(ctx, client, options.Kubelets)
	if err != nil {
		return nil, err
	}
	e := &Evaluator{
		Cache: cached, Leases: lease.NewSource(client, cached.Nodes, options.StartupGrace), KubeletCA: ca,
		History: &history.Source{Client: client, Cache: cached, CA: ca, Records: options.Records},
		client:  client, options: options, changes: newChangeTracker(client, cached.CSRs, options.TrackChanges),
		tasks: background.NewGroup(context.WithoutCancel(ctx)),
	}
	e.Prober = kubelet.NewProber(kubelet.ProberConfig{
		Client: client, CA: ca, Dialer: options.Dialer, Port: options.Kubelets.Port, Tasks: e.tasks,
		ShouldRepeat: e.changes.isAwaitingProbe, OnChange: e.changes.enqueueNode,
	})
	if e.Blocks, err = block.Watch(ctx, e.tasks, client, e.changes.enqueueNode); err == nil {
		err = e.SetPolicy(ctx, options.Policy)
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// Close stops all watches, probes and lookups, and waits for them. It must not run concurrently with SetPolicy.
func (e *Evaluator) Close() {
	if active := e.active.Load(); active != nil {
		active.stopTasks(nil)
	}
	e.tasks.Stop()
	e.changes.queue.ShutDown()
}

// Err returns the reason why the cached Nodes, CSRs or blocks may be stale, or nil.
func (e *Evaluator) Err() error { return cmp.Or(e.Cache.Err(), e.Blocks.Err()) }

// Dialer returns the dialer for kubelets and DNS servers.
func (e *Evaluator) Dialer() network.Dialer { return e.options.Dialer }

// Changes returns the queue of pending CSRs affected by a change that no publisher watches, such as the policy, a
// Machine or a probe result. It stays empty unless Options.TrackChanges is set.
func (e *Evaluator) Changes() workqueue.TypedInterface[types.UID] { return e.changes.queue }

// Policy returns the active policy.
func (e *Evaluator) Policy() *policy.Policy { return e.active.Load().policy }

const sourceSyncTimeout = 30 * time.Second

// SetPolicy activates p once its sources have synced. On error the previous policy stays active. Calls must not
// overlap.
func (e *Evaluator) SetPolicy(ctx context.Context, p *policy.Policy) error {
	next := &pipeline{policy: p, tasks: background.NewGroup(context.WithoutCancel(ctx))}
	ctx, cancel := context.WithTimeout(ctx, sourceSyncTimeout)
	defer cancel()
	if err := e.addSources(ctx, next); err != nil {
		next.stopTasks(e.active.Load())
		return err
	}
	if previous := e.active.Swap(next); previous != nil {
		previous.stopTasks(next)
		e.changes.enqueueCSRs(e.Cache.CSRs.ListPendingCSRs())
	}
	return nil
}
