package inventory

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/background"
)

// Process-wide limits.
const (
	requestsPerSecond     = 100
	maxConcurrentRequests = 32
	cacheSize             = 4096
	cacheTTL              = 10 * time.Second
	// failureRetryDelay is the minimum age of a cached failure before its node is looked up again.
	failureRetryDelay = 2 * time.Second
)

// Limits for each requester. They are a fraction of the process's, so that one requester cannot delay the others.
const (
	requesterRate        = 20
	requesterBurst       = 400
	requesterConcurrency = 4
	maxQueueLength       = 4096
	// failedLookupCost is the additional cost of a failure or an unknown node name, which limits those to one per
	// second.
	failedLookupCost = requesterRate
)

var (
	errRateLimited = errors.New("requester exceeded the inventory lookup rate limit")
	errStopped     = errors.New("inventory lookup was canceled")
)

// result is the result of one request. If machine and err are both nil, the inventory has no such node.
type result struct {
	machine     *events.Machine
	err         error
	completedAt time.Time
}

func (r result) isFresh() bool { return r.err == nil || time.Since(r.completedAt) < failureRetryDelay }

// lookupKey is a node to look up, and the node whose CSR needs the result. They differ for a Node that has a claim.
type lookupKey struct{ node, csrNode string }

type lookup struct {
	lookupKey
	csrCreated time.Time
	done       chan struct{} // closed once result is set
	result     result
}

// requesterQueue has one requester's incomplete lookups.
type requesterQueue struct {
	requester   string
	limiter     *rate.Limiter
	byKey       map[lookupKey]*lookup // waiting or in progress
	waiting     []*lookup             // sorted by csrCreated
	workerCount int
}

// scheduler runs lookups in the background within the limits above, and caches their results. A requester's newest CSR
// is served first, so that a node does not wait for the backlog of a flood from a token that it shares.
type scheduler struct {
	getMachine func(ctx context.Context, node string) (*events.Machine, error)
	tasks      *background.Group
	onResult   func(csrNode string)
	limiter    *rate.Limiter
	semaphore  chan struct{}
	results    *utilcache.LRUExpireCache // by node name

	mu           sync.Mutex
	queues       map[string]*requesterQueue
	idleLimiters *utilcache.LRUExpireCache // by requester, until the limiter has refilled
}

func newScheduler(client *client, tasks *background.Group, onResult func(csrNode string)) *scheduler {
	return &scheduler{
		getMachine: client.getMachine, tasks: tasks, onResult: onResult,
		limiter:   rate.NewLimiter(requestsPerSecond, maxConcurrentRequests),
		semaphore: make(chan struct{}, maxConcurrentRequests), results: utilcache.NewLRUExpireCache(cacheSize),
		queues: map[string]*requesterQueue{}, idleLimiters: utilcache.NewLRUExpireCache(cacheSize),
	}
}

func (s *scheduler) getCachedResult(node string) (cached result, found bool) {
	value, _ := s.results.Get(node)
	cached, found = value.(result)
	return cached, found
}

// enqueueLookup returns the requester's lookup for key, which it adds if there is none. isThrottled is true if the
// requester's failed lookups and unknown node names have exhausted its rate limit.
func (s *scheduler) enqueueLookup(requester string, key lookupKey, csrCreated time.Time) (_ *lookup, isThrottled bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue := s.getQueue(requester)
	isThrottled = queue.limiter.Tokens() < -requesterConcurrency
	if existing := queue.byKey[key]; existing != nil {
		return existing, isThrottled
	}
	added := &lookup{lookupKey: key, csrCreated: csrCreated, done: make(chan struct{})}
	index, _ := slices.BinarySearchFunc(queue.waiting, csrCreated, func(other *lookup, t time.Time) int {
		return other.csrCreated.Compare(t)
	})
	queue.byKey[key] = added
	queue.waiting = slices.Insert(queue.waiting, index, added)
	if len(queue.waiting) > maxQueueLength {
		queue.completeLookup(queue.removeQueuedLookup(0), result{err: errRateLimited})
	}
	if queue.workerCount < requesterConcurrency {
		queue.workerCount++
		if !s.tasks.Go(func(ctx context.Context) { s.drainQueue(ctx, queue) }) {
			s.removeWorker(queue)
		}
	}
	return added, isThrottled
}

// getQueue returns the queue of requester. The caller must hold s.mu.
func (s *scheduler) getQueue(requester string) *requesterQueue {
	if s.queues[requester] == nil {
		limiter := rate.NewLimiter(requesterRate, requesterBurst)
		if idle, found := s.idleLimiters.Get(requester); found {
			limiter = idle.(*rate.Limiter)
		}
		s.queues[requester] = &requesterQueue{requester: requester, limiter: limiter, byKey: map[lookupKey]*lookup{}}
	}
	return s.queues[requester]
}

// removeWorker deletes queue with its last worker. Lookups remain only if the workers were canceled. The
// caller must hold s.mu.
func (s *scheduler) removeWorker(queue *requesterQueue) {
	if queue.workerCount--; queue.workerCount > 0 {
		return
	}
	for _, remaining := range queue.waiting {
		queue.completeLookup(remaining, result{err: errStopped})
	}
	delete(s.queues, queue.requester)
	s.idleLimiters.Add(queue.requester, queue.limiter, time.Minute)
}

func (s *scheduler) drainQueue(ctx context.Context, queue *requesterQueue) {
	for next := s.dequeueLookup(ctx, queue); next != nil; next = s.dequeueLookup(ctx, queue) {
		latest, found := s.getCachedResult(next.node)
		if !found || !latest.isFresh() {
			latest = s.fetchResult(ctx, next.node)
			if latest.err != nil || latest.machine == nil && next.node == next.csrNode {
				queue.limiter.ReserveN(time.Now(), failedLookupCost)
			}
		}
		s.mu.Lock()
		queue.completeLookup(next, latest)
		s.mu.Unlock()
		if latest.err == nil {
			s.onResult(next.csrNode)
		}
	}
}

// dequeueLookup waits for the requester's rate limit, and then takes its newest lookup. If it returns nil, it has
// removed the calling worker.
func (s *scheduler) dequeueLookup(ctx context.Context, queue *requesterQueue) *lookup {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(queue.waiting) > 0 {
		s.mu.Unlock()
		err := queue.limiter.Wait(ctx)
		s.mu.Lock()
		if err == nil && len(queue.waiting) > 0 {
			return queue.removeQueuedLookup(len(queue.waiting) - 1)
		}
	}
	s.removeWorker(queue)
	return nil
}

func (s *scheduler) fetchResult(ctx context.Context, node string) result {
	// Each holder of the semaphore releases it within requestTimeout, or immediately when ctx ends.
	s.semaphore <- struct{}{}
	defer func() { <-s.semaphore }()
	if s.limiter.Wait(ctx) != nil {
		return result{err: errStopped}
	}
	machine, err := s.getMachine(ctx, node)
	fetched := result{machine: machine, err: err, completedAt: time.Now()}
	s.results.Add(node, fetched, cacheTTL)
	return fetched
}

func (q *requesterQueue) removeQueuedLookup(index int) *lookup {
	removed := q.waiting[index]
	q.waiting = slices.Delete(q.waiting, index, index+1)
	return removed
}

func (q *requesterQueue) completeLookup(l *lookup, r result) {
	delete(q.byKey, l.lookupKey)
	l.result = r
	close(l.done)
}
