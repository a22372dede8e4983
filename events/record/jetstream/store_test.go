package jetstream

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/test/sample"
)

func newClient(t *testing.T) *natsclient.Client {
	t.Helper()
	conn := sample.Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(sample.StartNATS(t))))
	t.Cleanup(conn.Close)
	client := natsclient.NewClient(conn, events.Names{})
	client.Cluster = "a"
	return client
}

func TestQueuedAppendsShareOneBatch(t *testing.T) {
	const appendCount = 200
	store := sample.Must(Open(t.Context(), newClient(t), Config{}))
	store.writer.leader <- struct{}{} // as if a write were in flight
	var running sync.WaitGroup
	for i := range appendCount {
		running.Go(func() {
			chain := events.Chain{ID: fmt.Sprint(i)}
			sample.Must(store.Append(t.Context(), chain, &record.Head{}, events.New(events.Denied, events.Data{})))
		})
	}
	for store.writer.countQueuedWrites() < appendCount {
		runtime.Gosched()
	}
	<-store.writer.leader
	running.Wait()
	if count := testutil.ToFloat64(store.writer.batches.WithLabelValues("stored")); count != 1 {
		t.Errorf("stored %v batches, expected 1", count)
	}
}

func TestOpenValidatesExistingStream(t *testing.T) {
	client := newClient(t)
	config := jetstream.StreamConfig{
		Name: "OUTCOMES", Subjects: []string{"countersign.outcomes.>"}, MaxAge: 999 * time.Hour,
	}
	sample.Must(client.CreateStream(t.Context(), config))
	if _, err := Open(t.Context(), client, Config{}); !errors.Is(err, natsclient.ErrIncompatible) {
		t.Errorf("stream that discards old messages: got %v, expected ErrIncompatible", err)
	}
	config.Discard = jetstream.DiscardNew
	sample.Must(client.UpdateStream(t.Context(), config))
	store := sample.Must(Open(t.Context(), client, Config{Retention: record.DefaultRetention}))
	if actual := store.state.Load().info.Config.MaxAge; actual != config.MaxAge {
		t.Errorf("retention changed to %s, expected %s", actual, config.MaxAge)
	}
	client.Cluster = "b"
	if _, err := Open(t.Context(), client, Config{}); !errors.Is(err, natsclient.ErrIncompatible) {
		t.Errorf("stream of another cluster: got %v, expected ErrIncompatible", err)
	}
	client.Names.Prefix = "b"
	sample.Must(Open(t.Context(), client, Config{}))
}

func TestDeletedStreamIsRecreatedWithGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := newClient(t)
		store := sample.Must(Open(t.Context(), client, Config{CreateAuditConsumer: true}))
		time.Sleep(time.Second)
		if err := client.DeleteStream(t.Context(), "OUTCOMES"); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
		defer cancel()
		store.Run(ctx)
		source := &record.Source{Reader: store, Info: sample.Must(store.GetInfo(t.Context()))}
		gaps := sample.Must((&record.Record{Sources: []*record.Source{source}}).FindGaps(t.Context()))
		if len(gaps.Open) != 1 || gaps.Open[0].Data.Gap.Cause != events.GapRemoved {
			t.Errorf("open gaps are %v, expected one with cause Removed", gaps.Open)
		}
	})
}
