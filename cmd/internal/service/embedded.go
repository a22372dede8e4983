package service

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/feed"
	"github.com/countersign/countersign/events/record/migration"
	"github.com/countersign/countersign/events/record/replication"
	"github.com/countersign/countersign/events/record/sqlite"
)

// openEmbeddedStorage opens the SQLite record and the embedded server in the state directory.
func (s *Service) openEmbeddedStorage(
	ctx context.Context, opened *storage, cluster string,
) (_ *natsclient.Client, err error) {
	settings := s.config.Storage
	config := embedded.Config{StateDir: embedded.StateDir(s.config.StateDir), Names: settings.Names, Log: s.Log}
	if config.StateDir == "" {
		if config.StateDir, err = installation.GetDefaultStateDir(cluster); err != nil {
			return nil, err
		}
	}
	s.Log.Info().Str("directory", string(config.StateDir)).Msg("opening the record")
	if err := migration.Migrate(ctx, config.StateDir, s.Log); err != nil {
		return nil, err
	}
	store, err := sqlite.Open(sqlite.Config{
		Path: sqlite.GetPath(string(config.StateDir), settings.Names), Cluster: cluster,
		Retention: settings.Retention, LimitBytes: settings.LimitBytes, Metrics: s.Metrics, Log: s.Log,
		ClusterName: settings.ClusterName,
	})
	if err != nil {
		return nil, err
	}
	opened.addCloser(store.Close)
	opened.record = record.NewAppender(store, s.Log)
	opened.history = store
	if s.config.Role != Command {
		return s.serveEmbeddedStorage(ctx, opened, store, config, cluster)
	}
	conn, closeServer, err := embedded.ConnectShared(config)
	opened.addCloser(closeServer)
	if err != nil {
		return nil, err
	}
	opened.tasks = append(opened.tasks, store.Monitor)
	return s.newClient(opened, conn, cluster), nil
}

// serveEmbeddedStorage makes this process the state directory's service, which maintains, replicates and serves the
// record.
func (s *Service) serveEmbeddedStorage(
	ctx context.Context, opened *storage, store *sqlite.Store, config embedded.Config, cluster string,
) (_ *natsclient.Client, err error) {
	var peers replication.Installation
	if config.Listener, peers, err = s.configureListener(ctx); err != nil {
		return nil, err
	}
	server, err := embedded.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	opened.addCloser(server.Close)
	settings := s.config.Storage
	limits := sqlite.Limits{LimitBytes: settings.LimitBytes, EraseExpired: settings.EraseExpired}
	if settings.UpdateRetention {
		limits.Retention = &settings.Retention
	}
	var conn *nats.Conn
	if err = store.SetLimits(limits); err == nil {
		conn, err = server.Connect()
	}
	if err != nil {
		return nil, err
	}
	client := s.newClient(opened, conn, cluster)
	replicator := replication.New(store, peers, s.Metrics, s.Log)
	opened.history = replicatedStore{store, replicator}
	// The final SyncMarks publishes the high-water marks of the appends that were in flight at shutdown.
	opened.addCloser(func() { _ = replicator.SyncMarks(context.WithoutCancel(ctx)) })
	opened.addTask(replicator.Run)
	opened.addTask((&feed.Feed{Store: store, Client: client, Log: s.Log}).Run)
	opened.addTask(func(ctx context.Context) { server.Run(ctx, store.CheckDisk) })
	opened.addTask(func(ctx context.Context) {
		store.RunRetention(ctx,
			func(node string) bool { return s.Cache.Err() != nil || s.Cache.Nodes.Get(node) != nil })
	})
	opened.tasks = append(opened.tasks, store.Monitor, func(ctx context.Context) error {
		return replication.ServeQueries(ctx, conn, store.Reader, replicator.Status)
	})
	return client, nil
}

// replicatedStore implements history.Replica.
type replicatedStore struct {
	*sqlite.Store
	replicator *replication.Replicator
}

func (r replicatedStore) IncompleteBefore() time.Time { return r.replicator.IncompleteBefore() }

// configureListener returns a nil listener without --audit-listen, and a nil installation without --share-record.
func (s *Service) configureListener(ctx context.Context) (_ *embedded.Listener, _ replication.Installation, err error) {
	audit := s.config.Audit
	if audit.Address == "" {
		return nil, nil, nil
	}
	listener := &embedded.Listener{Address: audit.Address, Password: audit.Password}
	if listener.Password == "" {
		if listener.Password, err = installation.EnsureAuditPassword(ctx, s.Client, s.config.Namespace); err != nil {
			return nil, nil, err
		}
	}
	if audit.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(audit.CertFile, audit.KeyFile)
		if err != nil {
			return nil, nil, fmt.Errorf("--audit-cert: %w", err)
		}
		listener.Certificates = append(listener.Certificates, certificate)
	}
	if !audit.Share && (audit.CertFile != "" || listener.IsLoopback()) {
		return listener, nil, nil
	}
	identity, err := installation.EnsurePeerIdentity(ctx, s.Client, s.config.Namespace)
	if err != nil {
		return nil, nil, fmt.Errorf("get the certificate for --audit-listen: %w", err)
	}
	listener.Certificates = append(listener.Certificates, identity.Certificate)
	if !audit.Share {
		return listener, nil, nil
	}
	_, port, _ := net.SplitHostPort(audit.Address)
	return listener, &installation.Replicas{
		Client: s.Client, Namespace: s.config.Namespace, Names: s.config.Storage.Names, Identity: identity,
		Password: listener.Password, LocalPort: port,
	}, nil
}
