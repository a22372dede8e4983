package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/network"
	"github.com/countersign/countersign/worker/quota"
)

const (
	// maxTargets bounds the addresses probed concurrently, over all nodes. Above maxRepeatedTargets each is probed only
	// once, which frees capacity for new targets.
	maxTargets         = 4096
	maxRepeatedTargets = 3072
	repeatsPerSecond   = 400
	// resultTTL is how long the result of a probe that is not repeated stays cached for the next evaluation.
	resultTTL = 5 * time.Second
)

var probeBackoff = wait.Backoff{Initial: 250 * time.Millisecond, Max: 1500 * time.Millisecond}

// ProberConfig has the dependencies of a Prober.
type ProberConfig struct {
	Client *kube.Client
	CA     *CA
	Dialer network.Dialer
	Port   int // 0 for DefaultPort
	// Tasks owns the probes, which run in the background so that no handler blocks on an unresponsive address.
	Tasks *background.Group
	// ShouldRepeat reports whether a CSR of node is still waiting for address.
	ShouldRepeat func(node, address string) bool
	// OnChange is called when the result for an address of node changes.
	OnChange func(node string)
}

// Prober is the source of probe results.
type Prober struct {
	config        ProberConfig
	addressQuota  *quota.Addresses
	repeatLimiter *rate.Limiter

	mu     sync.Mutex
	probes map[target]*probe
}

type target struct {
	node, address string
	port          int
}

// probe is the latest result for a target. It exists while a goroutine keeps the result current.
type probe struct {
	result    events.ProbeResult
	hasResult chan struct{} // closed after the first handshake
}

// NewProber returns an idle Prober.
func NewProber(config ProberConfig) *Prober {
	return &Prober{
		config: config, addressQuota: quota.NewAddresses(), repeatLimiter: rate.NewLimiter(repeatsPerSecond, 1),
		probes: map[target]*probe{},
	}
}

// Port returns the probed port of a node whose groups set none.
func (p *Prober) Port() int { return cmp.Or(p.config.Port, DefaultPort) }

// Gather implements evidence.Source. It adds the latest result for each of q.Targets.Addresses, starts the missing
// probes, and waits for those until ctx ends.
func (p *Prober) Gather(ctx context.Context, q *evidence.Query) error {
	port := cmp.Or(q.Policy.GetKubeletPort(q.NodeName(), cmp.Or(q.Facts.Node, &events.Node{}).Labels), p.Port())
	probes := make([]*probe, len(q.Targets.Addresses))
	for i, address := range q.Targets.Addresses {
		probes[i] = p.startProbe(target{q.NodeName(), address, port})
	}
	for _, state := range probes {
		select {
		case <-state.hasResult:
		case <-ctx.Done():
		}
		p.mu.Lock()
		result := state.result
		p.mu.Unlock()
		q.Facts.Proof.ProbeResults = append(q.Facts.Proof.ProbeResults, result)
		q.Pending = q.Pending || result.Result == events.ProbePending
	}
	return nil
}

func (p *Prober) startProbe(t target) *probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	if existing := p.probes[t]; existing != nil {
		return existing
	}
	state := &probe{
		result:    events.ProbeResult{Address: t.address, Port: t.port, Result: events.ProbeSkipped},
		hasResult: make(chan struct{}),
	}
	switch {
	case len(p.probes) >= maxTargets:
		state.result.Detail = fmt.Sprintf("the limit of %d concurrent probes is reached", maxTargets)
	case !p.addressQuota.TakeQuota(t.node, t.address):
		state.result.Detail = fmt.Sprintf("the node's quota of %d probed addresses per hour is exhausted",
			quota.AddressesPerHour)
	default:
		state.result.Result = events.ProbePending
		if p.config.Tasks.Go(func(ctx context.Context) { p.runProbe(ctx, t, state) }) {
			p.probes[t] = state
			return state
		}
	}
	close(state.hasResult)
	return state
}

func (p *Prober) runProbe(ctx context.Context, t target, state *probe) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.probes, t)
	}()
	for attempt := 1; ; attempt++ {
		result := p.probeTarget(ctx, t)
		p.mu.Lock()
		changed := !reflect.DeepEqual(result, state.result)
		overloaded := len(p.probes) > maxRepeatedTargets
		state.result = result
		p.mu.Unlock()
		if attempt == 1 {
			close(state.hasResult)
		}
		if changed {
			p.config.OnChange(t.node)
		}
		shouldRepeat := func() bool { return !overloaded && p.config.ShouldRepeat(t.node, t.address) }
		delay := resultTTL
		if shouldRepeat() {
			delay = probeBackoff.Delay(attempt)
		}
		if !wait.Sleep(ctx, delay) || !shouldRepeat() || p.repeatLimiter.Wait(ctx) != nil {
			return
		}
	}
}
