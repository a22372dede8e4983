package kube_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func expectNodes(t *testing.T, i *kube.Informers, expected string) {
	t.Helper()
	var actual []string
	for _, name := range []string{"retained", "lost", "new"} {
		if i.Nodes.Get(name) != nil {
			actual = append(actual, name)
		}
	}
	if err := i.Err(); err != nil || strings.Join(actual, " ") != expected {
		t.Errorf("cache has %v (error %v), expected %s", actual, err, expected)
	}
}

func TestInformerDetectsEtcdRestore(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(sample.Node{Name: "retained"})
		restore := c.TakeSnapshot()
		informers := c.NewClient(nil).StartInformers(t.Context())
		for range 5 {
			c.AddNode(sample.Node{Name: "lost"})
		}
		c.AdvanceClock(time.Second)
		expectNodes(t, informers, "retained lost")
		restore()
		c.AddNode(sample.Node{Name: "new"})
		c.AdvanceClock(6 * time.Second)
		expectNodes(t, informers, "retained new")
	})
}

// watchTransport reports conn as the connection of each watch, and exposes the responses so that a test can close them.
type watchTransport struct {
	next    http.RoundTripper
	conn    atomic.Pointer[net.TCPConn]
	watches chan *http.Response
}

func (c *watchTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(r)
	if trace := httptrace.ContextClientTrace(r.Context()); err == nil && trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.conn.Load()})
		c.watches <- response
	}
	return response, err
}

func TestInformerRelistsOnNewConnection(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		transport := &watchTransport{watches: make(chan *http.Response, 16)}
		transport.conn.Store(&net.TCPConn{})
		client := c.NewClient(func(next http.RoundTripper) http.RoundTripper {
			transport.next = next
			return transport
		})
		nodes := startNodeInformer(t, client)
		for _, expected := range []int{1, 2} {
			c.AdvanceClock(2 * time.Second)
			fake.EndWatch(<-transport.watches)
			c.AdvanceClock(time.Second)
			if nodes.ListCount() != expected || nodes.Err() != nil {
				t.Errorf("list count is %d (error %v), expected %d", nodes.ListCount(), nodes.Err(), expected)
			}
			transport.conn.Store(&net.TCPConn{})
		}
	})
}

func TestInformerDetectsFailedCheckAndIdleWatch(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		informers := c.NewClient(nil).StartInformers(t.Context())
		c.AdvanceClock(10 * time.Minute)
		if informers.Nodes.ListCount() != 1 {
			t.Errorf("idle cluster was listed %d times, expected 1", informers.Nodes.ListCount())
		}
		c.SetInterceptor(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		c.AdvanceClock(11 * time.Second)
		if err := informers.Err(); !strings.Contains(fmt.Sprint(err), "can't watch") {
			t.Errorf("error is %v while requests hang, expected a watch error", err)
		}
		c.SetInterceptor(nil)
		c.StallWatches()
		c.AddNode(sample.Node{Name: "new"})
		c.AdvanceClock(3 * time.Minute)
		expectNodes(t, informers, "new")
	})
}

func TestInformersWaitBlocksUntilHandlersReturn(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		informers := c.NewClient(nil).StartInformers(ctx)
		var handled atomic.Bool
		if err := informers.Nodes.Subscribe(ctx, func(kube.Change[kube.Node]) {
			time.Sleep(time.Second) // on the fake clock
			handled.Store(true)
		}); err != nil {
			t.Fatal(err)
		}
		c.AddNode(sample.Node{Name: "new"})
		cancel()
		informers.Wait()
		if !handled.Load() {
			t.Error("Wait returned while a handler was running")
		}
	})
}

func TestInformerCachesLongNamesWithCommonPrefix(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		prefix := strings.Repeat("x", 1<<20)
		request := sample.NewNodeAt("n", "192.0.2.1").NewServingRequest()
		c.SubmitCSR(prefix+"listed", request)
		informers := c.NewClient(nil).StartInformers(t.Context())
		c.AdvanceClock(time.Second)
		c.SubmitCSR(prefix+"watched", request)
		c.AdvanceClock(time.Second)
		if actual := len(informers.CSRs.List()); actual != 2 {
			t.Fatalf("cache has %d CSRs, expected 2", actual)
		}
		c.Delete(fake.CSRs, prefix+"listed")
		c.AdvanceClock(time.Second)
		if actual := informers.CSRs.List(); len(actual) != 1 || actual[0].UID != c.GetCSR(prefix+"watched").UID {
			t.Errorf("cache has %d CSRs after a deletion, expected only the other CSR", len(actual))
		}
	})
}
