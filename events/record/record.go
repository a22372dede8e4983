package record

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
)

// Source is one replica of the record, opened for reading.
type Source struct {
	Reader
	// Description names the replica in messages.
	Description string
	// Info is the result of the last Refresh.
	Info *Info
	// OpenQueue, if set, opens the replica's queue. Unless the service is running, that requires offline to be true.
	OpenQueue func(ctx context.Context, offline bool) (_ *queue.Reader, _ error)
	// Closers are called in reverse order by Close.
	Closers      []func()
	closersMutex sync.Mutex
}

// Refresh updates Info.
func (s *Source) Refresh(ctx context.Context) error {
	info, err := s.GetInfo(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", s.Description, err)
	}
	s.Info = info
	return nil
}

// AddCloser adds to Closers. It is safe for concurrent use.
func (s *Source) AddCloser(closeResource func()) {
	s.closersMutex.Lock()
	defer s.closersMutex.Unlock()
	s.Closers = append(s.Closers, closeResource)
}

// Close releases the source.
func (s *Source) Close() {
	for _, closeResource := range slices.Backward(s.Closers) {
		closeResource()
	}
}

// Record is a cluster's outcomes, merged from one or more replicas.
type Record struct {
	Sources []*Source
	// ReadErrors are the errors that make results incomplete: unreadable replicas, and damaged or invalid outcomes.
	ReadErrors []error
	// Warnings are replication problems that do not make results incomplete.
	Warnings []error
}

// Close releases the sources.
func (r *Record) Close() {
	for _, s := range r.Sources {
		s.Close()
	}
}

// Describe names the sources.
func (r *Record) Describe() string {
	descriptions := make([]string, len(r.Sources))
	for i, s := range r.Sources {
		descriptions[i] = s.Description
	}
	return strings.Join(descriptions, ", ")
}

// StartTime returns the time before which the record has no complete history.
func (r *Record) StartTime() time.Time {
	return slices.MinFunc(r.Sources, func(a, b *Source) int { return a.Info.Begins.Compare(b.Info.Begins) }).Info.Begins
}

// CountValidCertificates returns the number of nodes' certificates that expire after now, in the replica
// with the highest count.
func (r *Record) CountValidCertificates(ctx context.Context, now time.Time) (maxCount int, _ error) {
	for _, s := range r.Sources {
		count, err := s.CountValidCertificates(ctx, now)
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", s.Description, err)
		}
		maxCount = max(maxCount, count)
	}
	return maxCount, nil
}

// Read calls visit once for each outcome that matches q, oldest first.
func (r *Record) Read(ctx context.Context, q Query, visit func(*Entry) error) error {
	if canMatch, err := r.resolveQuery(ctx, &q); !canMatch || err != nil {
		return err
	}
	return r.readAllEntries(ctx, &q, q.buildFilter(), visit)
}

func (r *Record) readAllEntries(ctx context.Context, q *Query, filter Filter, visit func(*Entry) error) error {
	var recent recentIDs
	getRequest := func(*Source) ScanRequest { return ScanRequest{Filter: filter, Through: math.MaxInt64, ByTime: true} }
	return r.mergeSources(ctx, r.Sources, getRequest, func(s *Source, row *Row) error {
		if e := r.decodeRow(s, row); e != nil && q.Matches(&e.Outcome) && (len(r.Sources) == 1 || recent.addID(e.ID)) {
			return visit(e)
		}
		return nil
	})
}

// decodeRow returns nil, and adds to ReadErrors, if the row is not an outcome.
func (r *Record) decodeRow(s *Source, row *Row) *Entry {
	raw := addOrigins(row, s.Info.Origins)
	outcome, err := events.ParseOutcome(raw)
	if err != nil {
		r.addReadError(fmt.Errorf("%s, position %d: %w", s.Description, row.Position, err))
		return nil
	}
	return &Entry{Outcome: outcome, Raw: raw}
}

func (r *Record) addReadError(err error) {
	const maxErrors = 10
	r.ReadErrors = append(r.ReadErrors[:min(len(r.ReadErrors), maxErrors-1)], err)
}

// resolveQuery looks up the conditions of q that span outcomes: the request of a serial number, and the approvals of an
// approver that only the webhook recorded. It reports whether any outcome can match.
func (r *Record) resolveQuery(ctx context.Context, q *Query) (bool, error) {
	if q.Approver != "" && q.reviewedUIDs == nil {
		q.reviewedUIDs = map[string]bool{}
		reviews := &Query{Holder: q.Holder, CSR: q.CSR, Approver: q.Approver, Types: []events.Type{events.Reviewed}}
		err := r.readAllEntries(ctx, reviews, reviews.buildFilter(), func(e *Entry) error {
			q.reviewedUIDs[e.Data.UID] = true
			return nil
		})
		if err != nil {
			return false, err
		}
	}
	if q.Serial == "" || len(q.serialUIDs) > 0 {
		return true, nil
	}
	certificates := &Query{
		Holder: q.Holder, CSR: q.CSR, Serial: q.Serial, Types: []events.Type{events.Issued, events.Observed},
	}
	var holders []events.Holder
	err := r.readAllEntries(ctx, certificates, Filter{Serial: q.Serial}, func(e *Entry) error {
		holders = append(holders, e.Data.Holder)
		q.serialUIDs = append(q.serialUIDs, e.Data.UID)
		return nil
	})
	q.serialHolders = slices.Compact(holders)
	return len(holders) > 0, err
}

// Issued is Store.Issued across the sources. It is safe for concurrent use.
func (r *Record) Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		var outcomes []*events.Outcome
		view := &Record{Sources: r.Sources}
		q := Query{Node: node, Types: []events.Type{events.Issued, events.Observed}}
		err := view.Read(ctx, q, func(e *Entry) error { outcomes = append(outcomes, &e.Outcome); return nil })
		if err := errors.Join(append(view.ReadErrors, err)...); err != nil {
			yield(nil, err)
			return
		}
		slices.SortStableFunc(outcomes, CompareNotBefore)
		for _, o := range slices.Backward(outcomes) {
			if !yield(o, nil) {
				return
			}
		}
	}
}

// CompareNotBefore orders outcomes by the start of their certificate's validity.
func CompareNotBefore(a, b *events.Outcome) int {
	first, _ := GetValidity(a)
	second, _ := GetValidity(b)
	return first.Compare(second)
}
