package quota

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// AddressesPerHour limits the distinct addresses probed per node. A kubelet can list thousands.
const AddressesPerHour = 32

// Addresses is the per-node probe quota, which prevents a node from using Countersign to scan a network.
type Addresses struct {
	mu     sync.Mutex
	probed Expiring[string, map[string]time.Time] // by node, then by address
}

// NewAddresses returns an unused quota.
func NewAddresses() *Addresses {
	return &Addresses{probed: NewExpiring[string, map[string]time.Time]()}
}

// TakeQuota reports whether address may be probed for node. An address probed within the window consumes no more quota.
func (q *Addresses) TakeQuota(node, address string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	probed, found := q.probed.Get(node)
	if !found {
		probed = map[string]time.Time{}
	}
	maps.DeleteFunc(probed, func(_ string, takenAt time.Time) bool { return time.Since(takenAt) > window })
	if _, isRepeat := probed[address]; !isRepeat && len(probed) >= AddressesPerHour {
		return false
	}
	probed[address] = time.Now()
	q.probed.Set(node, probed, window)
	return true
}

// SlowRetryDelay is the retry delay of a failed probe that gets no token from NewFastRetries.
const SlowRetryDelay = 5 * time.Second

// NewFastRetries returns the rate limiter for probe retries sooner than SlowRetryDelay. With thousands of unreachable
// nodes, unlimited retries would halve the approval rate.
func NewFastRetries() *rate.Limiter { return rate.NewLimiter(50, 200) }

// NewCertificateChangeQuota returns the quota on observed outcomes. A kubelet could serve a different certificate in
// every handshake.
func NewCertificateChangeQuota() *Hourly { return NewHourly(1, 8) }
