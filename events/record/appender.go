package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/countersign/countersign/events"
)

// Appender adds to a Store the operations that are the same for every implementation.
type Appender struct {
	Store
	log         zerolog.Logger
	lastFailure atomic.Pointer[appendFailure]
	// retryLimiter admits work at a low rate while appends fail, so that recovery is detected.
	retryLimiter *rate.Limiter
}

type appendFailure struct {
	err  error
	time time.Time
}

// NewAppender wraps store.
func NewAppender(store Store, log zerolog.Logger) *Appender {
	return &Appender{Store: store, log: log, retryLimiter: rate.NewLimiter(1, 1)}
}

// ErrTooLarge means that an outcome exceeds the store's size limit, so that no retry can succeed.
var ErrTooLarge = errors.New("outcome is too large")

// Append calls Store.Append, and stores a failure for CheckWritable to return.
func (a *Appender) Append(ctx context.Context, chain events.Chain, after *Head, o events.Outcome) (Head, error) {
	head, err := a.Store.Append(ctx, chain, after, o)
	if err == nil {
		a.lastFailure.Store(nil)
	} else if !errors.Is(err, ErrConflict) && !errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("append to the record: %w", err)
		a.lastFailure.Store(&appendFailure{err, time.Now()})
	}
	return head, err
}

// CheckWritable returns the reason why appends are expected to fail, or nil.
func (a *Appender) CheckWritable() error {
	// A required append is retried sooner than failureLifetime.
	const failureLifetime = 15 * time.Second
	err := a.Status().Err
	if failure := a.lastFailure.Load(); err == nil && failure != nil && time.Since(failure.time) < failureLifetime {
		return failure.err
	}
	return err
}

// AdmitWork returns the error of CheckWritable, except that it returns nil once per second to allow a retry.
func (a *Appender) AdmitWork() error {
	if err := a.CheckWritable(); err != nil && !a.retryLimiter.Allow() {
		return err
	}
	return nil
}

// FindLastDecision returns the chain's latest decision with the given verdict, or the zero Outcome.
func (a *Appender) FindLastDecision(
	ctx context.Context, chain events.Chain, verdict events.Verdict,
) (events.Outcome, error) {
	var decisions []*Row
	filter := Filter{Holders: []events.Holder{chain.Holder}, Name: chain.Name, Types: []events.Type{events.Decided}}
	err := a.Scan(ctx, ScanRequest{Filter: filter, Through: math.MaxInt64}, func(row *Row) error {
		o, err := events.ParseOutcome(row.Body)
		if err == nil && o.Data.Verdict == verdict && GetChain(&o).ID == events.EncodeToken(chain.ID) {
			row.Rank = max(row.Rank, ComputeRank(&o))
			decisions = append(decisions, row)
		}
		return nil
	})
	if err != nil {
		return events.Outcome{}, err
	}
	head, err := FindHead(decisions)
	return head.Outcome, err
}

// AppendGap records gap once. With FilledFrom set, it records that the gap is closed.
func (a *Appender) AppendGap(ctx context.Context, gap events.Gap) error {
	chain := events.Chain{ID: gap.Key()}
	if gap.FilledFrom != "" {
		chain.ID += "-filled"
	}
	gap.Record = cmp.Or(gap.Record, FormatID(a.Status().Created))
	gap.From = gap.From.UTC()
	gap.Until = gap.Until.UTC()
	_, err := a.Append(ctx, chain, &Head{}, events.New(events.RecordGap, events.Data{Gap: &gap}))
	if errors.Is(err, ErrConflict) {
		return nil
	} else if err == nil {
		a.log.Warn().Stringer("gap", &gap).Msg("recorded a gap")
	}
	return err
}
