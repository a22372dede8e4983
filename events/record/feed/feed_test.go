package feed_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/feed"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/sample"
)

func TestFeedResumesOrRepublishes(t *testing.T) {
	store := sample.Must(sqlite.Open(sqlite.Config{Path: filepath.Join(t.TempDir(), "record.db")}))
	defer store.Close()
	conn := sample.Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(sample.StartNATS(t))))
	defer conn.Close()
	client := natsclient.NewClient(conn, events.Names{})
	// restartAndConsume appends one outcome, starts a new Feed, and returns the positions that the consumer receives.
	restartAndConsume := func() string {
		chain := events.Chain{ID: fmt.Sprint(store.LastPosition())}
		sample.Must(store.Append(t.Context(), chain, &record.Head{}, events.New(events.Denied, events.Data{})))
		if err := (&feed.Feed{Store: store, Client: client}).PublishNewOutcomes(t.Context()); err != nil {
			t.Fatal(err)
		}
		consumer := sample.Must(client.Consumer(t.Context(), "OUTCOMES", natsclient.AuditConsumer))
		var positions []string
		for !slices.Contains(positions, fmt.Sprint(store.LastPosition())) {
			m := sample.Must(consumer.Next(jetstream.FetchMaxWait(time.Minute)))
			positions = append(positions, m.Headers().Get(feed.PositionHeader))
			if err := m.DoubleAck(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		return strings.Join(positions, " ")
	}
	getStream := func() jetstream.Stream { return sample.Must(client.Stream(t.Context(), "OUTCOMES")) }
	for _, step := range []struct {
		name     string
		change   func() error
		expected string
	}{
		{"first start", func() error { return nil }, "1"},
		{"restart", func() error { return nil }, "2"},
		{"deleted stream", func() error { return client.DeleteStream(t.Context(), "OUTCOMES") }, "1 2 3"},
		{"lost message", func() error { return getStream().DeleteMsg(t.Context(), 2) }, "1 2 3 4"},
		{"message that is not in the record", func() error {
			_, err := client.Publish(t.Context(), events.Names{}.Outcomes("other"), nil)
			return err
		}, "1 2 3 4 5"},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if actual := restartAndConsume(); actual != step.expected {
			t.Errorf("%s: consumed positions %q, expected %q", step.name, actual, step.expected)
		}
	}
}
