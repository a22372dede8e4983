package sqlite

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// Limits changes a record's limits. Nil and zero fields leave the corresponding limit unchanged.
type Limits struct {
	Retention  *time.Duration
	LimitBytes int64
	// EraseExpired allows a Retention that deletes outcomes immediately.
	EraseExpired bool
}

// SetLimits rejects limits that would delete outcomes unexpectedly.
func (s *Store) SetLimits(limits Limits) error {
	return s.updateRecord(func(t *transaction) error {
		if limits.LimitBytes > 0 && limits.LimitBytes != t.meta.LimitBytes {
			if t.meta.LimitBytes = limits.LimitBytes; t.meta.Bytes > limits.LimitBytes {
				return fmt.Errorf("record has %d bytes, which exceeds --record-size %d", t.meta.Bytes,
					limits.LimitBytes)
			}
		}
		if limits.Retention == nil {
			return nil
		}
		retention := *limits.Retention
		isShorter := retention > 0 && (t.meta.Retention == 0 || retention < t.meta.Retention)
		t.meta.Retention = retention
		if !isShorter || limits.EraseExpired {
			return nil
		}
		oldest, err := t.db.queryValue[int64](context.Background(), `SELECT min(time) FROM outcomes`)
		if err == nil && t.meta.Count > 0 && oldest < t.meta.Clock.Add(-retention).UnixNano() {
			return fmt.Errorf(
				"record goes back to %s, and a retention of %s would erase part of it: raise --retention, "+
					"or add --erase-expired", time.Unix(0, oldest).UTC().Format(time.RFC3339), retention)
		}
		return err
	})
}

// AdvanceClock moves the retention clock toward the wall clock by at most twice elapsed, which is monotonic time. An
// incorrect wall clock therefore cannot expire an outcome in less than half of the retention period.
func (s *Store) AdvanceClock(elapsed time.Duration) error {
	return s.updateRecord(func(t *transaction) error {
		t.meta.Clock = t.meta.Clock.Add(max(0, min(t.now.Sub(t.meta.Clock), 2*elapsed)))
		return nil
	})
}

// DeleteExpiredOutcomes deletes the rows that are older than the cutoff, except valid certificates and the last
// certificates of existing Nodes.
func (s *Store) DeleteExpiredOutcomes(ctx context.Context, nodeExists func(name string) bool) error {
	meta := s.meta.Load()
	if meta.Retention == 0 {
		return nil
	}
	cutoff := meta.Clock.Add(-meta.Retention).UnixNano()
	for after := (Key{Order: math.MinInt64}); ctx.Err() == nil; {
		var rows []*storedRow
		err := s.db.Load().queryOutcomes(ctx, `outcomes INDEXED BY by_time
			WHERE time >= ?1 AND (time > ?1 OR position > ?2) AND time < ?3 AND retained < ?3
				AND coalesce(not_after, 0) < ?4 ORDER BY time, position LIMIT 512`,
			[]any{after.Order, int64(after.Position), cutoff, meta.Clock.Unix()},
			func(r *storedRow) { rows = append(rows, r) })
		if err != nil || len(rows) == 0 {
			return s.recordDamage(err)
		}
		after = Key{rows[len(rows)-1].Time.UnixNano(), rows[len(rows)-1].Position}
		err = s.updateRecord(func(t *transaction) (err error) {
			for i := 0; i < len(rows) && err == nil; i++ {
				err = t.expireRow(rows[i], nodeExists)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) expireRow(r *storedRow, nodeExists func(name string) bool) error {
	ctx := context.Background()
	// r was read outside the transaction, so a duplicate may have been merged into it since.
	isUnchanged, err := t.db.queryValue[bool](ctx, `SELECT checksum = ? FROM outcomes WHERE position = ?`,
		r.computeChecksum(r.Numbers.String()), int64(r.Position))
	if err != nil || !isUnchanged {
		return err
	}
	o, err := events.ParseOutcome(r.Body)
	if err != nil {
		return err
	}
	if notBefore, _ := record.GetValidity(&o); !notBefore.IsZero() && nodeExists(o.Data.Node) {
		isSuperseded, err := t.db.queryValue[bool](ctx, `SELECT 1 FROM outcomes INDEXED BY by_holder
			WHERE holder = ? AND not_before > ? AND type IN ('issued', ?) AND CAST(body AS TEXT) ->> '$.data.kind' = ?
			LIMIT 1`, hashText(o.Data.String()), notBefore.Unix(), o.Type.ShortName(), string(o.Data.Kind))
		if err != nil || !isSuperseded {
			return err
		}
	}
	if gap := o.Data.Gap; gap != nil && gap.Origin != "" {
		// The missing outcomes predate the gap outcome, so they have expired too.
		if err := t.mergeOrigins(record.Origins{gap.Origin: {ExpiredThrough: gap.Last}}); err != nil {
			return err
		}
	}
	return t.deleteRow(r)
}
