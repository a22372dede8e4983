package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/jetstream"
	"github.com/countersign/countersign/worker/evidence/history"
)

// storage is a process's queue and record.
type storage struct {
	components
	queue  *queue.Queue
	record *record.Appender
	// history is the view of the record that evaluations read.
	history history.Record
}

// openStorage connects to the external NATS server, or opens the state directory. The caller must close the result,
// even after an error.
func (s *Service) openStorage(ctx context.Context, metrics prometheus.Registerer) (*storage, error) {
	opened := &storage{}
	cluster, err := s.Client.GetClusterID(ctx)
	if err != nil {
		return opened, err
	}
	config := s.config.Storage
	var client *natsclient.Client
	if s.config.NATS.URL != "" {
		client, err = s.openExternalStorage(ctx, opened, cluster, metrics)
	} else {
		client, err = s.openEmbeddedStorage(ctx, opened, cluster)
	}
	if err != nil {
		return opened, err
	}
	partition := events.ServicePartition
	if s.config.Role == Command {
		partition = queue.NewPartition()
	}
	opened.queue, err = queue.Open(ctx, client, queue.Config{
		Partition: partition, Retention: config.QueueRetention, DeadLetterRetention: config.Retention,
		UpdateRetention:  s.config.NATS.URL == "" && s.config.Role != Command,
		GetRecordCreated: func() time.Time { return opened.record.Status().Created }, Log: s.Log,
	})
	opened.addTask(func(ctx context.Context) { opened.queue.Run(ctx) })
	return opened, err
}

// newClient returns a client for conn, and registers a closer for conn with opened.
func (s *Service) newClient(opened *storage, conn *nats.Conn, cluster string) *natsclient.Client {
	opened.addCloser(func() {
		_ = conn.FlushTimeout(time.Second) // sends the last acks, whose loss only causes redeliveries
		conn.Close()
	})
	client := natsclient.NewClient(conn, s.config.Storage.Names)
	client.Cluster = cluster
	client.Replicas = s.config.Storage.Replicas
	return client
}

func (s *Service) openExternalStorage(
	ctx context.Context, opened *storage, cluster string, metrics prometheus.Registerer,
) (*natsclient.Client, error) {
	conn, err := natsclient.Dial(s.config.NATS, s.Log)
	if err != nil {
		return nil, err
	}
	client := s.newClient(opened, conn, cluster)
	store, err := jetstream.Open(ctx, client, jetstream.Config{
		Retention: s.config.Storage.Retention, LimitBytes: s.config.Storage.LimitBytes,
		CreateAuditConsumer: s.config.Role.runsWorker(), Metrics: metrics, Log: s.Log,
		ClusterName: s.config.Storage.ClusterName,
	})
	opened.record = record.NewAppender(store, s.Log)
	opened.history = store
	opened.addTask(store.Run)
	return client, err
}

// checkStorage returns the reason why the queue or the record is unusable, or nil.
func (s *Service) checkStorage() error {
	if s.config.Role.runsWorker() {
		return cmp.Or(s.storage.record.CheckWritable(), s.storage.queue.Err())
	}
	if err := s.storage.record.Status().Err; errors.Is(err, natsclient.ErrIncompatible) {
		return err
	}
	return s.storage.queue.Err()
}

// startGapMonitor records downtime before a peer can query this replica.
func (s *Service) startGapMonitor(ctx context.Context) {
	monitor := &record.GapMonitor{
		Record: s.storage.record, Queue: s.storage.queue, CheckWatching: s.Cache.Err, Metrics: s.Metrics, Log: s.Log,
		NewHeartbeat: func() queue.Heartbeat { return queue.NewHeartbeat(s.Client.Now()) },
	}
	_ = monitor.UpdateHeartbeat(ctx) // monitor.Run retries and logs the error
	s.addTask(monitor.Run)
}
