package worker

import "sync"

// keyedMutex serializes this process's handlers per key, in FIFO order. It only avoids redundant work: compare-and-set
// keeps the record consistent across processes.
type keyedMutex struct {
	mu sync.Mutex
	// tails has, for each locked key, the channel that its last waiter closes on unlock.
	tails map[string]chan struct{}
}

func (k *keyedMutex) lockKey(key string) (unlock func()) {
	released := make(chan struct{})
	k.mu.Lock()
	if k.tails == nil {
		k.tails = map[string]chan struct{}{}
	}
	previous := k.tails[key]
	k.tails[key] = released
	k.mu.Unlock()
	if previous != nil {
		<-previous
	}
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.tails[key] == released {
			delete(k.tails, key)
		}
		close(released)
	}
}
