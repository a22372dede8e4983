package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

const maxReaders = 4

// Reader implements record.Reader and Pager.
type Reader struct {
	path string
	db   atomic.Pointer[database]
	// damage is the first corruption error from a read or a write of the open file.
	damage atomic.Pointer[error]
}

// Close closes the database.
func (r *Reader) Close() { r.db.Load().close() }

func (r *Reader) replaceDatabase(db *database) {
	if previous := r.db.Swap(db); previous != nil {
		previous.close()
	}
	r.damage.Store(nil)
}

// recordDamage returns err, and stores it if it is record.ErrDamaged.
func (r *Reader) recordDamage(err error) error {
	if errors.Is(err, record.ErrDamaged) {
		r.damage.CompareAndSwap(nil, &err)
	}
	return err
}

func (r *Reader) getDamage() error { return *cmp.Or(r.damage.Load(), new(error)) }

// GetInfo implements record.Reader.
func (r *Reader) GetInfo(ctx context.Context) (*record.Info, error) {
	db := r.db.Load()
	meta, origins, err := db.readMetadata(ctx, ``)
	if err != nil {
		return nil, r.recordDamage(err)
	}
	info := &record.Info{
		ID: record.FormatID(meta.Created), Cluster: meta.Cluster, Created: meta.Created, Begins: meta.Created,
		Count: meta.Count, Bytes: meta.Bytes, LastPosition: meta.LastPosition, ExpiredPosition: meta.ExpiredPosition,
		FreeBytes: max(0, min(meta.LimitBytes-meta.Bytes, getUsableSpace(filepath.Dir(r.path)))), Origins: origins,
	}
	oldest, err := db.queryValue[int64](ctx, `SELECT min(time) FROM outcomes`)
	if meta.Count > 0 && (oldest < meta.Created.UnixNano() || meta.ExpiredPosition > 0) {
		info.Begins = time.Unix(0, oldest).UTC()
	}
	// Certificates are retained past the cutoff, so the oldest row may precede the start of the complete history.
	if cutoff := meta.Clock.Add(-meta.Retention); meta.ExpiredPosition > 0 && meta.Retention > 0 {
		info.Begins = slices.MaxFunc([]time.Time{info.Begins, cutoff}, time.Time.Compare)
	}
	if lostBefore := meta.Progress.LostBefore; !lostBefore.IsZero() {
		info.Losses = []events.Gap{{
			Cause: events.GapDamaged, Until: lostBefore, Detail: "the database's sequence numbers were unreadable",
		}}
	}
	return info, r.recordDamage(err)
}

// Scan implements record.Reader.
func (r *Reader) Scan(ctx context.Context, request record.ScanRequest, visit func(*record.Row) error) error {
	return ScanPages(ctx, r, KeyQuery{ScanRequest: request}, visit)
}

// CountValidCertificates implements record.Reader.
func (r *Reader) CountValidCertificates(ctx context.Context, now time.Time) (int, error) {
	count, err := r.db.Load().queryValue[int](ctx, `SELECT count(*) FROM outcomes INDEXED BY by_expiry
		WHERE cluster = 0 AND type = 'issued' AND not_after > ?`, now.Unix())
	return count, r.recordDamage(err)
}

// Issued implements record.Store. It reads one row at a time, because most decisions need only the first.
func (r *Reader) Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		holder := hashText(events.Holder{Node: node}.String())
		for notBefore, position := int64(math.MaxInt64), int64(0); ctx.Err() == nil; {
			var row *storedRow
			err := r.db.Load().queryOutcomes(context.Background(), `outcomes INDEXED BY by_holder
				WHERE holder = ?1 AND not_before <= ?2 AND (not_before < ?2 OR position < ?3)
				ORDER BY not_before DESC, position DESC LIMIT 1`,
				[]any{holder, notBefore, position}, func(found *storedRow) { row = found })
			var outcome events.Outcome
			if row != nil {
				outcome, err = events.ParseOutcome(row.Body)
			}
			if err != nil {
				yield(nil, fmt.Errorf("read certificates of node %q: %w", node, r.recordDamage(err)))
				return
			} else if row == nil || outcome.Data.Node == node && !yield(&outcome, nil) {
				return
			}
			start, _ := record.GetValidity(&outcome)
			notBefore = start.Unix()
			position = int64(row.Position)
		}
		yield(nil, context.Cause(ctx))
	}
}

// FileReader reads a database without modifying it, whether or not a service is writing it. When it finds damage, it
// continues on a salvaged temporary copy.
type FileReader struct {
	*Reader
	file          os.FileInfo
	tempDirectory string
}

// OpenFileReader returns record.ErrNoRecord if path does not exist.
func OpenFileReader(path string) (*FileReader, error) {
	file, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, record.ErrNoRecord
	} else if err != nil {
		return nil, err
	}
	db, err := openReadOnly(path, "")
	if err != nil {
		return nil, err
	}
	r := &FileReader{Reader: &Reader{path: path}, file: file}
	r.db.Store(db)
	version, _ := db.queryValue[int](context.Background(), `PRAGMA user_version`) // the next read reports any error
	if err := validateVersion(version); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close closes the database and deletes the salvaged copy.
func (r *FileReader) Close() {
	r.Reader.Close()
	_ = os.RemoveAll(r.tempDirectory)
}

// retryAfterSalvage calls read, and if the database is damaged calls it again on a salvaged copy.
func (r *FileReader) retryAfterSalvage[T any](read func() (T, error)) (result T, err error) {
	if result, err = read(); !errors.Is(err, record.ErrDamaged) || r.tempDirectory != "" {
		return result, err
	}
	if r.tempDirectory, err = os.MkdirTemp("", "countersign"); err != nil {
		return result, err
	}
	path := filepath.Join(r.tempDirectory, "record.db")
	now := time.Now().UTC()
	if err := salvageRows(r.path, path,
		&metadata{Created: now, Clock: now, LimitBytes: DefaultLimitBytes}); err != nil {
		return result, fmt.Errorf("salvage %s: %w", r.path, err)
	}
	db, err := openDatabase(path, queryOnly, maxReaders)
	if err != nil {
		return result, err
	}
	r.replaceDatabase(db)
	return read()
}

// GetInfo implements record.Reader.
func (r *FileReader) GetInfo(ctx context.Context) (*record.Info, error) {
	if current, err := os.Stat(r.path); err != nil || !os.SameFile(current, r.file) {
		return nil, errFileReplaced
	}
	return r.retryAfterSalvage(func() (*record.Info, error) { return r.Reader.GetInfo(ctx) })
}

// ListKeys implements Pager.
func (r *FileReader) ListKeys(ctx context.Context, query KeyQuery) (KeyPage, error) {
	return r.retryAfterSalvage(func() (KeyPage, error) { return r.Reader.ListKeys(ctx, query) })
}

// ReadRows implements Pager.
func (r *FileReader) ReadRows(ctx context.Context, positions []uint64) (RowPage, error) {
	return r.retryAfterSalvage(func() (RowPage, error) { return r.Reader.ReadRows(ctx, positions) })
}

// Scan implements record.Reader. A scan of the whole record also detects rows that a damaged index omits.
func (r *FileReader) Scan(ctx context.Context, request record.ScanRequest, visit func(*record.Row) error) error {
	var positionSum uint64
	err := ScanPages(ctx, r, KeyQuery{ScanRequest: request}, func(row *record.Row) error {
		positionSum += row.Position
		return visit(row)
	})
	if err != nil || request.After > 0 || !request.IsZero() {
		return err
	}
	meta, _, err := r.db.Load().readMetadata(ctx, `WHERE key = ''`)
	if err == nil && meta.LastPosition <= request.Through && meta.PositionSum != positionSum {
		err = r.db.Load().verifyFile(ctx) // succeeds if a concurrent write caused the mismatch
	}
	return err
}
