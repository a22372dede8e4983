package installation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats.go"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/migration"
	"github.com/countersign/countersign/events/record/replication"
	"github.com/countersign/countersign/events/record/sqlite"
)

// GetStateHome returns the parent of this user's state directories, of which each cluster has one.
func GetStateHome() (string, error) {
	if home := os.Getenv("XDG_STATE_HOME"); home != "" {
		return filepath.Join(home, "countersign"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("find the default state directory: %w: pass --state-dir", err)
	}
	return filepath.Join(home, ".local", "state", "countersign"), nil
}

// GetDefaultStateDir returns a cluster's state directory on this machine.
func GetDefaultStateDir(clusterID string) (embedded.StateDir, error) {
	home, err := GetStateHome()
	return embedded.StateDir(filepath.Join(home, events.EncodeToken(clusterID))), err
}

// addStateDir adds the sources in directory to r, without locking or modifying it. After a rollback to an earlier
// release, a directory has both a database and a stream.
func (f *Finder) addStateDir(ctx context.Context, r *record.Record, directory embedded.StateDir) error {
	description := "state directory " + string(directory)
	initialCount := len(r.Sources)
	addSource := func(source *record.Source, err error, queuePath string) error {
		if errors.Is(err, record.ErrNoRecord) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", description, err)
		}
		source.Description = description
		source.OpenQueue = f.newQueueOpener(source, directory, queuePath)
		r.Sources = append(r.Sources, source)
		return source.Refresh(ctx)
	}
	var err error
	if migration.IsPending(directory) {
		var source *record.Source
		var conn *nats.Conn
		if conn, err = f.dialStateDir(directory); err == nil {
			source, err = replication.OpenSource(ctx, conn, f.Names, description)
		} else {
			source, err = migration.OpenSource(ctx, directory, f.Names)
		}
		err = addSource(source, err, string(directory))
	}
	if err == nil {
		var reader *sqlite.FileReader
		reader, err = sqlite.OpenFileReader(sqlite.GetPath(string(directory), f.Names))
		err = addSource(&record.Source{Reader: reader, Closers: []func(){func() { reader.Close() }}}, err,
			directory.GetQueuePath())
	}
	switch added := r.Sources[initialCount:]; {
	case err != nil:
	case len(added) == 0:
		return fmt.Errorf("%w in %s", record.ErrNoRecord, description)
	case len(added) == 2 && added[0].Info.ID == added[1].Info.ID:
		// A cursor stores one position per ID, so two sources cannot share an ID.
		partial := 1
		if added[0].Info.LastPosition < added[1].Info.LastPosition {
			partial = 0
		}
		added[partial].Close()
		r.Sources = append(r.Sources[:initialCount], added[1-partial])
	}
	return err
}

func (f *Finder) dialStateDir(directory embedded.StateDir) (*nats.Conn, error) {
	return natsclient.Connect("", f.Log, nats.InProcessServer(natsclient.DialerFunc(directory.DialSocket)))
}

// newQueueOpener returns record.Source.OpenQueue for a state directory.
func (f *Finder) newQueueOpener(
	source *record.Source, directory embedded.StateDir, queuePath string,
) func(context.Context, bool) (*queue.Reader, error) {
	return func(_ context.Context, offline bool) (*queue.Reader, error) {
		conn, err := f.dialStateDir(directory)
		closeConn := conn.Close
		if err != nil && offline {
			if conn, closeConn, err = embedded.ConnectToCopy(queuePath, f.Names); errors.Is(err, os.ErrNotExist) {
				return nil, nil // a record that was only imported has no queue
			} else if err != nil {
				return nil, fmt.Errorf("read the queue in %s: %w", queuePath, err)
			}
		} else if err != nil {
			return nil, nil //nolint:nilerr // No service is running.
		}
		source.AddCloser(closeConn)
		return &queue.Reader{Client: natsclient.NewClient(conn, f.Names)}, nil
	}
}
