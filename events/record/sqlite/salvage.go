package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// verifyFile reads every page and row, and returns record.ErrDamaged if any is corrupt.
func (d *database) verifyFile(ctx context.Context) error {
	result, err := d.queryValue[string](ctx, `PRAGMA integrity_check(1)`)
	if err != nil {
		return err
	} else if result != "ok" {
		return fmt.Errorf("%w: %s", record.ErrDamaged, events.Truncate(result, 256))
	}
	// SQLite's integrity check does not compare the numbers table with outcomes.numbers, which it indexes.
	isConsistent, err := d.queryValue[bool](ctx, `SELECT
		(SELECT count(*) FROM numbers JOIN outcomes USING (position)
			WHERE instr(',' || outcomes.numbers || ',', ',' || origin || ':' || sequence || ',')) =
		(SELECT count(*) FROM numbers)`)
	if err == nil && !isConsistent {
		return fmt.Errorf("%w: the numbers table does not match the outcomes", record.ErrDamaged)
	}
	_, _, stateErr := d.readMetadata(ctx, ``)
	return cmp.Or(err, stateErr, d.queryOutcomes(ctx, `outcomes`, nil, func(*storedRow) {}))
}

// Verify reads the whole file. If it is damaged, the next Maintain salvages it.
func (s *Store) Verify(ctx context.Context) error {
	db, err := openDatabase(s.config.Path, queryOnly, 1) // a new connection has no cached pages
	if err != nil {
		return err
	}
	defer db.close()
	return s.recordDamage(db.verifyFile(ctx))
}

// salvageRows copies the readable rows of the database at source into a new one at destination. The accounted sequence
// numbers are rebuilt from the rows, so those of a lost row become missing. fallback replaces unreadable metadata.
func salvageRows(source, destination string, fallback *metadata) error {
	// With writable_schema, SQLite tolerates a truncated file and a partly corrupt schema.
	from, err := openReadOnly(source, "&_pragma=writable_schema(on)")
	if err != nil {
		return err
	}
	defer from.close()
	ctx := context.Background()
	stored, origins, err := from.readMetadata(ctx, ``)
	if err != nil && !errors.Is(err, record.ErrDamaged) {
		return err
	}
	meta := *cmp.Or(stored, fallback)
	if err != nil {
		meta.Progress.LostBefore = fallback.Clock
	}
	lastPosition := meta.LastPosition
	meta.Count, meta.Bytes, meta.PositionSum = 0, 0, 0
	marks := record.Origins{}
	marks.MergeMarks(origins)
	to, _, err := createDatabase(destination, &meta)
	if err != nil {
		return err
	}
	defer to.close()
	_, err = to.runTransaction(fallback.Clock, func(t *transaction) error { return t.mergeOrigins(marks) })

	// A failed read is retried one position later, so only the rows on a corrupt page are lost.
	const maxFailuresPastEnd = 100_000 // bounds the search if the last position is unknown
	for after, failureCount := uint64(0), 0; err == nil; {
		var rows []*storedRow
		readErr := from.queryOutcomes(ctx, `outcomes WHERE position > ? ORDER BY position LIMIT 4096`,
			[]any{int64(after)}, func(r *storedRow) {
				if r.Position > after {
					after = r.Position
					rows = append(rows, r)
				}
			})
		switch {
		case readErr != nil && !errors.Is(readErr, record.ErrDamaged):
			return readErr
		case len(rows) > 0:
			failureCount = 0
			_, err = to.runTransaction(fallback.Clock, func(t *transaction) error {
				return t.insertSalvagedRows(rows, stored == nil)
			})
		case after >= lastPosition && (stored != nil || readErr == nil || failureCount > maxFailuresPastEnd):
			return to.execStatement(`PRAGMA wal_checkpoint(truncate)`)
		default:
			after = min(after+1, math.MaxInt64)
			failureCount++
		}
	}
	return err
}

// insertSalvagedRows stores rows. If isClockLost, the retention clock restarts at the oldest row, because the wall
// clock may be ahead.
func (t *transaction) insertSalvagedRows(rows []*storedRow, isClockLost bool) error {
	for _, r := range rows {
		if isClockLost && r.retained < t.meta.Clock.UnixNano() {
			t.meta.Clock = time.Unix(0, r.retained).UTC()
		}
		o, err := events.ParseOutcome(r.Body)
		if err == nil {
			err = t.insertRow(r, &o, record.GetChain(&o))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var fileSuffixes = []string{"-wal", "-shm", ""}

// salvageFile replaces the damaged database, and retains it as damaged-TIME-NAME. The caller must hold writeLock.
func (s *Store) salvageFile(damage error) error {
	path := s.config.Path
	s.config.Log.Error().Err(damage).Str("path", path).Msg("salvaging the record")
	lock := flock.New(path + ".lock") // other processes may find the same damage
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Unlock() }()
	if s.writer != nil {
		// This blocks other writers, whose commits would be lost. It fails if the damage already blocks them.
		_ = s.writer.execStatement(`BEGIN IMMEDIATE`)
		defer s.writer.execStatement(`ROLLBACK`) //nolint:errcheck // The connection is closed unless the salvage fails.
	}
	for _, suffix := range fileSuffixes {
		_ = os.Remove(path + ".partial" + suffix) // left by an interrupted salvage
	}
	err := salvageRows(path, path+".partial", s.newMetadata())
	if err == nil {
		_ = os.Remove(path + ".partial-wal") // the WAL is empty
		_ = os.Remove(path + ".partial-shm")
		err = os.Rename(path+".partial", path+".salvaged")
	}
	if err != nil {
		return fmt.Errorf("salvage after %w: %w", damage, err)
	}
	s.lossCause.Store(new(events.GapDamaged))
	return s.openFile()
}

// finishSalvage renames a complete salvaged copy to path. It can be interrupted at any step and called again.
func finishSalvage(path string) error {
	if _, err := os.Stat(path + ".salvaged"); err != nil {
		return nil //nolint:nilerr // There is no salvaged copy.
	}
	damagedPath := filepath.Join(filepath.Dir(path),
		fmt.Sprintf("damaged-%d-%s", time.Now().Unix(), filepath.Base(path)))
	for _, suffix := range fileSuffixes {
		if err := os.Rename(path+suffix, damagedPath+suffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return os.Rename(path+".salvaged", path)
}
