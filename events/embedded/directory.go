package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events/wait"
)

// StateDir is a state directory. It contains the record, and the embedded server's store, lock and socket.
type StateDir string

// ErrInUse means that another process is serving the state directory. DialSocket connects to it.
var ErrInUse = errors.New("in use by another countersign run or approve")

// GetPath returns the path of a file in the directory.
func (d StateDir) GetPath(name string) string { return filepath.Join(string(d), name) }

// GetQueuePath returns the embedded server's store directory.
func (d StateDir) GetQueuePath() string { return d.GetPath("queue") }

// Lock locks the directory, because two servers on one store lose each other's writes.
func (d StateDir) Lock(ctx context.Context, log zerolog.Logger) (unlock func(), err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("create state directory: %w", err)
	}
	const pollInterval = 20 * time.Millisecond
	lock := flock.New(d.GetPath("lock"))
	for waited := time.Duration(0); ; waited += pollInterval {
		if locked, err := lock.TryLock(); err != nil {
			return nil, fmt.Errorf("lock state directory: %w", err)
		} else if locked {
			return func() { _ = lock.Unlock() }, nil
		}
		if conn, err := d.DialSocket(); err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("state directory %s is %w", d, ErrInUse)
		}
		if waited == 2*time.Second {
			log.Warn().Str("directory", string(d)).Msg("waiting for another process to unlock the state directory")
		}
		if !wait.Sleep(ctx, pollInterval) {
			return nil, fmt.Errorf("lock state directory %s: %w", d, context.Cause(ctx))
		}
	}
}

// DialSocket connects to the server of the process that holds the lock.
func (d StateDir) DialSocket() (conn net.Conn, err error) {
	err = d.withSocketPath(func(path string) error {
		conn, err = net.Dial("unix", path)
		return err
	})
	return conn, err
}

// listenSocket listens on the directory's Unix socket. The caller must hold the directory lock.
func (d StateDir) listenSocket() (listener net.Listener, err error) {
	err = d.withSocketPath(func(path string) error {
		_ = os.Remove(path) // a killed process leaves a stale socket file
		if listener, err = net.Listen("unix", path); err != nil {
			return err
		}
		return os.Chmod(path, 0o600)
	})
	return listener, err
}

// withSocketPath calls use with the socket's path. A socket path is limited to about 100 bytes, so path may go through
// a temporary symlink.
func (d StateDir) withSocketPath(use func(path string) error) error {
	const name = "socket"
	directory, err := filepath.Abs(string(d))
	if err != nil {
		return err
	}
	if len(directory) < 90 {
		return use(filepath.Join(directory, name))
	}
	tempDirectory, err := os.MkdirTemp("", "cs")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(tempDirectory) }()
	if err := os.Symlink(directory, filepath.Join(tempDirectory, "d")); err != nil {
		return err
	}
	return use(filepath.Join(tempDirectory, "d", name))
}
