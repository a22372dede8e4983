// Package dns resolves requested DNS names, for the policy's dns rule and as proof of a new name.
package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

const (
	// defaultWaitTimeout is how long Gather waits. A slower result is cached for the next evaluation.
	defaultWaitTimeout   = 150 * time.Millisecond
	lookupTimeout        = 5 * time.Second
	maxConcurrentLookups = 4096
	maxNamesPerCSR       = 16
	cacheSize            = 16384
	cacheTTL             = 30 * time.Second
	// failureRetryDelay is the minimum age of a cached failure before a new lookup starts. The failure is returned
	// until that lookup completes.
	failureRetryDelay = time.Second

	// pendingError is the recorded Resolution.Error of a lookup in progress.
	pendingError = "no answer yet"
)

// IsPending reports whether the lookup for r was still in progress.
func IsPending(r events.Resolution) bool { return r.Error == pendingError }

// Config has the dependencies of a Source.
type Config struct {
	Resolver *net.Resolver
	Nodes    *cache.Nodes
	// Tasks owns the lookups, which run in the background so that a slow name delays no other.
	Tasks *background.Group
	// WaitTimeout, if not zero, replaces defaultWaitTimeout.
	WaitTimeout time.Duration
	// OnChange is called with the node when a lookup started by ResolveTargets has its first result.
	OnChange func(node string)
}

// Source is a caching resolver.
type Source struct {
	config  Config
	results *utilcache.LRUExpireCache

	mu         sync.Mutex
	inProgress map[string]bool
}

type cacheEntry struct {
	events.Resolution
	completedAt time.Time
}

// NewSource returns a Source with an empty cache.
func NewSource(config Config) *Source {
	return &Source{config: config, results: utilcache.NewLRUExpireCache(cacheSize), inProgress: map[string]bool{}}
}

// Gather implements evidence.Source for the policy's dns rule. It resolves only names that the Node lists, so that a
// CSR alone cannot trigger queries.
func (s *Source) Gather(ctx context.Context, q *evidence.Query) error {
	if q.Policy.DNS == nil || !q.HasRule(policy.DNSUnavailable) || q.NodeName() == "" {
		return nil
	}
	listed := s.config.Nodes.Get(q.NodeName()).Names()
	names := slices.DeleteFunc(slices.Clone(q.CSR.Names), func(name string) bool {
		_, isListed := slices.BinarySearch(listed, name)
		return !isListed || !q.Policy.DNS.RequiresLookup(name, q.NodeName(), nil)
	})
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.config.WaitTimeout, defaultWaitTimeout))
	defer cancel()
	q.Facts.Resolved = s.resolveNames(ctx, names, func() {})
	return nil
}

// ResolveTargets resolves q.Targets.Names, and waits for the results until ctx ends.
func (s *Source) ResolveTargets(ctx context.Context, q *evidence.Query) error {
	node := q.NodeName()
	resolutions := s.resolveNames(ctx, q.Targets.Names, func() { s.config.OnChange(node) })
	q.Facts.Resolved = append(q.Facts.Resolved, resolutions...)
	q.Pending = q.Pending || slices.ContainsFunc(resolutions, IsPending)
	return nil
}

// resolveNames waits for lookups until ctx ends. onResult is called when an uncached name gets a result.
func (s *Source) resolveNames(ctx context.Context, names []string, onResult func()) []events.Resolution {
	var lookups []chan struct{}
	for _, name := range names[:min(len(names), maxNamesPerCSR)] {
		if done := s.startLookup(name, onResult); done != nil {
			lookups = append(lookups, done)
		}
	}
	for _, done := range lookups {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	resolutions := make([]events.Resolution, len(names))
	for i, name := range names {
		resolutions[i] = events.Resolution{Name: name, Error: pendingError}
		if i >= maxNamesPerCSR {
			resolutions[i].Error = fmt.Sprintf("not resolved: the limit is %d names per CSR", maxNamesPerCSR)
		} else if entry, ok := s.results.Get(name); ok {
			resolutions[i] = entry.(cacheEntry).Resolution
		}
	}
	return resolutions
}

// startLookup returns a channel that is closed when the new lookup completes, or nil if it started none. Only the
// caller that starts a lookup waits for it.
func (s *Source) startLookup(name string, onResult func()) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _ := s.results.Get(name)
	entry, isCached := value.(cacheEntry)
	isFresh := isCached && (entry.Error == "" || time.Since(entry.completedAt) < failureRetryDelay)
	if isFresh || s.inProgress[name] || len(s.inProgress) >= maxConcurrentLookups {
		return nil
	}
	done := make(chan struct{})
	started := s.config.Tasks.Go(func(ctx context.Context) {
		resolution := s.lookUpName(ctx, name)
		s.mu.Lock()
		if ctx.Err() == nil {
			s.results.Add(name, cacheEntry{resolution, time.Now()}, cacheTTL)
		}
		delete(s.inProgress, name)
		s.mu.Unlock()
		close(done)
		if !isCached {
			onResult()
		}
	})
	if !started {
		return nil
	}
	s.inProgress[name] = true
	return done
}

func (s *Source) lookUpName(ctx context.Context, name string) events.Resolution {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	query := name
	if strings.Contains(name, ".") {
		query += "." // only an unqualified host name uses the search path
	}
	addresses, err := s.config.Resolver.LookupIP(ctx, "ip", query)
	resolution := events.Resolution{Name: name, Addresses: events.CanonicalizeNames(nil, addresses)}
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && !dnsErr.IsNotFound {
		resolution.Error = dnsErr.Err
	} else if err != nil && !ok {
		resolution.Error = err.Error()
	}
	return resolution
}
