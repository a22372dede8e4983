package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// Pager reads a database in bounded, stateless steps, so that a scan holds no transaction and can cross a network.
type Pager interface {
	// ListKeys returns the next page of matching keys.
	ListKeys(context.Context, KeyQuery) (KeyPage, error)
	// ReadRows returns the rows at a prefix of positions, in that order. It omits deleted rows.
	ReadRows(ctx context.Context, positions []uint64) (RowPage, error)
}

// Key is a row's sort key in a scan.
type Key struct {
	Order    int64
	Position uint64
}

// KeyQuery selects rows by ScanRequest or, if Origin is set, by sequence number.
type KeyQuery struct {
	record.ScanRequest
	Origin    string
	Sequences record.Range
	// AfterKey is the last key of the previous page.
	AfterKey *Key
}

// KeyPage is a page of keys. HasMore is false on the last one.
type KeyPage struct {
	Keys    []Key
	HasMore bool
}

// RowPage is the rows at the first PositionCount of the requested positions.
type RowPage struct {
	Rows          []record.Row
	PositionCount int
}

const (
	maxPageKeys  = 32768
	maxPageRows  = 1024
	maxPageBytes = 1 << 20
)

// ScanPages calls visit for each row that matches query.
func ScanPages(ctx context.Context, pager Pager, query KeyQuery, visit func(*record.Row) error) error {
	for {
		page, err := pager.ListKeys(ctx, query)
		if err != nil {
			return err
		}
		positions := make([]uint64, len(page.Keys))
		for i, key := range page.Keys {
			positions[i] = key.Position
		}
		for len(positions) > 0 {
			rows, err := pager.ReadRows(ctx, positions[:min(len(positions), maxPageRows)])
			for i := 0; i < len(rows.Rows) && err == nil; i++ {
				err = visit(&rows.Rows[i])
			}
			if err != nil {
				return err
			}
			positions = positions[rows.PositionCount:]
		}
		if !page.HasMore {
			return nil
		}
		query.AfterKey = &page.Keys[len(page.Keys)-1]
	}
}

// ListKeys implements Pager.
func (r *Reader) ListKeys(ctx context.Context, query KeyQuery) (page KeyPage, _ error) {
	text, arguments := query.buildSQL()
	err := r.db.Load().queryRows(ctx, text, arguments, func(rows *sql.Rows) error {
		var order, position int64
		err := scanColumns(rows, &order, &position)
		page.Keys = append(page.Keys, Key{order, uint64(position)})
		return err
	})
	page.HasMore = len(page.Keys) == maxPageKeys
	return page, r.recordDamage(err)
}

// buildSQL selects the index explicitly, because the query planner has no statistics. Values are only
// ever bound as parameters.
func (q *KeyQuery) buildSQL() (string, []any) {
	var conditions []string
	var arguments []any
	addCondition := func(condition string, values ...any) {
		conditions = append(conditions, condition)
		arguments = append(arguments, values...)
	}
	const inList = ` IN (SELECT value FROM json_each(?))`
	order := "position"
	table := `outcomes NOT INDEXED`
	switch {
	case q.Origin != "":
		q.ScanRequest = record.ScanRequest{} // the numbers table has no columns for these filters
		order = "sequence"
		table = `numbers`
		addCondition(`origin = ? AND sequence BETWEEN ? AND ?`, q.Origin, int64(q.Sequences.First),
			int64(q.Sequences.Last))
	case q.Serial != "":
		table = `outcomes INDEXED BY by_serial`
		addCondition(`serial = ?`, hashText(q.Serial))
	case q.Name != "":
		table = `outcomes INDEXED BY by_chain`
		addCondition(`name = ?`, hashText(q.Name))
	case q.Holders != nil:
		hashes := make([]int64, len(q.Holders))
		for i, holder := range q.Holders {
			hashes[i] = hashText(holder.String())
		}
		table = `outcomes INDEXED BY by_holder`
		addCondition(`holder`+inList, encodeList(hashes))
	case q.After > 0 && q.Through-q.After <= maxPageKeys:
		// A short range of new rows is read by position, without an index.
	case q.UID != "":
		table = `outcomes INDEXED BY by_chain`
		addCondition(`name IN (SELECT ? UNION SELECT name FROM outcomes INDEXED BY by_chain WHERE chain IN (?, ?))`,
			hashText(q.UID), hashText(q.UID), hashText(q.UID+events.DryRunSuffix))
	case q.Clusters || !q.ValidAt.IsZero():
		table = `outcomes INDEXED BY by_expiry`
		addCondition(`cluster IN (?, 1) AND type IN ('issued', 'observed') AND not_after > ?`, q.Clusters,
			q.ValidAt.Unix())
	case len(q.Types) > 0 && !slices.ContainsFunc(q.Types, isCommonType):
		table = `outcomes INDEXED BY by_type`
		addCondition(isRareType)
	case q.ByTime:
		table = `outcomes INDEXED BY by_time`
	}
	if q.Origin == "" {
		addCondition(`position > ? AND position <= ?`, int64(q.After), int64(min(q.Through, math.MaxInt64)))
	}
	if q.ByTime {
		order = "time"
	}
	if len(q.Types) > 0 {
		names := make([]string, len(q.Types))
		for i, t := range q.Types {
			names[i] = t.ShortName()
		}
		addCondition(`type`+inList, encodeList(names))
	}
	if !q.Since.IsZero() {
		addCondition(`time >= ?`, clampTime(q.Since))
	}
	if !q.Until.IsZero() {
		addCondition(`time < ?`, clampTime(q.Until))
	}
	if key := q.AfterKey; key != nil {
		// SQLite seeks by the first lower bound, so the page's lower bound must be the first condition.
		conditions = slices.Insert(conditions, 0, order+` >= ? AND (`+order+` > ? OR position > ?)`)
		arguments = slices.Insert(arguments, 0, any(key.Order), any(key.Order), any(int64(key.Position)))
	}
	return `SELECT ` + order + `, position FROM ` + table + ` WHERE ` + strings.Join(conditions, ` AND `) +
		` ORDER BY 1, 2 LIMIT ?`, append(arguments, maxPageKeys)
}

func isCommonType(t events.Type) bool { return strings.Contains(isRareType, "'"+t.ShortName()+"'") }

// clampTime returns t as Unix nanoseconds, clamped to the representable range.
func clampTime(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

// ReadRows implements Pager.
func (r *Reader) ReadRows(ctx context.Context, positions []uint64) (page RowPage, _ error) {
	db := r.db.Load()
	meta, _, err := db.readMetadata(ctx, `WHERE key = ''`)
	positions = positions[:min(len(positions), maxPageRows)]
	const chunkSize = 128 // bounds the rows that are read beyond maxPageBytes
	for size := 0; err == nil && size < maxPageBytes && page.PositionCount < len(positions); {
		chunk := positions[page.PositionCount:min(len(positions), page.PositionCount+chunkSize)]
		rows := make(map[uint64]*storedRow, len(chunk))
		err = db.queryOutcomes(context.Background(), `outcomes WHERE position IN (SELECT value FROM json_each(?))`,
			[]any{encodeList(chunk)}, func(row *storedRow) { rows[row.Position] = row })
		for i := 0; i < len(chunk) && size < maxPageBytes; i++ {
			page.PositionCount++
			if row := rows[chunk[i]]; row != nil {
				row.Age = time.Duration(max(0, meta.Clock.UnixNano()-row.retained))
				page.Rows = append(page.Rows, row.Row)
				size += len(row.Body)
			}
		}
	}
	if err = cmp.Or(r.recordDamage(err), ctx.Err()); err != nil {
		return RowPage{}, err
	}
	return page, nil
}
