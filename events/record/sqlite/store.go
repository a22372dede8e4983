// Package sqlite stores the record in a SQLite database in the state directory. Any number of processes may read and
// write it at once.
package sqlite

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// DefaultLimitBytes prevents the record from filling a disk that etcd may share.
const DefaultLimitBytes = 8 << 30

// GetPath returns the path of the database in a state directory.
func GetPath(directory string, names events.Names) string {
	return filepath.Join(directory, strings.TrimSuffix(names.OutcomesStream(), "OUTCOMES")+"record.db")
}

// Config has the settings of a Store.
type Config struct {
	Path, Cluster string
	// ClusterName, if set, is added to each appended outcome.
	ClusterName string
	// Retention and LimitBytes apply to a new record. A Retention of 0 is unlimited.
	Retention  time.Duration
	LimitBytes int64
	// Now is the wall clock. It defaults to time.Now.
	Now     func() time.Time
	Metrics prometheus.Registerer
	Log     zerolog.Logger
}

// Store implements record.Store.
type Store struct {
	*Reader
	config  Config
	batches *prometheus.CounterVec
	changed chan struct{}
	meta    atomic.Pointer[metadata] // as of the last commit or Maintain
	file    atomic.Pointer[os.FileInfo]
	// generation counts how often the file was opened, and lossCause is the reason why it was last reopened.
	generation atomic.Int64
	lossCause  atomic.Pointer[events.GapCause]
	diskErr    atomic.Pointer[error]

	// writeLock is held for a transaction, and guards the fields below it.
	writeLock chan struct{}
	writer    *database
	// origin is this process's origin name. It changes whenever a sequence number may have been used
	// without being stored.
	origin string
	// ownMarks has the high-water marks of this process, which outlive a removal of the file.
	ownMarks record.Origins

	queueMutex sync.Mutex
	queue      []*pendingAppend
}

// Open creates the database if it is missing, and salvages it if it cannot be opened.
func Open(config Config) (*Store, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	s := &Store{
		Reader: &Reader{path: config.Path}, config: config, batches: record.NewBatchCounter(config.Metrics),
		changed: make(chan struct{}, 1), writeLock: make(chan struct{}, 1), ownMarks: record.Origins{},
	}
	s.diskErr.Store(new(error))
	s.lossCause.Store(new(events.GapLost))
	err := s.openFile()
	if errors.Is(err, record.ErrDamaged) {
		err = s.salvageFile(err)
	}
	if err == nil && config.Cluster != s.meta.Load().Cluster {
		s.Close()
		err = fmt.Errorf("record has cluster ID %s, expected %s: use another --state-dir", s.meta.Load().Cluster,
			config.Cluster)
	}
	if err != nil {
		return nil, fmt.Errorf("open record %s: %w", config.Path, err)
	}
	return s, nil
}

// openFile replaces the connections with new ones. The caller must hold writeLock, or have exclusive access to s.
func (s *Store) openFile() error {
	path := s.config.Path
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), finishSalvage(path)); err != nil {
		return err
	}
	writer, meta, err := createDatabase(path, s.newMetadata())
	if err != nil {
		return err
	}
	file, err := os.Stat(path)
	var readers *database
	if err == nil {
		readers, err = openDatabase(path, queryOnly, maxReaders)
	}
	if err != nil {
		writer.close()
		return err
	}
	if s.writer != nil {
		s.writer.close()
	}
	s.writer = writer
	s.origin = newOriginName()
	s.meta.Store(meta)
	s.replaceDatabase(readers)
	s.file.Store(&file)
	s.generation.Add(1)
	return nil
}

// newMetadata returns the metadata of an empty record. A recreated one inherits the limits of its predecessor.
func (s *Store) newMetadata() *metadata {
	now := s.Now()
	limits := cmp.Or(s.meta.Load(), &metadata{
		Retention: s.config.Retention, LimitBytes: cmp.Or(s.config.LimitBytes, DefaultLimitBytes),
	})
	return &metadata{
		Cluster: s.config.Cluster, Created: now, Clock: now, Retention: limits.Retention, LimitBytes: limits.LimitBytes,
	}
}

// createDatabase opens a database for writing, and initializes it with initial if it is new.
func createDatabase(path string, initial *metadata) (_ *database, meta *metadata, err error) {
	// SQLite would make the file world-readable. An existing one is not opened: closing it would drop SQLite's locks.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return nil, nil, err
	}
	db, err := openForWriting(path)
	if err != nil {
		return nil, nil, err
	}
	ctx := context.Background()
	err = db.execStatement(`BEGIN IMMEDIATE`)
	var version int
	if err == nil {
		version, err = db.queryValue[int](ctx, `PRAGMA user_version`)
	}
	if err == nil && version == 0 {
		_, err = db.pool.Exec(schema)
		err = cmp.Or(wrapError(err), db.writeState(metadataKey, initial))
	}
	if err == nil {
		err = cmp.Or(db.execStatement(`COMMIT`), validateVersion(version))
	}
	if err == nil {
		meta, _, err = db.readMetadata(ctx, ``)
	}
	if err != nil {
		db.close()
	}
	return db, meta, err
}

func validateVersion(version int) error {
	if version > schemaVersion {
		return fmt.Errorf("format version is %d, but this release supports up to %d", version, schemaVersion)
	}
	return nil
}

func newOriginName() string { return strings.ToLower(rand.Text()[:12]) }

// Close closes the database.
func (s *Store) Close() {
	s.writeLock <- struct{}{}
	defer func() { <-s.writeLock }()
	s.Reader.Close()
	s.writer.close()
}

// Status implements record.Store.
func (s *Store) Status() record.Status {
	meta := s.meta.Load()
	return record.Status{
		Err: cmp.Or(s.CheckDisk(), s.getDamage(), checkSize(meta)), Created: meta.Created,
		Generation: strconv.FormatInt(s.generation.Load(), 10), Bytes: meta.Bytes, LimitBytes: meta.LimitBytes,
	}
}

func checkSize(meta *metadata) error {
	if meta.Bytes >= meta.LimitBytes {
		return fmt.Errorf("record is full, at %d bytes: raise --record-size", meta.Bytes)
	}
	return nil
}

// Changed receives a value after a commit by this process. It supports one receiver.
func (s *Store) Changed() <-chan struct{} { return s.changed }

// Progress returns the value last passed to UpdateProgress.
func (s *Store) Progress() Progress { return s.meta.Load().Progress }

// LastPosition returns the highest position in use. The value is at most one second old.
func (s *Store) LastPosition() uint64 { return s.meta.Load().LastPosition }

// Now returns the time of the store's wall clock.
func (s *Store) Now() time.Time { return s.config.Now().UTC() }

// LossCause returns the most likely cause of missing sequence numbers.
func (s *Store) LossCause() events.GapCause { return *s.lossCause.Load() }

// UpdateProgress applies update and stores the result.
func (s *Store) UpdateProgress(update func(*Progress)) error {
	return s.updateRecord(func(t *transaction) error { update(&t.meta.Progress); return nil })
}

// MergeOrigins raises the stored high-water marks to those of origins, and adds their accounted numbers.
func (s *Store) MergeOrigins(origins record.Origins) error {
	return s.updateRecord(func(t *transaction) error { return t.mergeOrigins(origins) })
}

var errFileReplaced = errors.New("database file was removed or replaced")

// checkFile fails if the open file is no longer at its path. SQLite would continue to write to the deleted file.
func (s *Store) checkFile() error {
	if current, err := os.Stat(s.config.Path); err != nil || !os.SameFile(current, *s.file.Load()) {
		return fmt.Errorf("%s: %w", s.config.Path, errFileReplaced)
	}
	return nil
}

func (s *Store) updateRecord(update func(*transaction) error) error {
	s.writeLock <- struct{}{}
	defer func() { <-s.writeLock }()
	return s.commitLocked(update)
}

func (s *Store) commitLocked(update func(*transaction) error) error {
	var own *record.Origin
	meta, err := s.writer.runTransaction(s.Now(), func(t *transaction) error {
		err := update(t)
		own = t.origins[s.origin]
		return err
	})
	if err = s.recordDamage(cmp.Or(err, s.checkFile())); err != nil {
		s.origin = newOriginName()
		return err
	}
	if own != nil {
		s.ownMarks[s.origin] = record.Origin{Mark: own.Mark, MarkTime: own.MarkTime, Started: own.Started}
	}
	s.meta.Store(meta)
	select {
	case s.changed <- struct{}{}:
	default:
	}
	return nil
}
