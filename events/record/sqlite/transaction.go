package sqlite

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// rowOverheadBytes approximates a row's columns and index entries, in addition to its body.
const rowOverheadBytes = 256

// transaction is a write transaction. It writes the metadata and the origins that it has loaded when it commits.
type transaction struct {
	db      *database
	meta    *metadata
	origins map[string]*record.Origin
	now     time.Time
}

// runTransaction commits if update returns nil.
func (d *database) runTransaction(now time.Time, update func(*transaction) error) (_ *metadata, err error) {
	if err := d.execStatement(`BEGIN IMMEDIATE`); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = d.execStatement(`ROLLBACK`) // fails if SQLite has already rolled back
		}
	}()
	t := &transaction{db: d, origins: map[string]*record.Origin{}, now: now}
	if t.meta, _, err = d.readMetadata(context.Background(), `WHERE key = ''`); err != nil {
		return nil, err
	}
	initial := *t.meta
	if err := update(t); err != nil {
		return nil, err
	}
	for name, origin := range t.origins {
		if err := d.writeState(name, origin); err != nil {
			return nil, err
		}
	}
	// Skip an unchanged write, so that a service can start on a full disk.
	if *t.meta != initial {
		if err := d.writeState(metadataKey, t.meta); err != nil {
			return nil, err
		}
	}
	return t.meta, d.execStatement(`COMMIT`)
}

func (t *transaction) loadOrigin(name string) (*record.Origin, error) {
	if t.origins[name] == nil {
		_, origins, err := t.db.queryState(context.Background(), `WHERE key = ?`, name)
		if err != nil {
			return nil, err
		}
		t.origins[name] = new(origins[name])
	}
	return t.origins[name], nil
}

// mergeOrigins raises high-water marks, and adds accounted numbers.
func (t *transaction) mergeOrigins(origins record.Origins) error {
	for name, other := range origins {
		origin, err := t.loadOrigin(name)
		if err != nil {
			return err
		}
		origin.MergeMark(other)
		for _, r := range other.Accounted {
			origin.Accounted.Add(r)
		}
	}
	return nil
}

// getRetentionTime returns the time from which a new row's age is measured. A wall clock that is behind
// cannot shorten its retention.
func (t *transaction) getRetentionTime() int64 { return max(t.now.UnixNano(), t.meta.Clock.UnixNano()) }

// newRow returns a row at the next position.
func (t *transaction) newRow(e *record.Entry, source string) *storedRow {
	return &storedRow{
		Position: t.meta.LastPosition + 1, Stored: t.now, Time: e.Time, ID: e.ID, Body: e.Raw, CopiedFrom: source,
		Numbers: e.Numbers, Rank: max(e.Rank, record.ComputeRank(&e.Outcome)),
		retained: t.getRetentionTime() - int64(max(e.Age, 0)),
	}
}

// insertRow stores r, whose body encodes o, in chain.
func (t *transaction) insertRow(r *storedRow, o *events.Outcome, chain events.Chain) error {
	if err := t.indexNumbers(r.Numbers, r.Position); err != nil {
		return err
	}
	var serial, notBefore, notAfter any // NULL without a certificate
	if start, end := record.GetValidity(o); !end.IsZero() {
		serial = hashText(o.Data.Serial)
		notBefore = start.Unix()
		notAfter = end.Unix()
	}
	t.meta.LastPosition = max(t.meta.LastPosition, r.Position)
	t.meta.PositionSum += r.Position
	t.meta.Count++
	t.meta.Bytes += int64(len(r.Body)) + rowOverheadBytes
	numbers := r.Numbers.String()
	// Any failure rolls the transaction back, so OR FAIL is safe, and avoids a statement journal.
	return t.db.execStatement(`INSERT OR FAIL INTO outcomes
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		int64(r.Position), r.Stored.UnixNano(), r.Time.UnixNano(), r.retained, r.Rank, r.ID, numbers, r.CopiedFrom,
		r.computeChecksum(numbers), hashText(chain.Name), hashText(chain.ID), hashText(o.Data.String()), serial,
		o.Type.ShortName(), o.Data.Cluster != "", notBefore, notAfter, r.Body)
}

// indexNumbers marks numbers as accounted for, and clears their ExpiredThrough, which is not stored in a row.
func (t *transaction) indexNumbers(numbers record.Numbers, position uint64) error {
	for i, number := range numbers {
		origin, err := t.loadOrigin(number.Origin)
		if err != nil {
			return err
		}
		origin.Accounted.Add(record.Range{First: number.Sequence, Last: number.Sequence})
		origin.ExpiredThrough = max(origin.ExpiredThrough, number.ExpiredThrough)
		numbers[i].ExpiredThrough = 0
		err = t.db.execStatement(`REPLACE INTO numbers VALUES (?, ?, ?)`,
			number.Origin, int64(number.Sequence), int64(position))
		if err != nil {
			return err
		}
	}
	return nil
}

// mergeDuplicate adds to r the provenance of duplicate, which has the same id.
func (t *transaction) mergeDuplicate(r, duplicate *storedRow) error {
	added := slices.DeleteFunc(slices.Clone(duplicate.Numbers), func(n record.Number) bool {
		return slices.Contains(r.Numbers, record.Number{Origin: n.Origin, Sequence: n.Sequence})
	})
	if len(added) == 0 {
		return nil
	}
	if err := t.indexNumbers(added, r.Position); err != nil {
		return err
	}
	r.Numbers = append(r.Numbers, added...)
	r.Rank = max(r.Rank, duplicate.Rank)
	r.retained = max(r.retained, duplicate.retained)
	numbers := r.Numbers.String()
	return t.db.execStatement(
		`UPDATE outcomes SET numbers = ?, rank = ?, retained = ?, checksum = ? WHERE position = ?`,
		numbers, r.Rank, r.retained, r.computeChecksum(numbers), int64(r.Position))
}

// assignNumber returns the next sequence number of originName, and raises its high-water mark.
func (t *transaction) assignNumber(originName string) (record.Numbers, error) {
	origin, err := t.loadOrigin(originName)
	if err != nil {
		return nil, err
	}
	origin.Mark++
	origin.MarkTime = t.now
	origin.Started = cmp.Or(origin.Started, t.now)
	return record.Numbers{{Origin: originName, Sequence: origin.Mark}}, nil
}

// deleteRow removes r. Its sequence numbers remain accounted for, as expired.
func (t *transaction) deleteRow(r *storedRow) error {
	for _, number := range r.Numbers {
		err := cmp.Or(t.mergeOrigins(record.Origins{number.Origin: {ExpiredThrough: number.Sequence}}),
			t.db.execStatement(`DELETE FROM numbers WHERE origin = ? AND sequence = ?`,
				number.Origin, int64(number.Sequence)))
		if err != nil {
			return err
		}
	}
	t.meta.ExpiredPosition = max(t.meta.ExpiredPosition, r.Position)
	t.meta.PositionSum -= r.Position
	t.meta.Count--
	t.meta.Bytes -= int64(len(r.Body)) + rowOverheadBytes
	return t.db.execStatement(`DELETE FROM outcomes WHERE position = ?`, int64(r.Position))
}
