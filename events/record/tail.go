package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/wait"
)

// Tail reads a record, starting at a cursor.
type Tail struct {
	Query  Query
	Cursor *Cursor
	Output Writer
	// Last, if positive, limits the first pass to that many of the newest matching outcomes.
	Last int
	// Reopen locates and opens the record again. Only Follow calls it.
	Reopen func(context.Context) (*Record, error)
	Warn   func(error)
	// RawOutput is true if Output uses only Entry.Raw and Entry.ID, so that outcomes need not be parsed.
	RawOutput bool
	// SlowOutput reads in storage order instead of time order, so that the cursor can be saved during a long pass.
	SlowOutput bool
	// OnPass, if set, is called by Follow with the result of each pass.
	OnPass func(error)
}

// outputError is a failure of the output or the cursor, which reopening the record does not fix.
type outputError struct{ error }

// ReadToEnd writes the outcomes after the cursor. The cursor is saved only after the output is flushed.
func (t *Tail) ReadToEnd(ctx context.Context, r *Record) error {
	for _, s := range r.Sources {
		if err := t.validateCursor(ctx, s); err != nil {
			return err
		}
	}
	canMatch, err := r.resolveQuery(ctx, &t.Query)
	switch {
	case !canMatch || err != nil:
	case t.SlowOutput && t.Last == 0:
		for i := range r.Sources {
			err = cmp.Or(err, t.readSources(ctx, r, r.Sources[i:i+1], false))
		}
	default:
		err = t.readSources(ctx, r, r.Sources, true)
	}
	return cmp.Or(t.saveProgress(), err)
}

func (t *Tail) saveProgress() error {
	err := t.Output.Flush()
	if err == nil {
		err = t.Cursor.Save()
	}
	if err != nil {
		return &outputError{err}
	}
	return nil
}

func (t *Tail) validateCursor(ctx context.Context, s *Source) error {
	if err := s.Refresh(ctx); err != nil {
		return err
	}
	rewound, err := t.Cursor.rewindIfRestored(ctx, s)
	if rewound {
		t.Warn(fmt.Errorf("%s was restored to an earlier state, so some outcomes may be repeated", s.Description))
	} else if after := t.Cursor.After[s.Info.ID]; after > 0 && after < s.Info.ExpiredPosition {
		t.Warn(fmt.Errorf("outcomes after the saved position have expired from %s", s.Description))
	}
	return err
}

func (t *Tail) readSources(ctx context.Context, r *Record, sources []*Source, byTime bool) error {
	filter := t.Query.buildFilter()
	lastRead := map[*Source]uint64{}
	if t.Last > 0 {
		lastRead[sources[0]] = t.limitToNewestRows(ctx, sources[0], &filter)
	}
	getRequest := func(s *Source) ScanRequest {
		return ScanRequest{Filter: filter, After: t.Cursor.After[s.Info.ID], Through: s.Info.LastPosition,
			ByTime: byTime}
	}
	skipParsing := t.RawOutput && !t.Query.HasConditions()
	saving := rate.Sometimes{Interval: time.Second}
	var newest []*Entry
	err := r.mergeSources(ctx, sources, getRequest, func(s *Source, row *Row) (err error) {
		lastRead[s] = max(lastRead[s], row.Position)
		switch e := t.selectEntry(r, s, row, skipParsing); {
		case e == nil:
		case t.Last > 0:
			newest = append(newest[max(0, len(newest)+1-t.Last):], e)
		default:
			err = t.Output.Write(e)
		}
		if !byTime && err == nil {
			t.Cursor.setPosition(s, row.Position, row.Stored)
			saving.Do(func() { err = t.saveProgress() })
		}
		return err
	})
	for i := 0; i < len(newest) && err == nil; i++ {
		err = t.Output.Write(newest[i])
	}
	if err != nil {
		t.Cursor.recent = recentIDs{} // recent may have the IDs of outcomes that were not written
		return err
	}
	t.Last = 0
	for _, s := range sources {
		end := s.Info.LastPosition
		if s.Info.MayLag {
			end = max(lastRead[s], t.Cursor.After[s.Info.ID], s.Info.ExpiredPosition)
		}
		if end != t.Cursor.After[s.Info.ID] {
			stored, err := getStoredTime(ctx, s, end)
			if err != nil {
				return err
			}
			t.Cursor.setPosition(s, end, stored)
		}
		if len(r.ReadErrors) == 0 {
			// A damaged row may be copied again from a peer, at a new position.
			t.Cursor.Delivered.Merge(s.Info.Origins)
		}
	}
	return nil
}

// limitToNewestRows sets filter.Since to a time from which s has at least t.Last matching outcomes, if its most
// recently stored rows show one. It returns the highest position that it has read.
func (t *Tail) limitToNewestRows(ctx context.Context, s *Source, filter *Filter) (lastRead uint64) {
	const growthFactor = 8
	request := ScanRequest{Filter: *filter, Through: s.Info.LastPosition}
	for rowCount := uint64(t.Last); rowCount*growthFactor <= request.Through; rowCount *= growthFactor {
		request.After = request.Through - rowCount
		var times []time.Time
		// An error only leaves fewer entries in times. The caller's scan reports it.
		_ = s.Scan(ctx, request, func(row *Row) error {
			lastRead = max(lastRead, row.Position)
			if o, err := events.ParseOutcome(row.Body); err == nil && t.Query.Matches(&o) {
				// A stream seeks by the time of storage, which is earlier if a worker's clock was ahead.
				times = append(times, slices.MinFunc([]time.Time{o.Time, row.Stored}, time.Time.Compare))
			}
			return nil
		})
		if len(times) >= t.Last {
			slices.SortFunc(times, time.Time.Compare)
			filter.Since = times[len(times)-t.Last]
			break
		}
	}
	return lastRead
}

// selectEntry returns nil for a row that does not match the query or was already written.
func (t *Tail) selectEntry(r *Record, s *Source, row *Row, skipParsing bool) (e *Entry) {
	switch {
	case t.Cursor.hasDelivered(row):
		return nil
	case skipParsing && row.ID != "":
		e = &Entry{ID: row.ID, Raw: addOrigins(row, s.Info.Origins)}
	default:
		if e = r.decodeRow(s, row); e == nil || !t.Query.Matches(&e.Outcome) {
			return nil
		}
	}
	if len(r.Sources) > 1 && !t.Cursor.recent.addID(e.ID) {
		return nil
	}
	if e.Type == events.Reviewed && t.Query.reviewedUIDs != nil {
		t.Query.reviewedUIDs[e.Data.UID] = true
	}
	return e
}

const (
	pollInterval = 200 * time.Millisecond
	// reopenInterval bounds the time to discover added and removed replicas.
	reopenInterval = 30 * time.Second
)

// Follow writes outcomes as they are stored, until ctx ends. It closes r, which may be nil.
func (t *Tail) Follow(ctx context.Context, r *Record) error {
	warned := map[string]bool{}
	warnOnce := func(err error) {
		if err != nil && ctx.Err() == nil && !warned[err.Error()] {
			warned[err.Error()] = true
			t.Warn(err)
		}
	}
	for {
		if r != nil {
			err := t.pollRecord(ctx, r)
			warnOnce(r.CheckCompleteness(ctx))
			r.Close()
			if fatal, ok := errors.AsType[*outputError](err); ok {
				return fatal.error
			}
			warnOnce(err)
		}
		if !wait.Sleep(ctx, time.Second) {
			return nil
		}
		var err error
		if r, err = t.Reopen(ctx); err != nil && t.OnPass != nil {
			t.OnPass(err)
		}
		warnOnce(err)
	}
}

func (t *Tail) pollRecord(ctx context.Context, r *Record) error {
	for opened := time.Now(); ; {
		err := t.ReadToEnd(ctx, r)
		if t.OnPass != nil {
			t.OnPass(err)
		}
		if err != nil || time.Since(opened) > reopenInterval || !wait.Sleep(ctx, pollInterval) {
			return err
		}
	}
}
