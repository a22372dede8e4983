package quota

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Hourly is a token bucket per key, with an hourly refill rate.
type Hourly struct {
	perHour, burst int

	mu      sync.Mutex
	buckets Expiring[string, *rate.Limiter]
}

// NewHourly returns buckets that hold burst tokens and gain perHour tokens per hour.
func NewHourly(perHour, burst int) *Hourly {
	return &Hourly{perHour: perHour, burst: burst, buckets: NewExpiring[string, *rate.Limiter]()}
}

// Allow consumes one token of key, and reports whether one was available.
func (h *Hourly) Allow(key string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	limiter, found := h.buckets.Get(key)
	if !found {
		limiter = rate.NewLimiter(rate.Limit(float64(h.perHour)/time.Hour.Seconds()), h.burst)
	}
	allowed := limiter.Allow()
	// The entry expires when the bucket would be full again.
	usedTokens := float64(h.burst) - limiter.Tokens()
	h.buckets.Set(key, limiter, time.Duration(usedTokens/float64(h.perHour)*float64(time.Hour))+time.Second)
	return allowed
}
