package kube

import (
	"fmt"
	"sync"
	"time"
)

const (
	// checkInterval is how often an informer compares its resourceVersion with the API server's.
	checkInterval = 5 * time.Second
	// maxCheckAge is exceeded only if the process was suspended, in which case its watch has a backlog.
	maxCheckAge = 3 * checkInterval
	// watchIdleTimeout tolerates one missed bookmark. The API server sends one per minute.
	watchIdleTimeout = 150 * time.Second
	// resumeGracePeriod lets decisions continue while a watch is resumed, which happens every few minutes.
	resumeGracePeriod = 200 * time.Millisecond
)

// watchHealth tracks whether an informer's cache is current.
type watchHealth struct {
	resource string

	mu sync.Mutex
	// failure is cleared by the next list, and checkFailure by the next successful check.
	failure, checkFailure             error
	lastCheck, lastEvent, resumeStart time.Time
}

func (h *watchHealth) withLock(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *watchHealth) recordFailure(err error) { h.withLock(func() { h.failure = err }) }
func (h *watchHealth) recordEvent()            { h.withLock(func() { h.lastEvent = time.Now() }) }

func (h *watchHealth) recordList() {
	h.withLock(func() {
		h.failure = nil
		h.checkFailure = nil
		h.lastCheck = time.Now()
	})
}

func (h *watchHealth) recordCheck(err error) {
	h.withLock(func() {
		h.checkFailure = err
		h.lastCheck = time.Now()
	})
}

func (h *watchHealth) startResume() (done func()) {
	h.withLock(func() { h.resumeStart = time.Now() })
	return func() { h.withLock(func() { h.resumeStart = time.Time{} }) }
}

// isWatching reports whether a list is cached and no failure has occurred since.
func (h *watchHealth) isWatching() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failure == nil && !h.lastCheck.IsZero()
}

// checkIdleTimeout returns an error if the watch has delivered nothing for watchIdleTimeout.
func (h *watchHealth) checkIdleTimeout() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.lastEvent) > watchIdleTimeout {
		return fmt.Errorf("watch received no event or bookmark for %s", watchIdleTimeout)
	}
	return nil
}

func (h *watchHealth) err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var cause error
	switch {
	case h.failure != nil:
		cause = h.failure
	case h.lastCheck.IsZero():
		return fmt.Errorf("initial list of %s is in progress", h.resource)
	case h.checkFailure != nil:
		cause = h.checkFailure
	case time.Since(h.lastCheck) > maxCheckAge:
		cause = fmt.Errorf("no resourceVersion check for over %s: the process may have been suspended", maxCheckAge)
	case !h.resumeStart.IsZero() && time.Since(h.resumeStart) > resumeGracePeriod:
		cause = fmt.Errorf("no response to the watch request within %s", resumeGracePeriod)
	default:
		return nil
	}
	return fmt.Errorf("can't watch %s: %w", h.resource, cause)
}
