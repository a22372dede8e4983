package approve

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/cache"
)

// Result is the result for one node.
type Result struct {
	diagnose.NodeReport
	OK      bool `json:"ok"`
	Changed bool `json:"changed"`
	// Changes lists the CSRs that were approved or denied, or would be in a dry run.
	Changes []Change `json:"changes,omitempty"`
}

// Change is one approval or denial.
type Change struct {
	CSR     string         `json:"csr"`
	Kind    events.Kind    `json:"kind"`
	Verdict events.Verdict `json:"verdict"`
}

// nodeTracker is the selector for all CSRs of a set of nodes.
type nodeTracker struct {
	dryRun bool
	names  []string

	mu    sync.Mutex
	nodes map[string]*nodeState
}

type nodeState struct {
	Result
	verdicts  map[string]events.Verdict // latest verdict by CSR UID
	verifying map[events.Kind]string    // UID of the newest approved CSR of each kind, until verification ends

	inProgress, done bool
	checkCount       int
	nextCheck        time.Time
}

// newNodeTracker returns a tracker for names, ignoring duplicates.
func newNodeTracker(names []string, dryRun bool) *nodeTracker {
	t := &nodeTracker{dryRun: dryRun, nodes: map[string]*nodeState{}}
	for _, name := range names {
		if t.nodes[name] == nil {
			t.names = append(t.names, name)
			t.nodes[name] = &nodeState{verdicts: map[string]events.Verdict{}, verifying: map[events.Kind]string{}}
			t.nodes[name].Node = name
		}
	}
	return t
}

// getNameSet returns the set of tracked node names.
func (t *nodeTracker) getNameSet() map[string]bool {
	named := map[string]bool{}
	for _, name := range t.names {
		named[name] = true
	}
	return named
}

// selectsCSR reports whether csr requests the identity of a tracked node.
func (t *nodeTracker) selectsCSR(csr *kube.CSR) bool { return t.nodes[csr.Holder.Node] != nil }

func (t *nodeTracker) updateState(csr *kube.CSR, mutate func(n *nodeState, uid string)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	mutate(t.nodes[csr.Holder.Node], string(csr.UID))
}

// OnDecided implements worker.Observer.
func (t *nodeTracker) OnDecided(csr *kube.CSR, verdict events.Verdict) {
	t.updateState(csr, func(n *nodeState, uid string) {
		if t.dryRun && verdict != events.Hold && n.verdicts[uid] != verdict {
			n.Changes = append(n.Changes, Change{csr.TruncatedName(), cache.ClassifyCSR(csr), verdict})
		}
		n.verdicts[uid] = verdict
	})
}

// OnUpdated implements worker.Observer.
func (t *nodeTracker) OnUpdated(csr *kube.CSR, verdict events.Verdict) {
	t.updateState(csr, func(n *nodeState, uid string) {
		kind := cache.ClassifyCSR(csr)
		n.Changes = append(n.Changes, Change{csr.TruncatedName(), kind, verdict})
		n.checkCount = 0
		n.nextCheck = time.Time{}
		if verdict == events.Approve {
			n.verifying[kind] = uid
		}
	})
}

// OnRecorded implements worker.Observer.
func (t *nodeTracker) OnRecorded(csr *kube.CSR, last *events.Outcome) {
	t.updateState(csr, func(n *nodeState, uid string) {
		if kind := cache.ClassifyCSR(csr); last.State() == events.StateEnded && n.verifying[kind] == uid {
			delete(n.verifying, kind)
			n.nextCheck = time.Time{}
		}
	})
}

var checkBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 500 * time.Millisecond}

const maxConcurrentChecks = 64

// waitForNodes returns each node's result when all nodes are working or ctx is done. It calls progress after each poll.
func (t *nodeTracker) waitForNodes(
	ctx context.Context, diagnoser *diagnose.Diagnoser, progress func([]Result),
) []Result {
	// Checks in progress run to completion, so that they report the node's status instead of a cancellation error.
	checkCtx := context.WithoutCancel(ctx)
	var running sync.WaitGroup
	slots := make(chan struct{}, maxConcurrentChecks)
	for remaining := 1; remaining > 0 && wait.Sleep(ctx, 20*time.Millisecond); progress(t.getResults()) {
		remaining = 0
		t.mu.Lock()
		for _, n := range t.nodes {
			if n.done {
				continue
			}
			remaining++
			if len(slots) < maxConcurrentChecks && !n.inProgress && !time.Now().Before(n.nextCheck) &&
				!t.hasWorkInProgress(diagnoser.Cache.CSRs, n) {
				n.inProgress = true
				slots <- struct{}{}
				running.Go(func() { t.checkNode(checkCtx, diagnoser, n); <-slots })
			}
		}
		t.mu.Unlock()
	}
	running.Wait()
	for _, n := range t.nodes {
		if !n.done {
			slots <- struct{}{}
			running.Go(func() { t.checkNode(checkCtx, diagnoser, n); <-slots })
		}
	}
	running.Wait()
	return t.getResults()
}

// hasWorkInProgress reports whether the worker is still processing a CSR of n, in which case a check is premature.
func (t *nodeTracker) hasWorkInProgress(csrs *cache.CSRs, n *nodeState) bool {
	for _, kind := range []events.Kind{events.Bootstrap, events.Recovery, events.Renewal, events.Serving} {
		for _, csr := range csrs.ListByIdentity(cache.NewNodeIdentity(n.Node, kind)) {
			verdict := n.verdicts[string(csr.UID)]
			if csr.IsPending() && (verdict == "" || verdict != events.Hold && !t.dryRun) ||
				verdict != "" && csr.Stage() == events.CSRApproved {
				return true
			}
		}
	}
	return len(n.verifying) > 0
}

func (t *nodeTracker) checkNode(ctx context.Context, diagnoser *diagnose.Diagnoser, n *nodeState) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	report, err := diagnoser.DiagnoseNode(ctx, n.Node)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		report.Step = Unknown
		report.Detail = err.Error()
	}
	// A node that still uses its previous certificate has not verified the new one.
	if report.Step == diagnose.Working && len(n.verifying) > 0 {
		report.Step = diagnose.NotAnswering
		report.Detail = "Lease has not been renewed since the new client certificate was issued"
		if n.verifying[events.Serving] != "" {
			report.Detail = "kubelet has not loaded the new certificate and serves " + report.Serves.String()
		}
	}
	n.checkCount++
	n.inProgress = false
	n.nextCheck = time.Now().Add(checkBackoff.Delay(n.checkCount))
	n.Step = report.Step
	n.Detail = report.Detail
	n.Request = report.Request
	n.Notes = report.Notes
	n.Serves = report.Serves
	// A working node is not done until its pending CSRs are decided. At the timeout they are reported as undecided.
	if n.Step == diagnose.Working && !t.dryRun && t.hasWorkInProgress(diagnoser.Cache.CSRs, n) {
		n.Step = diagnose.Undecided
		n.Detail = "node is working, but has unfinished CSRs: " + strings.Join(n.Notes, "; ")
		n.Notes = nil
	}
	n.OK = n.Step == diagnose.Working || t.dryRun && n.Step != diagnose.Held && n.Step != Unknown
	n.done = n.OK || t.dryRun
}

// Unknown is the Step of a node whose status could not be read from the API server.
const Unknown diagnose.Step = "unknown"

func (t *nodeTracker) getResults() []Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	results := make([]Result, len(t.names))
	for i, name := range t.names {
		results[i] = t.nodes[name].Result
		results[i].Changes = slices.Clip(results[i].Changes)
		results[i].Changed = len(results[i].Changes) > 0
	}
	return results
}
