package cache

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

const (
	// MaxClaims bounds the other Nodes recorded for one name, because a thousand may list one NAT address.
	MaxClaims = 8
	// maxAddresses bounds the unrequested addresses that a kubelet can add to the record through its Node.
	maxAddresses = 64
)

// Nodes indexes Nodes by name, and by each name or address that they list.
type Nodes struct {
	client *kube.Client

	mu        sync.RWMutex
	byName    map[string]*kube.Node
	byAddress map[string][]string // from a claim key to the sorted names of the Nodes that list it
	// initializedAt has, by Node name, when this process observed the removal of the uninitialized taint.
	initializedAt map[string]time.Time
	platform      events.Platform
	// apiServers are the API servers' addresses. On OKD they determine whose role labels are trusted.
	apiServers []string
}

func newNodes(client *kube.Client) *Nodes {
	return &Nodes{
		client: client, byName: map[string]*kube.Node{}, byAddress: map[string][]string{},
		initializedAt: map[string]time.Time{},
	}
}

func (x *Nodes) applyChange(change kube.Change[kube.Node]) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if change.Old != nil && change.New != nil && change.Old.Equal(change.New) {
		x.byName[change.New.Name] = change.New
		return
	}
	if change.Old != nil {
		x.removeNode(change.Old)
		if change.New == nil || change.New.UID != change.Old.UID {
			delete(x.initializedAt, change.Old.Name)
		} else if change.Old.Uninitialized && !change.New.Uninitialized {
			x.initializedAt[change.Old.Name] = x.client.Now()
		}
	}
	if change.New != nil {
		x.addNode(change.New)
	}
}

func (x *Nodes) addNode(node *kube.Node) {
	x.byName[node.Name] = node
	for _, name := range node.Names() {
		address := policy.GetClaimKey(name)
		if index, found := slices.BinarySearch(x.byAddress[address], node.Name); !found {
			x.byAddress[address] = slices.Insert(x.byAddress[address], index, node.Name)
		}
	}
}

func (x *Nodes) removeNode(node *kube.Node) {
	delete(x.byName, node.Name)
	for _, name := range node.Names() {
		address := policy.GetClaimKey(name)
		if index, found := slices.BinarySearch(x.byAddress[address], node.Name); found {
			x.byAddress[address] = slices.Delete(x.byAddress[address], index, index+1)
		}
		if len(x.byAddress[address]) == 0 {
			delete(x.byAddress, address)
		}
	}
}

// Get returns the Node with name, or nil.
func (x *Nodes) Get(name string) *kube.Node {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byName[name]
}

// List returns every Node, sorted by name.
func (x *Nodes) List() []*kube.Node {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.SortedFunc(maps.Values(x.byName), func(a, b *kube.Node) int { return cmp.Compare(a.Name, b.Name) })
}

// Describe returns the fields of node that the rules read, or nil if node is nil.
func (x *Nodes) Describe(node *kube.Node) *events.Node {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.describeLocked(node, nil)
}

// describeWithClaims reads the Node and the claims on requested from one consistent state of the index.
func (x *Nodes) describeWithClaims(node string, requested []string) (*events.Node, []events.Claim) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	var claims []events.Claim
	for _, name := range requested {
		claims = append(claims, x.listClaims(name, node)...)
	}
	description := x.describeLocked(x.byName[node], requested)
	if description != nil {
		description.Uninitialized = x.byName[node].Uninitialized
	}
	return description, claims
}

// describeLocked always includes the addresses in requested, which must be sorted.
func (x *Nodes) describeLocked(node *kube.Node, requested []string) *events.Node {
	if node == nil {
		return nil
	}
	description := &events.Node{Labels: x.filterTrustedLabels(node)}
	unrequestedCount := 0
	for _, name := range node.Names() {
		if _, isRequested := slices.BinarySearch(requested, name); !isRequested {
			unrequestedCount++
			if unrequestedCount > maxAddresses || len(name) > 253 {
				continue
			}
		}
		if name != node.Name {
			description.Addresses = append(description.Addresses, name)
		}
	}
	return description
}

// listClaims returns the claims on name by Nodes other than requester. Truncation to MaxClaims never drops the Node
// with that name, and drops control-plane Nodes last.
func (x *Nodes) listClaims(name, requester string) []events.Claim {
	var owners, controlPlane, workers []events.Claim
	key := policy.GetClaimKey(name)
	for _, node := range x.byAddress[key] {
		switch claim := (events.Claim{Name: name, Node: node, Labels: x.filterTrustedLabels(x.byName[node])}); {
		case node == requester:
		case policy.GetClaimKey(node) == key && name != requester:
			owners = []events.Claim{{Name: name, Node: node, IsName: true}}
		case policy.IsControlPlane(claim.Labels):
			controlPlane = append(controlPlane, claim)
		case len(workers) <= MaxClaims:
			workers = append(workers, claim)
		}
	}
	claims := append(controlPlane, workers...)
	if len(claims) > MaxClaims {
		claims = claims[:MaxClaims]
		claims[MaxClaims-1].More = true
	}
	return append(owners, claims...)
}

// WasUninitializedAt reports whether the Node with name is known to have had the uninitialized taint at t.
func (x *Nodes) WasUninitializedAt(name string, t time.Time) bool {
	x.mu.RLock()
	defer x.mu.RUnlock()
	node := x.byName[name]
	return node != nil && !t.Before(node.CreationTimestamp.Time) &&
		(node.Uninitialized || t.Before(x.initializedAt[name]))
}
