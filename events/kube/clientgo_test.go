package kube_test

// These tests compare Informer with client-go's informer. A failure on the client-go side means that one reason for a
// custom informer no longer applies.

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

// pagedListWatch disables streaming lists, which the fake API server does not implement.
type pagedListWatch struct{ *cache.ListWatch }

func (pagedListWatch) IsWatchListSemanticsUnSupported() bool { return true }

// startClientGoInformer starts the client-go informer with the least handler lag: one that is not shared.
func startClientGoInformer(t *testing.T, client *kube.Client, handler cache.ResourceEventHandlerFuncs) cache.Store {
	t.Helper()
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Node{}, Handler: handler,
		ListerWatcher: pagedListWatch{&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
				return client.Nodes().List(ctx, o)
			},
			WatchFuncWithContext: client.Nodes().Watch,
		}},
	})
	var goroutines sync.WaitGroup
	goroutines.Go(func() { controller.RunWithContext(t.Context()) })
	t.Cleanup(goroutines.Wait)
	return store
}

func startNodeInformer(t *testing.T, client *kube.Client) *kube.Informer[kube.Node] {
	t.Helper()
	nodes := kube.NewInformer("nodes", client.Nodes(), kube.TrimNode)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { nodes.Run(t.Context()) })
	t.Cleanup(goroutines.Wait)
	return nodes
}

func TestClientGoAdvancesVersionBeforeHandlers(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		unblock := make(chan struct{})
		defer close(unblock)
		store := startClientGoInformer(t, c.NewClient(nil),
			cache.ResourceEventHandlerFuncs{AddFunc: func(any) { <-unblock }})
		nodes := startNodeInformer(t, c.NewClient(nil))
		if err := nodes.Subscribe(t.Context(), func(kube.Change[kube.Node]) { <-unblock }); err != nil {
			t.Fatal(err)
		}
		c.AdvanceClock(time.Second)
		c.AddNode(sample.Node{Name: "new"})
		unhandled := kube.ParseResourceVersion(nodes.Get("new").ResourceVersion)
		if actual := nodes.Version(); actual >= unhandled {
			t.Errorf("Informer is at version %d before its handler returned, expected below %d", actual, unhandled)
		}
		if actual := kube.ParseResourceVersion(store.LastStoreSyncResourceVersion()); actual != unhandled {
			t.Errorf("client-go is at version %d, expected %d", actual, unhandled)
		}
	})
}

func TestClientGoMissesEtcdRestore(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		restore := c.TakeSnapshot()
		store := startClientGoInformer(t, c.NewClient(nil), cache.ResourceEventHandlerFuncs{})
		nodes := startNodeInformer(t, c.NewClient(nil))
		c.AddNode(sample.Node{Name: "lost"})
		c.AdvanceClock(time.Second)
		restore()
		c.AdvanceClock(time.Hour)
		if actual := len(nodes.List()); actual != 0 {
			t.Errorf("Informer caches %d Nodes, expected 0", actual)
		}
		if actual := len(store.List()); actual != 1 {
			t.Errorf("client-go caches %d Nodes, expected 1 stale Node", actual)
		}
	})
}

func TestClientGoDelaysRelistAfterOutage(t *testing.T) {
	// One default handler compares the fake clock with the real start time of the process, and would sleep for years.
	defaultHandlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = defaultHandlers }()
	measureMaxListInterval := func(startInformer func(*testing.T, *kube.Client)) (maxInterval time.Duration) {
		fake.Run(t, func(t *testing.T, c *fake.Cluster) {
			lastList := time.Now()
			c.SetInterceptor(func(w http.ResponseWriter, _ *http.Request) bool {
				maxInterval = max(maxInterval, time.Since(lastList))
				lastList = time.Now()
				w.WriteHeader(http.StatusServiceUnavailable)
				return true
			})
			startInformer(t, c.NewClient(nil))
			c.AdvanceClock(2 * time.Minute)
		})
		return maxInterval
	}
	actual := measureMaxListInterval(func(t *testing.T, client *kube.Client) { startNodeInformer(t, client) })
	if actual > time.Second {
		t.Errorf("Informer waited %s between lists, expected at most 1s", actual)
	}
	actual = measureMaxListInterval(func(t *testing.T, client *kube.Client) {
		startClientGoInformer(t, client, cache.ResourceEventHandlerFuncs{})
	})
	if actual < 25*time.Second {
		t.Errorf("client-go waited %s between lists, expected at least 25s", actual)
	}
}
