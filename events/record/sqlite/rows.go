package sqlite

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// storedRow is a row of the outcomes table.
type storedRow struct {
	record.Row
	// retained is the retention clock's time from which the row's age is counted.
	retained int64
}

const rowColumns = `position, stored, time, retained, rank, id, numbers, copied_from, checksum, body`

var crcTable = crc32.MakeTable(crc32.Castagnoli)

func computeChecksum(prefix, body []byte) int64 {
	return int64(crc32.Update(crc32.Checksum(prefix, crcTable), crcTable, body))
}

func (r *storedRow) computeChecksum(numbers string) int64 {
	prefix := make([]byte, 0, 256)
	for _, value := range []int64{int64(r.Position), r.Stored.UnixNano(), r.Time.UnixNano(), r.retained, r.Rank} {
		prefix = binary.BigEndian.AppendUint64(prefix, uint64(value))
	}
	return computeChecksum(append(append(append(prefix, r.ID...), numbers...), r.CopiedFrom...), r.Body)
}

// queryOutcomes calls visit for each row that the clause selects, and fails at the first with a wrong checksum.
func (d *database) queryOutcomes(ctx context.Context, clause string, arguments []any, visit func(*storedRow)) error {
	return d.queryRows(ctx, `SELECT `+rowColumns+` FROM `+clause, arguments, func(rows *sql.Rows) error {
		var r storedRow
		var position, stored, outcomeTime, checksum int64
		var numbers string
		err := scanColumns(rows, &position, &stored, &outcomeTime, &r.retained, &r.Rank, &r.ID, &numbers, &r.CopiedFrom,
			&checksum, &r.Body)
		if err != nil {
			return err
		}
		r.Position = uint64(position)
		r.Stored = time.Unix(0, stored).UTC()
		r.Time = time.Unix(0, outcomeTime).UTC()
		if r.Numbers, err = record.ParseNumbers(numbers); err != nil || r.computeChecksum(numbers) != checksum {
			return fmt.Errorf("%w: checksum mismatch at position %d", record.ErrDamaged, position)
		}
		visit(&r)
		return nil
	})
}

// listChain returns the rows of chain, whose ID must be encoded as a token.
func (d *database) listChain(chain events.Chain) (rows []*storedRow, _ error) {
	err := d.queryOutcomes(context.Background(), `outcomes INDEXED BY by_chain WHERE name = ? AND chain = ?`,
		[]any{hashText(chain.Name), hashText(chain.ID)}, func(r *storedRow) { rows = append(rows, r) })
	return rows, err
}

// hashText is a cryptographic hash, so that a requester cannot make its rows collide with another's.
func hashText(text string) int64 {
	sum := sha256.Sum256([]byte(text))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

func encodeList[T any](values []T) string {
	text, _ := json.Marshal(values) // numbers and strings always encode
	return string(text)
}

// metadata is the record's entry in the state table. Every other entry is a record.Origin.
type metadata struct {
	Cluster    string
	Created    time.Time
	Retention  time.Duration
	LimitBytes int64
	// Clock is the retention clock. The cutoff is Clock minus Retention.
	Clock        time.Time
	Count, Bytes int64
	// PositionSum lets a reader of the whole record detect missing rows.
	LastPosition, PositionSum, ExpiredPosition uint64
	Progress                                   Progress
}

// Progress is the state that replication, migration and the feed store with the record.
type Progress struct {
	// Synced is true once the replica has copied what its peers recorded before it was created.
	Synced bool `json:",omitempty"`
	// MigratedID and MigratedThrough are the stream and the sequence that an unfinished migration has reached.
	MigratedID      string `json:",omitempty"`
	MigratedThrough uint64 `json:",omitempty"`
	// FeedStart is the first position that the audit consumer of a migrated stream has not acknowledged.
	FeedStart uint64 `json:",omitempty"`
	// LostBefore is set by a salvage that cannot determine which sequence numbers were lost, until a gap
	// reports the loss.
	LostBefore time.Time `json:",omitzero"`
}

const metadataKey = ""

// queryState decodes the state entries that the clause selects. It skips and counts those with a wrong checksum.
func (d *database) queryState(
	ctx context.Context, clause string, arguments ...any,
) (meta *metadata, origins record.Origins, err error) {
	origins = record.Origins{}
	var damage error
	err = d.queryRows(ctx, `SELECT key, checksum, value FROM state `+clause, arguments, func(rows *sql.Rows) error {
		var key string
		var checksum int64
		var value []byte
		if scanColumns(rows, &key, &checksum, &value) != nil || computeChecksum([]byte(key), value) != checksum {
			damage = fmt.Errorf("%w: checksum mismatch in state %q", record.ErrDamaged, key)
			return nil //nolint:nilerr // A salvage needs the remaining entries.
		}
		if key == metadataKey {
			return json.Unmarshal(value, &meta)
		}
		var origin record.Origin
		err := json.Unmarshal(value, &origin)
		origins[key] = origin
		return err
	})
	if err == nil {
		err = damage
	}
	return meta, origins, err
}

// readMetadata is queryState for a clause that selects the metadata, which must exist.
func (d *database) readMetadata(ctx context.Context, clause string) (*metadata, record.Origins, error) {
	meta, origins, err := d.queryState(ctx, clause)
	if err == nil && meta == nil {
		err = fmt.Errorf("%w: metadata row is missing", record.ErrDamaged)
	}
	return meta, origins, err
}

func (d *database) writeState[T metadata | record.Origin](key string, state *T) error {
	value, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return d.execStatement(`REPLACE INTO state VALUES (?, ?, ?)`, key, computeChecksum([]byte(key), value), value)
}
