// Package inventory gathers the same evidence as package machine from an HTTPS endpoint.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/network"
	"github.com/countersign/countersign/worker/policy"
)

var (
	// ErrPending ends an evaluation in mode evidence.Decide while a lookup is incomplete. Config.OnChange is called
	// when the lookup succeeds.
	ErrPending = errors.New("inventory lookup is in progress")
	// ErrUnavailable wraps every other error of Gather.
	ErrUnavailable = errors.New("inventory is unavailable")
)

const (
	// waitTimeout is how long the modes other than evidence.Decide wait for a lookup, including its time in the queue.
	waitTimeout = requestTimeout + 2*time.Second
	// maxClaimants limits the other Nodes that are looked up for one CSR. The claims of any further Nodes still block.
	maxClaimants = 16
	// pollWindow is the age up to which a held CSR is evaluated again as soon as its cached result expires, because an
	// inventory can lag behind a new machine.
	pollWindow = 2 * time.Minute
)

// Options are the operator's settings for the policy's inventory.
type Options struct {
	// CAFile and TokenFile replace the paths in the policy.
	CAFile, TokenFile string
	// IgnorePolicyFiles must be set for a policy that was read from the cluster. Otherwise its author could have any
	// local file sent to any URL as the token.
	IgnorePolicyFiles bool
	// DeferErrors makes an unusable file fail only the evaluations that need the inventory, instead of NewSource.
	DeferErrors bool
	Dialer      network.Dialer
}

// Config has the dependencies of a Source.
type Config struct {
	Options
	Endpoint policy.InventoryEndpoint
	Nodes    *cache.Nodes
	Now      func() time.Time
	// Tasks owns the lookups, which run in the background so that a slow response blocks no handler.
	Tasks *background.Group
	// OnChange is called with the node of a CSR when a result that it needs is available.
	OnChange func(node string)
}

// Source looks up nodes in the inventory.
type Source struct {
	config    Config
	scheduler *scheduler
	fileErr   error
}

// NewSource returns a Source with an empty cache. It sends no request.
func NewSource(config Config) (*Source, error) {
	endpoint, err := config.resolveEndpoint()
	client := newClient(endpoint, config.Dialer)
	if err == nil {
		err = client.validateFiles()
	}
	if err != nil && !config.DeferErrors {
		return nil, fmt.Errorf("inventory %s: %w", endpoint.URL, err)
	}
	config.Tasks.Go(func(ctx context.Context) {
		<-ctx.Done()
		client.transport.CloseIdleConnections()
	})
	return &Source{config: config, scheduler: newScheduler(client, config.Tasks, config.OnChange), fileErr: err}, nil
}

func (c *Config) resolveEndpoint() (policy.InventoryEndpoint, error) {
	endpoint := c.Endpoint
	usesPolicyFile := endpoint.TokenFile != "" && c.TokenFile == "" || endpoint.CAFile != "" && c.CAFile == ""
	if c.IgnorePolicyFiles && usesPolicyFile {
		return policy.InventoryEndpoint{URL: endpoint.URL},
			errors.New("the installed policy's tokenFile and caFile are paths in Countersign's pods")
	}
	endpoint.TokenFile = cmp.Or(c.TokenFile, endpoint.TokenFile)
	endpoint.CAFile = cmp.Or(c.CAFile, endpoint.CAFile)
	return endpoint, nil
}

// Gather implements evidence.Source. It sets q.Facts.Machines, and OnMachine for each claim on one of the machine's
// addresses. It reads q.Facts.Node and q.Facts.Claims.
func (s *Source) Gather(ctx context.Context, q *evidence.Query) error {
	node := q.NodeName()
	request := q.CSR.ClassificationFields()
	hasNode := s.config.Nodes.Get(node) != nil
	if !q.Policy.NeedsMachine(cache.ClassifyCSR(q.CSR), node, &request, q.Facts, hasNode) {
		return nil
	}
	if s.fileErr != nil {
		return fmt.Errorf("%w: %w: pass local copies with --inventory-token-file and --inventory-ca",
			ErrUnavailable, s.fileErr)
	}
	machines, err := s.getMachines(ctx, q, []string{node})
	if err != nil {
		return err
	}
	if s.config.Now().Sub(q.CSR.CreationTimestamp.Time) < pollWindow {
		q.LimitRetryAfter(cacheTTL)
	}
	q.Facts.Machines = &events.Machines{}
	if machines[node] == nil {
		return nil
	}
	machine := *machines[node]
	if hasNode {
		machine.NodeRef = node
	}
	q.Facts.Machines.Found = []events.Machine{machine}
	return s.annotateClaims(ctx, q, machine.Addresses)
}

// annotateClaims looks up each Node with a claim on one of addresses, and sets OnMachine for its claims. A claim on any
// other name causes no lookup, because no machine can override it.
func (s *Source) annotateClaims(ctx context.Context, q *evidence.Query, addresses []string) error {
	var claimants []string
	for _, claim := range q.Facts.Claims {
		if !claim.IsName && slices.Contains(addresses, claim.Name) && !slices.Contains(claimants, claim.Node) {
			claimants = append(claimants, claim.Node)
		}
	}
	machines, err := s.getMachines(ctx, q, claimants[:min(len(claimants), maxClaimants)])
	for i := range q.Facts.Claims {
		claim := &q.Facts.Claims[i]
		if machine, isKnown := machines[claim.Node]; isKnown {
			claim.OnMachine = new(machine != nil && slices.Contains(machine.Addresses, claim.Name))
		}
	}
	return err
}

// getMachines returns an entry for each of nodes, which is nil if the inventory has no such node.
func (s *Source) getMachines(
	ctx context.Context, q *evidence.Query, nodes []string,
) (map[string]*events.Machine, error) {
	results := make([]result, len(nodes))
	lookups := make([]*lookup, len(nodes))
	for i, node := range nodes {
		results[i], lookups[i] = s.startLookup(q, node)
	}
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	machines := make(map[string]*events.Machine, len(nodes))
	for i, node := range nodes {
		if lookups[i] != nil {
			results[i] = waitForResult(ctx, lookups[i])
		}
		if err := results[i].err; errors.Is(err, ErrPending) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("%w: get node %q from %s: %w", ErrUnavailable, node, s.config.Endpoint.URL, err)
		}
		machines[node] = results[i].machine
	}
	return machines, nil
}

// startLookup returns either the result for node, or a lookup to wait for.
func (s *Source) startLookup(q *evidence.Query, node string) (result, *lookup) {
	cached, isCached := s.scheduler.getCachedResult(node)
	if isCached && cached.isFresh() {
		return cached, nil
	}
	started, isThrottled := s.scheduler.enqueueLookup(
		q.CSR.Spec.Username, lookupKey{node, q.NodeName()}, q.CSR.CreationTimestamp.Time)
	switch {
	case q.Mode != evidence.Decide && !isThrottled:
		return result{}, started
	case isCached: // a failure is reported until its retry completes
		return cached, nil
	case q.Mode == evidence.Decide:
		return result{err: ErrPending}, nil
	}
	return result{err: errRateLimited}, nil
}

func waitForResult(ctx context.Context, l *lookup) result {
	select {
	case <-l.done:
		return l.result
	case <-ctx.Done():
		return result{err: ctx.Err()}
	}
}
