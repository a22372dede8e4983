package replication

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
)

const (
	removedPeerGraceRounds = 60
	// maxGapsPerOrigin prevents a partial import from flooding the record. More ranges are reported as one gap.
	maxGapsPerOrigin = 8
)

// updateGaps closes filled gaps. It records a gap for sequence numbers that are missing after two
// consecutive rounds that reached every peer: in one round, an outcome could move from a peer that is
// read later to one that was read earlier.
func (r *Replicator) updateGaps(ctx context.Context, reached map[Peer]*record.Source, isComplete bool) error {
	source := &record.Source{Reader: r.store, Description: "the record"}
	if err := source.Refresh(ctx); err != nil {
		return err
	}
	gaps, err := (&record.Record{Sources: []*record.Source{source}}).FindGaps(ctx)
	if err != nil {
		return err
	}
	candidates := r.gapCandidates
	r.gapCandidates = nil
	if r.graceRounds = max(r.graceRounds-1, 0); isComplete && r.graceRounds == 0 {
		r.gapCandidates = gaps.Unreported
	}
	for name, missing := range r.gapCandidates {
		confirmed := missing.Subtract(missing.Subtract(candidates[name]))
		for ranges := range slices.Chunk(confirmed, max(1, (len(confirmed)+maxGapsPerOrigin-1)/maxGapsPerOrigin)) {
			err = cmp.Or(err, r.appendNumberedGap(ctx, name, gaps.Origins[name], ranges))
		}
	}
	return cmp.Or(err, r.reportLosses(ctx, source.Info, isComplete), r.closeGaps(ctx, gaps, reached))
}

// appendNumberedGap appends a gap for the sequence numbers in missing. Its time range comes from the adjacent rows, or
// else from origin.Started and origin.MarkTime.
func (r *Replicator) appendNumberedGap(
	ctx context.Context, name string, origin record.Origin, missing record.Ranges,
) error {
	gap := events.Gap{
		Cause: r.store.LossCause(), Origin: name, First: missing[0].First, Last: missing[len(missing)-1].Last,
		From: origin.Started, Until: cmp.Or(origin.MarkTime, r.store.Now()),
		Detail: record.DescribeMissingNumbers(name, missing),
	}
	var err error
	for sequence, bound := range map[uint64]*time.Time{gap.First - 1: &gap.From, gap.Last + 1: &gap.Until} {
		query := sqlite.KeyQuery{Origin: name, Sequences: record.Range{First: sequence, Last: sequence}}
		err = cmp.Or(err, sqlite.ScanPages(ctx, r.store, query, func(row *record.Row) error {
			*bound = row.Time
			return nil
		}))
	}
	if gap.Until.Before(gap.From) { // a clock was stepped, or the origin imported older outcomes
		gap.From, gap.Until = gap.Until, gap.From
	}
	return cmp.Or(err, r.appender.AppendGap(ctx, gap))
}

// reportLosses appends a gap for a loss whose sequence numbers are unknown, unless peers and high-water marks
// have restored them.
func (r *Replicator) reportLosses(ctx context.Context, info *record.Info, isComplete bool) (err error) {
	if len(info.Losses) == 0 || !isComplete {
		return nil
	}
	if r.installation == nil || r.SyncMarks(ctx) != nil {
		err = r.appender.AppendGap(ctx, info.Losses[0])
	}
	return cmp.Or(err, r.store.UpdateProgress(func(p *sqlite.Progress) {
		if err == nil {
			p.LostBefore = time.Time{}
		}
	}))
}

// closeGaps records that a gap is filled if its sequence numbers are now stored or, for a gap with only a time range,
// if a peer in reached covers that range.
func (r *Replicator) closeGaps(ctx context.Context, gaps *record.Gaps, reached map[Peer]*record.Source) (err error) {
	for _, o := range events.OpenGaps(gaps.All) {
		gap := *o.Data.Gap
		if !slices.ContainsFunc(gaps.Open, func(open events.Outcome) bool { return open.ID == o.ID }) {
			gap.FilledFrom = "a peer or an import"
		}
		for peer, source := range reached {
			if gap.Origin == "" && coversPeriod(source.Info, &o, gaps.All) {
				gap.FilledFrom = peer.Node
			}
		}
		if gap.FilledFrom != "" {
			err = errors.Join(err, r.appender.AppendGap(ctx, gap))
		}
	}
	return err
}

// coversPeriod reports whether peer existed before the gap in o, and has no gap of its own in that period.
func coversPeriod(peer *record.Info, o *events.Outcome, all []events.Outcome) bool {
	gap := o.Data.Gap
	existedBy := o.Time
	if gap.Cause == events.GapDowntime {
		existedBy = gap.From
	}
	return peer.Replication != nil && peer.Replication.Synced && peer.Created.Before(existedBy) &&
		!slices.ContainsFunc(all, func(other events.Outcome) bool {
			return other.Data.Gap.Origin == "" && other.Data.Gap.Overlaps(gap.From, gap.Until) &&
				(other.Data.Gap.Record == peer.ID || other.Time.Before(peer.Created))
		})
}
