package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/countersign/countersign/events/wait"
)

// ListWatcher is the subset of a typed or dynamic client that an informer uses.
type ListWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// source lists, watches and trims an informer's objects.
type source[T any] struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	trim  func(runtime.Object) *T
}

type pagedListWatch struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported disables streaming lists, so that the Reflector always starts with
// listTrimmedObjects, which every API server supports.
func (pagedListWatch) IsWatchListSemanticsUnSupported() bool { return true }

// relistBackoff replaces the Reflector's default, which grows to 30 s and would delay every pending CSR by as much.
var relistBackoff = wait.Backoff{Initial: 100 * time.Millisecond, Max: 500 * time.Millisecond}

// Run populates the cache and keeps it current until ctx is canceled. After any failure it relists instead of resuming
// the watch, because a watch from the old resourceVersion would not reveal an etcd restore.
func (i *Informer[T]) Run(ctx context.Context) {
	log := zerolog.Ctx(ctx).Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for attempt := 1; ; attempt++ {
		startTime := time.Now()
		err := i.listAndWatch(ctx)
		i.health.recordFailure(err)
		if ctx.Err() != nil {
			return
		}
		log.Warn().Err(i.Err()).Msg("watch failed; relisting")
		if time.Since(startTime) > time.Minute {
			attempt = 1
		}
		wait.Sleep(ctx, relistBackoff.Delay(attempt))
	}
}

func (i *Informer[T]) listAndWatch(ctx context.Context) error {
	ctx, cancelWatch := context.WithCancelCause(ctx)
	checkerDone := make(chan struct{})
	go func() {
		defer close(checkerDone)
		wait.RunPeriodically(ctx, checkInterval, func() {
			if err := i.checkStaleness(ctx); err != nil {
				cancelWatch(err)
			}
		})
	}()
	var conn net.Conn
	reflector := cache.NewReflectorWithOptions(pagedListWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return i.source.listTrimmedObjects(ctx)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			w, err := i.startWatch(ctx, &conn, o)
			if err != nil {
				cancelWatch(err)
			}
			return w, err
		},
	}}, nil, store[T]{i}, cache.ReflectorOptions{
		Name: i.health.resource, Backoff: &apiwait.Backoff{Duration: relistBackoff.Initial},
	})
	err := reflector.ListAndWatchWithContext(ctx)
	if err == nil {
		err = errors.New("watch closed")
	}
	cancelWatch(err)
	<-checkerDone
	return context.Cause(ctx)
}

// startWatch starts or resumes a watch. It resumes only on lastConn, which proves that the API server has not
// restarted: client-go's retries would hide a restart.
func (i *Informer[T]) startWatch(
	ctx context.Context, lastConn *net.Conn, o metav1.ListOptions,
) (watch.Interface, error) {
	defer i.health.startResume()()
	previousConn := *lastConn
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { *lastConn = got.Conn }}
	w, err := i.source.watch(httptrace.WithClientTrace(ctx, trace), o)
	if err == nil && previousConn != nil && previousConn != *lastConn {
		w.Stop()
		return nil, errors.New("connection to the API server was reset")
	}
	return w, err
}

// checkStaleness compares the cache's resourceVersion with the API server's. An error means that a relist is required.
func (i *Informer[T]) checkStaleness(ctx context.Context) error {
	if !i.health.isWatching() {
		return nil
	}
	ctx, cancel := context.WithTimeout(WithPriority(ctx), checkInterval)
	defer cancel()
	cachedVersion := i.Version()
	// With a metadata.name selector, the API server reads a single key.
	list, err := i.source.list(ctx, metav1.ListOptions{FieldSelector: "metadata.name=countersign-version-check"})
	i.health.recordCheck(err)
	if err != nil {
		return nil // The watch may be healthy, and the cache is not used until a check succeeds.
	}
	if serverVersion := ParseResourceVersion(
		list.(metav1.ListInterface).GetResourceVersion()); serverVersion < cachedVersion {
		return fmt.Errorf("resourceVersion decreased from %d to %d: etcd may have been restored",
			cachedVersion, serverVersion)
	}
	return i.health.checkIdleTimeout()
}

// listTrimmedObjects lists in pages and trims each object, so that only one page of full objects is in memory. It is a
// consistent read, unlike a Reflector's default initial list.
func (s source[T]) listTrimmedObjects(ctx context.Context) (runtime.Object, error) {
	trimmed := &internalversion.List{}
	itemCount := 0
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		// A page size that grows with the list reduces the time for 30,000 CSRs by 25%.
		o.Limit = max(o.Limit, int64(itemCount/8))
		page, err := s.list(ctx, o)
		if err != nil {
			return nil, err
		}
		itemCount += meta.LenList(page)
		listMeta, err := meta.ListAccessor(page)
		if err == nil {
			trimmed.ResourceVersion = listMeta.GetResourceVersion()
		}
		return page, err
	})
	pages.PageBufferSize = 0
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(full runtime.Object) error {
		trimmed.Items = append(trimmed.Items, any(s.trim(full)).(runtime.Object))
		return nil
	})
	return trimmed, err
}
