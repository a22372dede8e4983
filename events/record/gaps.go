package record

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/countersign/countersign/events"
)

// Gaps is the completeness of a record at one point in time.
type Gaps struct {
	// All has every gap outcome, and Open those whose outcomes are still missing.
	All, Open []events.Outcome
	// Origins is the union of the replicas' origins.
	Origins Origins
	// Unreported has, by origin, the missing sequence numbers that no gap outcome covers. A peer may still have them.
	Unreported map[string]Ranges
}

// FindGaps compares the sources' sequence numbers, as of their last Refresh, with the high-water marks
// and the gap outcomes.
func (r *Record) FindGaps(ctx context.Context) (*Gaps, error) {
	gaps := &Gaps{Origins: Origins{}, Unreported: map[string]Ranges{}}
	for _, s := range r.Sources {
		gaps.Origins.Merge(s.Info.Origins)
	}
	view := &Record{Sources: r.Sources}
	err := view.Read(ctx, Query{Types: []events.Type{events.RecordGap}}, func(e *Entry) error {
		if e.Data.Gap != nil {
			gaps.All = append(gaps.All, e.Outcome)
		}
		return nil
	})
	unfilled := map[string]bool{}
	for _, o := range events.OpenGaps(gaps.All) {
		unfilled[o.ID] = true
	}
	reported := map[string]Ranges{}
	for _, o := range gaps.All {
		gap := o.Data.Gap
		isOpen := unfilled[o.ID]
		if span := (Range{gap.First, gap.Last}); gap.Origin != "" {
			// The sequence numbers of a filled gap can be lost again.
			isOpen = gap.FilledFrom == "" && len(gaps.Origins[gap.Origin].ListMissingNumbers(span)) > 0
			ranges := reported[gap.Origin]
			ranges.Add(span)
			reported[gap.Origin] = ranges
		}
		if isOpen {
			gaps.Open = append(gaps.Open, o)
		}
	}
	for name, origin := range gaps.Origins {
		if missing := origin.ListMissingNumbers(Range{1, origin.Mark}).Subtract(reported[name]); len(missing) > 0 {
			gaps.Unreported[name] = missing
		}
	}
	return gaps, errors.Join(append(view.ReadErrors, err)...)
}

// ListOpenGaps returns the open gap outcomes whose period overlaps that of q.
func (r *Record) ListOpenGaps(ctx context.Context, q *Query) ([]events.Outcome, error) {
	gaps, err := r.FindGaps(ctx)
	isOutside := func(o events.Outcome) bool { return !o.Data.Gap.Overlaps(q.Since, q.Until) }
	return slices.DeleteFunc(gaps.Open, isOutside), err
}

// CheckCompleteness returns an error if earlier reads skipped outcomes, or if outcomes are missing without a gap
// outcome.
func (r *Record) CheckCompleteness(ctx context.Context) error {
	failures := slices.Clone(r.ReadErrors)
	current := &Record{} // a read may have found damage since the sources were refreshed
	for _, s := range r.Sources {
		source := &Source{Reader: s.Reader, Description: s.Description}
		if err := source.Refresh(ctx); err != nil {
			return err
		}
		current.Sources = append(current.Sources, source)
		for _, loss := range source.Info.Losses {
			failures = append(failures, fmt.Errorf("%s: %s", s.Description, &loss))
		}
	}
	gaps, err := current.FindGaps(ctx)
	failures = append(failures, err)
	for _, name := range slices.Sorted(maps.Keys(gaps.Unreported)) {
		failures = append(failures, errors.New(DescribeMissingNumbers(name, gaps.Unreported[name])))
	}
	if err := errors.Join(failures...); err != nil {
		return fmt.Errorf("results may be incomplete: %w", err)
	}
	return nil
}

// DescribeMissingNumbers summarizes missing, the sequence numbers of origin that are not stored.
func DescribeMissingNumbers(origin string, missing Ranges) string {
	var count uint64
	for _, r := range missing {
		count += r.Last - r.First + 1
	}
	return fmt.Sprintf("missing outcomes of origin %s: %d, in sequence numbers %d to %d",
		origin, count, missing[0].First, missing[len(missing)-1].Last)
}
