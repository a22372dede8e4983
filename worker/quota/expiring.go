package quota

import (
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

// Expiring is a typed map whose entries expire. It is safe for concurrent use.
type Expiring[K comparable, V any] struct{ entries *cache.Expiring }

// NewExpiring returns an empty map.
func NewExpiring[K comparable, V any]() Expiring[K, V] { return Expiring[K, V]{cache.NewExpiring()} }

// Get returns the value for key, unless it has expired.
func (e Expiring[K, V]) Get(key K) (V, bool) {
	entry, _ := e.entries.Get(key)
	value, ok := entry.(V)
	return value, ok
}

// Set stores value under key for ttl.
func (e Expiring[K, V]) Set(key K, value V, ttl time.Duration) { e.entries.Set(key, value, ttl) }
