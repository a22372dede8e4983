package record

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
)

var errScanStopped = errors.New("scan stopped")

// mergeSources scans each source and calls visit with the oldest remaining row. Damage is added to ReadErrors.
func (r *Record) mergeSources(
	ctx context.Context, sources []*Source, getRequest func(*Source) ScanRequest, visit func(*Source, *Row) error,
) (scanErr error) {
	rows := make([]*Row, len(sources))
	nextRow := make([]func() (*Row, bool), len(sources))
	for i, s := range sources {
		var stop func()
		nextRow[i], stop = iter.Pull(func(yield func(*Row) bool) {
			err := s.Scan(ctx, getRequest(s), func(row *Row) error {
				if !yield(row) {
					return errScanStopped
				}
				return nil
			})
			if errors.Is(err, ErrDamaged) {
				r.addReadError(fmt.Errorf("%s: %w", s.Description, err))
			} else if err != nil && !errors.Is(err, errScanStopped) {
				scanErr = fmt.Errorf("read %s: %w", s.Description, err)
			}
		})
		defer stop()
		rows[i], _ = nextRow[i]()
	}
	for scanErr == nil {
		oldest := -1
		for i, row := range rows {
			if row != nil && (oldest < 0 || row.Time.Before(rows[oldest].Time)) {
				oldest = i
			}
		}
		if oldest < 0 {
			break
		}
		if err := visit(sources[oldest], rows[oldest]); err != nil {
			return err
		}
		rows[oldest], _ = nextRow[oldest]()
	}
	return scanErr
}

// recentIDs deduplicates outcomes across replicas in bounded memory. Replicas record the same outcome at about the same
// time, so its copies are close together in time order.
type recentIDs struct {
	current, previous map[uint64]struct{}
}

var idSeed = maphash.MakeSeed()

// addID reports whether id is new.
func (r *recentIDs) addID(id string) bool {
	const generationSize = 200_000
	if r.current == nil || len(r.current) >= generationSize {
		r.previous = r.current
		r.current = map[uint64]struct{}{}
	}
	key := maphash.String(idSeed, id)
	_, inCurrent := r.current[key]
	_, inPrevious := r.previous[key]
	r.current[key] = struct{}{}
	return !inCurrent && !inPrevious
}
