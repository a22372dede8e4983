package kube

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Informer watches one resource, and caches each object as a trimmed T.
//
// It is a client-go Reflector with a custom store. client-go's own informers are unsuitable for the three reasons that
// clientgo_test.go demonstrates. Their LastStoreSyncResourceVersion advances before the handlers run, so it does not
// show that a handler's index is current. They keep serving deleted objects after an etcd restore. A relist would
// repair that, but their relist backoff is not configurable and grows to over 30 s, during which no CSR could be
// decided.
type Informer[T any] struct {
	source source[T]
	health watchHealth
	synced chan struct{} // closed once the first list is stored

	// handlerMu is held while a change is stored and handled, which serializes the calls to handlers.
	handlerMu sync.Mutex
	handlers  []func(Change[T])

	mu             sync.RWMutex
	objects        map[string]*T
	version        uint64        // every change up to this resourceVersion has been handled
	versionChanged chan struct{} // closed when version next changes; nil if there is no waiter
	listCount      int
}

// Meta is embedded in a trimmed type to implement runtime.Object and metav1.Object.
type Meta struct{ metav1.ObjectMeta }

// GetObjectKind implements runtime.Object.
func (*Meta) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. It copies only the metadata: trimmed objects are immutable, and the
// informer never copies them.
func (m *Meta) DeepCopyObject() runtime.Object { return &Meta{*m.DeepCopy()} }

// NewInformer creates an informer that caches trim's result for each object. T must embed the API type or Meta.
func NewInformer[O, L runtime.Object, T any](resource string, api ListWatcher[L], trim func(O) *T) *Informer[T] {
	return &Informer[T]{
		source: source[T]{
			list:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return api.List(ctx, o) },
			watch: api.Watch,
			trim:  func(full runtime.Object) *T { return trim(full.(O)) },
		},
		health: watchHealth{resource: resource}, synced: make(chan struct{}), objects: map[string]*T{},
	}
}

// Err returns the reason that the cache may be stale, or nil if it is current.
func (i *Informer[T]) Err() error { return i.health.err() }

// Change is one watch event. Old is nil for a created object, and New is nil for a deleted one.
type Change[T any] struct {
	Old, New *T
	Initial  bool // the object existed when the handler subscribed
}

// Subscribe waits for the first list, calls handle for every existing object, and from then on for each change, in
// order. handle must not block.
func (i *Informer[T]) Subscribe(ctx context.Context, handle func(Change[T])) error {
	if err := i.WaitForSync(ctx); err != nil {
		return err
	}
	i.handlerMu.Lock()
	defer i.handlerMu.Unlock()
	for _, object := range i.List() {
		handle(Change[T]{New: object, Initial: true})
	}
	i.handlers = append(i.handlers, handle)
	return nil
}

// WaitForSync blocks until the initial list is cached or ctx is canceled.
func (i *Informer[T]) WaitForSync(ctx context.Context) error {
	select {
	case <-i.synced:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the initial list of %s: %w", i.health.resource, context.Cause(ctx))
	}
}

// Get returns the object with this name, or nil.
func (i *Informer[T]) Get(name string) *T {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.objects[name]
}

// List returns every cached object, in unspecified order.
func (i *Informer[T]) List() []*T {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return slices.Collect(maps.Values(i.objects))
}

// Version returns the resourceVersion up to which every change has been handled. It can decrease after an etcd restore.
func (i *Informer[T]) Version() uint64 {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.version
}

// ListCount returns the number of completed lists. etcd may have been restored between any two of them.
func (i *Informer[T]) ListCount() int {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.listCount
}

// WaitForVersion blocks until the informer reaches version or timeout elapses, and reports whether it reached version.
func (i *Informer[T]) WaitForVersion(version uint64, timeout time.Duration) bool {
	if i.Version() >= version {
		return true
	}
	for deadline := time.After(timeout); ; {
		i.mu.Lock()
		if i.versionChanged == nil {
			i.versionChanged = make(chan struct{})
		}
		reached := i.version >= version
		versionChanged := i.versionChanged
		i.mu.Unlock()
		if reached {
			return true
		}
		select {
		case <-versionChanged:
		case <-deadline:
			return false
		}
	}
}

// ParseResourceVersion parses a resourceVersion for comparison with others of the same resource. It returns 0 for an
// invalid one.
func ParseResourceVersion(resourceVersion string) uint64 {
	version, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return version
}
