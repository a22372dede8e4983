package sqlite

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
)

// MaxOutcomeBytes is the default NATS payload limit, so that any outcome fits in the feed and in an external record.
const MaxOutcomeBytes = 1 << 20

type pendingAppend struct {
	chain   events.Chain
	entry   record.Entry
	version uint64 // the expected version, and after the commit the new one
	err     error
	done    chan struct{}
}

// GetHead implements record.Store.
func (s *Store) GetHead(_ context.Context, chain events.Chain) (record.Head, error) {
	chain.ID = events.EncodeToken(chain.ID)
	stored, err := s.db.Load().listChain(chain)
	// A worker acts on a stored decision as on one that it has just appended, so the file must still exist.
	if err := s.recordDamage(cmp.Or(s.checkFile(), err)); err != nil {
		return record.Head{}, fmt.Errorf("read chain %s: %w", chain.ID, err)
	}
	rows := make([]*record.Row, len(stored))
	for i := range stored {
		rows[i] = &stored[i].Row
	}
	return record.FindHead(rows)
}

// Append implements record.Store. The caller that gets the write lock commits every queued append, so concurrent
// appends share one sync, and a single one does not wait.
func (s *Store) Append(_ context.Context, chain events.Chain, after *record.Head, o events.Outcome) (record.Head,
	error) {
	o.ClusterName = s.config.ClusterName
	head, body, err := after.BuildNextOutcome(s.config.Cluster, chain, o)
	if err = cmp.Or(err, s.CheckDisk(), s.getDamage()); err != nil {
		return record.Head{}, err
	} else if len(body) > MaxOutcomeBytes {
		return record.Head{}, fmt.Errorf("%w: %d bytes", record.ErrTooLarge, len(body))
	}
	chain.ID = events.EncodeToken(chain.ID)
	pending := &pendingAppend{
		chain: chain, entry: record.Entry{Outcome: head.Outcome, Raw: body}, version: after.Version,
		done: make(chan struct{}),
	}
	s.queueMutex.Lock()
	s.queue = append(s.queue, pending)
	s.queueMutex.Unlock()
	select {
	case <-pending.done:
	case s.writeLock <- struct{}{}:
		s.commitQueue()
		<-s.writeLock
	}
	if pending.err != nil {
		return record.Head{}, pending.err
	}
	head.Version = pending.version
	return head, nil
}

func (s *Store) commitQueue() {
	runtime.Gosched() // lets runnable handlers join this commit
	s.queueMutex.Lock()
	batch := s.queue
	s.queue = nil
	s.queueMutex.Unlock()
	if len(batch) == 0 {
		return
	}
	err := s.commitLocked(func(t *transaction) error {
		for _, pending := range batch {
			if err := s.insertAppend(t, pending); err != nil {
				return err
			}
		}
		return nil
	})
	result := "stored"
	if err != nil {
		result = "failed"
	}
	s.batches.WithLabelValues(result).Inc()
	for _, pending := range batch {
		pending.err = cmp.Or(err, pending.err)
		close(pending.done)
	}
}

// insertAppend sets pending.err if only this append fails, and returns an error if the transaction does.
func (s *Store) insertAppend(t *transaction, pending *pendingAppend) error {
	version, err := t.db.queryValue[int64](context.Background(),
		`SELECT max(position) FROM outcomes INDEXED BY by_chain WHERE name = ? AND chain = ?`,
		hashText(pending.chain.Name), hashText(pending.chain.ID))
	if err != nil {
		return err
	}
	if pending.err = checkSize(t.meta); uint64(version) != pending.version {
		pending.err = record.ErrConflict
	}
	if pending.err != nil {
		return nil //nolint:nilerr // The other appends are committed.
	}
	row := t.newRow(&pending.entry, "")
	if !pending.entry.DryRun {
		if row.Numbers, err = t.assignNumber(s.origin); err != nil {
			return err
		}
	}
	pending.version = row.Position
	return t.insertRow(row, &pending.entry.Outcome, pending.chain)
}

// Import implements record.Store. An entry without a sequence number is assigned one from this process's origin.
func (s *Store) Import(_ context.Context, source string, entries []*record.Entry) (record.ImportCounts, error) {
	return s.importEntries(source, entries, true)
}

// Replicate is Import for a peer's entries, which expire by their Age and not by their time.
func (s *Store) Replicate(source string, entries []*record.Entry) error {
	_, err := s.importEntries(source, entries, false)
	return err
}

func (s *Store) importEntries(
	source string, entries []*record.Entry, rejectExpired bool,
) (counts record.ImportCounts, _ error) {
	err := s.updateRecord(func(t *transaction) error {
		var cutoff time.Time
		if t.meta.Retention > 0 && rejectExpired {
			cutoff = t.meta.Clock.Add(-t.meta.Retention)
		}
		initialBytes := t.meta.Bytes
		for _, e := range entries {
			var err error
			if len(e.Raw) > MaxOutcomeBytes {
				err = fmt.Errorf("%s: %w: %d bytes", e.ID, record.ErrTooLarge, len(e.Raw))
			} else if counts.AdmitEntry(e, cutoff, t.meta.Clock) {
				err = s.insertCopy(t, t.newRow(e, source), &e.Outcome, &counts)
			} else {
				for _, number := range e.Numbers {
					err = cmp.Or(err, t.mergeOrigins(record.Origins{number.Origin: {ExpiredThrough: number.Sequence}}))
				}
			}
			if err != nil {
				return err
			}
		}
		if t.meta.Bytes == initialBytes {
			return nil
		}
		return cmp.Or(record.CheckImportSize(t.meta.Bytes, t.meta.LimitBytes), checkFreeSpace(s.config.Path))
	})
	if err != nil {
		return record.ImportCounts{}, err
	}
	return counts, nil
}

// insertCopy stores row, or merges it into the row with the same id.
func (s *Store) insertCopy(t *transaction, row *storedRow, o *events.Outcome, counts *record.ImportCounts) error {
	chain := record.GetChain(o)
	position, err := t.db.queryValue[int64](context.Background(),
		`SELECT position FROM outcomes INDEXED BY by_chain WHERE name = ? AND chain = ? AND id = ?`,
		hashText(chain.Name), hashText(chain.ID), o.ID)
	var stored *storedRow
	if position > 0 {
		err = t.db.queryOutcomes(context.Background(), `outcomes WHERE position = ?`, []any{position},
			func(r *storedRow) { stored = r })
	}
	if err != nil {
		return err
	} else if stored != nil {
		counts.Duplicates++
		return t.mergeDuplicate(stored, row)
	}
	counts.Added++
	return s.insertNumberedRow(t, row, o)
}

func (s *Store) insertNumberedRow(t *transaction, row *storedRow, o *events.Outcome) (err error) {
	if len(row.Numbers) == 0 && !o.DryRun {
		if row.Numbers, err = t.assignNumber(s.origin); err != nil {
			return err
		}
	}
	return t.insertRow(row, o, record.GetChain(o))
}

// StreamIdentity is the metadata that a record inherits from the stream that it is migrated from.
type StreamIdentity struct {
	Created    time.Time
	Retention  time.Duration
	LimitBytes int64
	// FirstSequence is the first unexpired sequence, and LastStored is when the last message was stored.
	FirstSequence uint64
	LastStored    time.Time
}

// Migrate stores a batch of a stream's messages. An empty record inherits the stream's identity, and stores each
// message at its sequence, so that saved positions stay valid. Any other record adds the outcomes that it is missing.
func (s *Store) Migrate(stream StreamIdentity, rows []record.Row, outcomes []events.Outcome) error {
	return s.updateRecord(func(t *transaction) error {
		id := record.FormatID(stream.Created)
		if t.meta.LastPosition == 0 {
			t.meta.Created = stream.Created
			t.meta.Retention = stream.Retention
			t.meta.LimitBytes = cmp.Or(max(stream.LimitBytes, 0), t.meta.LimitBytes)
			t.meta.ExpiredPosition = max(stream.FirstSequence, 1) - 1
			t.meta.Clock = slices.MinFunc([]time.Time{t.now, cmp.Or(stream.LastStored, t.now)}, time.Time.Compare)
			t.meta.Progress.MigratedID = id
		}
		for i, message := range rows {
			row := t.newRow(&record.Entry{Outcome: outcomes[i], Raw: message.Body}, message.CopiedFrom)
			row.retained = message.Stored.UnixNano()
			var err error
			if t.meta.Progress.MigratedID == id {
				row.Position = message.Position
				row.Stored = message.Stored
				t.meta.Progress.MigratedThrough = message.Position
				err = s.insertNumberedRow(t, row, &outcomes[i])
			} else {
				err = s.insertCopy(t, row, &outcomes[i], &record.ImportCounts{})
			}
			if err != nil {
				return err
			}
		}
		return checkFreeSpace(s.config.Path)
	})
}
