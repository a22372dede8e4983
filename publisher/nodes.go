package publisher

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

func (p *publisher) handleNodeChange(change kube.Change[kube.Node]) {
	if change.Old != nil && change.New != nil && change.Old.Equal(change.New) {
		return
	}
	node := cmp.Or(change.New, change.Old)
	ref := newNodeRef(node)
	if !change.Initial || ref.Version > p.lastNode.Load().Version {
		p.lastNode.Store(&ref)
	}
	// Changes made while no publisher was running take effect when each held CSR is next evaluated.
	if change.Initial {
		return
	}
	retained := change.New.Names()
	if change.Old.IsReady() && !change.New.IsReady() {
		retained = nil // the Node may be down, which weakens its claims to the addresses that it lists
	}
	released := slices.DeleteFunc(change.Old.Names(), func(name string) bool {
		_, found := slices.BinarySearch(retained, name)
		return found
	})
	if o, delay := p.nodeLimiter.addChange(ref, released); o != nil {
		p.decideQueue.AddAfter(o, delay)
	}
}

// Each Node is limited to a burst of nodeBurst messages and then one per nodeInterval, so that a kubelet that changes
// its addresses continuously can't overload the workers.
const (
	nodeBurst        = 5
	nodeInterval     = time.Second
	maxReleasedNames = 64
	maxNameBytes     = 253
)

// nodeChangeLimiter is a token bucket for each Node, which merges the changes that it delays.
type nodeChangeLimiter struct {
	mu     sync.Mutex
	unsent map[string]*events.Observation
	// refilledAt is the time at which each Node's bucket is full again. Full buckets are evicted.
	refilledAt   map[string]time.Time
	lastEviction time.Time
}

func newNodeChangeLimiter() *nodeChangeLimiter {
	return &nodeChangeLimiter{unsent: map[string]*events.Observation{}, refilledAt: map[string]time.Time{}}
}

// addChange returns an observation and the delay before sending it, or nil if it merged the change into a queued one.
func (n *nodeChangeLimiter) addChange(node events.Ref, released []string) (*events.Observation, time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	n.evictIdleNodes(now)
	o, isQueued := n.unsent[node.Name]
	if !isQueued {
		o = &events.Observation{Change: events.NodeChanged}
		n.unsent[node.Name] = o
	}
	o.Node = node
	for _, name := range released {
		if len(o.Released) < maxReleasedNames && len(name) <= maxNameBytes {
			o.Released = append(o.Released, name)
		}
	}
	if isQueued {
		return nil, 0
	}
	refillTime := max(n.refilledAt[node.Name].Sub(now), 0) + nodeInterval
	n.refilledAt[node.Name] = now.Add(refillTime)
	return o, refillTime - nodeBurst*nodeInterval
}

// markObservationInFlight stops merging changes into o, so that the sender can read it without the lock.
func (n *nodeChangeLimiter) markObservationInFlight(o *events.Observation) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.unsent, o.Node.Name)
}

func (n *nodeChangeLimiter) evictIdleNodes(now time.Time) {
	if now.Sub(n.lastEviction) < time.Minute {
		return
	}
	n.lastEviction = now
	for name, refilledAt := range n.refilledAt {
		if refilledAt.Before(now) {
			delete(n.refilledAt, name)
		}
	}
}
