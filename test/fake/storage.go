package fake

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	streamrecord "github.com/countersign/countersign/events/record/jetstream"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/test/sample"
)

// ConnectJetStream connects to the NATS server, and starts it on the first call.
func (c *Cluster) ConnectJetStream() jetstream.JetStream { return c.newNATSClient() }

func (c *Cluster) newNATSClient() *natsclient.Client {
	if c.nats == nil {
		c.stateDir = c.t.TempDir()
		c.nats = sample.StartNATS(c.t)
	}
	conn := sample.Must(natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(c.nats)))
	c.t.Cleanup(conn.Close)
	client := natsclient.NewClient(conn, events.Names{})
	client.Cluster = "fake"
	return client
}

// Storage is one process's connection to the queue and the record.
type Storage struct {
	Queue     *queue.Queue
	Record    *record.Appender
	runRecord func(context.Context)
}

// OpenStorage opens the queue and the record, as another process would.
func (c *Cluster) OpenStorage() *Storage {
	client := c.newNATSClient()
	s := &Storage{}
	if c.ExternalRecord {
		store := sample.Must(streamrecord.Open(c.t.Context(), client, streamrecord.Config{}))
		s.Record = record.NewAppender(store, zerolog.Nop())
		s.runRecord = store.Run
	} else {
		store := sample.Must(sqlite.Open(sqlite.Config{Path: c.getRecordPath(), Cluster: client.Cluster}))
		c.t.Cleanup(store.Close)
		s.Record = record.NewAppender(store, zerolog.Nop())
		s.runRecord = func(ctx context.Context) { _ = store.Monitor(ctx) }
	}
	s.Queue = sample.Must(queue.Open(c.t.Context(), client, queue.Config{
		Partition: events.ServicePartition, GetRecordCreated: func() time.Time { return s.Record.Status().Created },
	}))
	return s
}

func (c *Cluster) getRecordPath() string { return sqlite.GetPath(c.stateDir, events.Names{}) }

// Run recreates whatever is deleted, until ctx ends.
func (s *Storage) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.runRecord(ctx) })
	s.Queue.Run(ctx)
	running.Wait()
}

// ReadOutcomes returns every recorded outcome.
func (c *Cluster) ReadOutcomes() (outcomes []events.Outcome) {
	c.t.Helper()
	source := &record.Source{}
	if c.ExternalRecord {
		source.Reader = &streamrecord.Reader{Client: c.newNATSClient()}
	} else {
		reader := sample.Must(sqlite.OpenFileReader(c.getRecordPath()))
		defer reader.Close()
		source.Reader = reader
	}
	err := source.Refresh(c.t.Context())
	if err == nil {
		err = (&record.Record{Sources: []*record.Source{source}}).Read(c.t.Context(), record.Query{},
			func(e *record.Entry) error { outcomes = append(outcomes, e.Outcome); return nil })
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return outcomes
}
