// Package embedded runs a nats-server in this process, on a state directory.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/wait"
)

const (
	// ServerName tells a client that the record is read through QuerySubject, and that OUTCOMES is only a feed.
	ServerName = "countersign-embedded"
	// QuerySubject is the subject of record queries.
	QuerySubject = auditPrefix + "query"
)

// Config has the settings of a Server.
type Config struct {
	StateDir StateDir
	Names    events.Names
	// Listener is nil for a server without a network address.
	Listener *Listener
	Log      zerolog.Logger
}

// Server is a nats-server that has locked its state directory. Other processes of this user connect to its socket.
type Server struct {
	config  Config
	current atomic.Pointer[instance]
}

// instance is one run of the nats-server.
type instance struct {
	*server.Server
	closers []func()
}

func (i *instance) close() {
	for _, closeResource := range slices.Backward(i.closers) {
		closeResource()
	}
	i.closers = nil
}

// Start returns ErrInUse if another process is serving the state directory.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := &Server{config: config}
	return s, s.startInstance(ctx)
}

func (s *Server) startInstance(ctx context.Context) (err error) {
	directory := s.config.StateDir
	unlock, err := directory.Lock(ctx, s.config.Log)
	if err != nil {
		return err
	}
	i := &instance{closers: []func(){unlock}}
	defer func() {
		if err != nil {
			i.close()
		}
	}()
	if err := i.startNATS(directory.GetQueuePath(), s.config); err != nil {
		return err
	}
	socket, err := directory.listenSocket()
	if err != nil {
		return fmt.Errorf("listen in state directory: %w", err)
	}
	i.closers = append(i.closers, startProxy(socket, func(net.Conn) (net.Conn, error) { return i.InProcessConn() }))
	s.current.Store(i)
	return nil
}

func (i *instance) startNATS(storePath string, config Config) (err error) {
	options := &server.Options{
		ServerName: ServerName, DontListen: true, NoSigs: true, JetStream: true, StoreDir: storePath,
		// Each stream has its own limit. The default, from the free space at start, could reject an existing stream.
		JetStreamMaxStore: 1 << 50,
		MaxPayload:        8 << 20, // fits one page of rows in a query response
	}
	if config.Listener != nil {
		if err := config.Listener.configureAccounts(options); err != nil {
			return err
		}
	}
	if i.Server, err = server.NewServer(options); err != nil {
		return fmt.Errorf("create embedded NATS server: %w", err)
	}
	logger := &serverLog{log: config.Log.With().Str("from", "nats-server").Logger()}
	i.SetLogger(logger, false, false)
	i.Start()
	i.closers = append(i.closers, i.WaitForShutdown, i.Shutdown)
	for logger.fatal.Load() == nil && i.Running() && !i.ReadyForConnections(50*time.Millisecond) {
		continue
	}
	if fatal := logger.fatal.Load(); fatal != nil || !i.Running() {
		return fmt.Errorf("start embedded NATS server in %s: %s", storePath, *cmp.Or(fatal, new("see the server log")))
	}
	if config.Listener != nil {
		if err := config.Listener.listen(i, config.Names); err != nil {
			return fmt.Errorf("--audit-listen: %w", err)
		}
	}
	return nil
}

// Run restarts the server after a disk error, from which it does not recover by itself, until ctx ends. While
// checkDisk fails, a restart would not help and is postponed.
func (s *Server) Run(ctx context.Context, checkDisk func() error) {
	var failure error
	wait.RunPeriodically(ctx, time.Second, func() {
		if failure = cmp.Or(failure, s.checkStore()); failure == nil || checkDisk() != nil {
			return
		}
		s.config.Log.Error().Err(failure).Msg("restarting the embedded NATS server")
		s.current.Load().close()
		failure = s.startInstance(ctx)
	})
}

func (s *Server) checkStore() error {
	if _, err := os.Stat(s.config.StateDir.GetQueuePath()); err != nil {
		return err // the server would continue to write to deleted files
	}
	i := s.current.Load()
	if !i.JetStreamEnabled() {
		return errors.New("JetStream has stopped")
	}
	return findStoreError(i.Healthz(&server.HealthzOptions{Details: true}))
}

// findStoreError ignores the connection check, which fails whenever its goroutine is descheduled for a millisecond.
func findStoreError(health *server.HealthStatus) error {
	for _, failure := range health.Errors {
		if failure.Type != server.HealthzErrorConn {
			return errors.New(failure.Error)
		}
	}
	return nil
}

// DialInProcess connects to the current instance.
func (s *Server) DialInProcess() (net.Conn, error) { return s.current.Load().InProcessConn() }

// Connect opens a client connection that survives restarts.
func (s *Server) Connect() (*nats.Conn, error) {
	return natsclient.Connect("", s.config.Log, nats.InProcessServer(natsclient.DialerFunc(s.DialInProcess)))
}

// Close stops the server and unlocks the state directory. Run must have returned.
func (s *Server) Close() { s.current.Load().close() }

// ConnectShared connects a command to the server of the state directory. Whenever no other process serves it, the
// command runs its own server, until closeAll is called.
func ConnectShared(config Config) (_ *nats.Conn, closeAll func(), _ error) {
	var own atomic.Pointer[Server]
	dial := func() (net.Conn, error) {
		if own.Load() == nil {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			started, err := Start(ctx, config)
			if errors.Is(err, ErrInUse) {
				return config.StateDir.DialSocket()
			} else if err != nil {
				return nil, err
			}
			own.Store(started)
		}
		return own.Load().DialInProcess()
	}
	// A reconnect to another server is expected, so log only errors.
	quietLog := config.Log.Level(max(config.Log.GetLevel(), zerolog.ErrorLevel))
	conn, err := natsclient.Connect("", quietLog, nats.InProcessServer(natsclient.DialerFunc(dial)))
	return conn, func() {
		conn.Close()
		if started := own.Load(); started != nil {
			started.Close()
		}
	}, err
}

// ConnectToCopy serves a temporary copy of a stopped server's queue, because a server modifies the files that it opens.
func ConnectToCopy(storePath string, names events.Names) (_ *nats.Conn, closeAll func(), err error) {
	tempDirectory, err := os.MkdirTemp("", "countersign")
	if err != nil {
		return nil, nil, err
	}
	i := &instance{closers: []func(){func() { _ = os.RemoveAll(tempDirectory) }}}
	for _, name := range []string{names.ObservedStream(), names.UnhandledStream()} {
		stream := filepath.Join("jetstream", "$G", "streams", name)
		err = cmp.Or(err, os.CopyFS(filepath.Join(tempDirectory, stream), os.DirFS(filepath.Join(storePath, stream))))
	}
	if err == nil {
		err = i.startNATS(tempDirectory, Config{})
	}
	var conn *nats.Conn
	if err == nil {
		conn, err = natsclient.Connect("", zerolog.Nop(), nats.InProcessServer(i.Server))
	}
	if err != nil {
		i.close()
		return nil, nil, err
	}
	i.closers = append(i.closers, conn.Close)
	return conn, i.close, nil
}
