// Package backup imports an export into a record.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/jetstream"
	"github.com/countersign/countersign/events/record/migration"
	"github.com/countersign/countersign/events/record/sqlite"
)

// Target is the record to import into: on Server if that has a URL, and otherwise in StateDir.
type Target struct {
	Server   natsclient.Server
	StateDir embedded.StateDir
	Names    events.Names
	// Cluster defaults to that of the first outcome. Retention applies only to a new record.
	Cluster   string
	Retention time.Duration
	Log       zerolog.Logger
}

// maxBatchBytes bounds how long a running service's appends wait for an import.
const maxBatchBytes = 2 << 20

// Import adds the outcomes in export that are missing from target. It stops at the first invalid outcome, and retains
// those that it has already imported.
func Import(ctx context.Context, export io.Reader, target Target) (counts record.ImportCounts, _ error) {
	var store record.Store
	closeStore := func() {}
	defer func() { closeStore() }()
	var batch []*record.Entry
	batchBytes := 0
	flushBatch := func() error {
		if len(batch) == 0 {
			return nil
		}
		batchCounts, err := store.Import(ctx, "import", batch)
		counts.Add(batchCounts)
		batch = nil
		batchBytes = 0
		return cmp.Or(err, context.Cause(ctx))
	}
	index := 0
	err := record.ReadFile(export, record.Query{}, func(e *record.Entry) (err error) {
		index++
		if store == nil {
			target.Cluster = cmp.Or(target.Cluster, record.GetCluster(&e.Outcome))
			if store, closeStore, err = target.openStore(ctx); err != nil {
				return err
			}
		}
		if err := e.PrepareImport(target.Cluster); err != nil {
			return fmt.Errorf("outcome %d: %w", index, err)
		}
		batch = append(batch, e)
		if batchBytes += len(e.Raw); batchBytes < maxBatchBytes {
			return nil
		}
		return flushBatch()
	})
	err = errors.Join(err, flushBatch())
	return counts, err
}

// openStore opens the record that t selects. The caller must call closeStore even after an error.
func (t Target) openStore(ctx context.Context) (_ record.Store, closeStore func(), _ error) {
	if t.Server.URL != "" {
		conn, err := natsclient.Dial(t.Server, t.Log)
		if err != nil {
			return nil, func() {}, err
		}
		client := natsclient.NewClient(conn, t.Names)
		client.Cluster = t.Cluster
		store, err := jetstream.Open(ctx, client, jetstream.Config{Retention: t.Retention, Log: t.Log})
		return store, conn.Close, err
	}
	if err := migration.Migrate(ctx, t.StateDir, t.Log); err != nil {
		return nil, func() {}, err
	}
	store, err := sqlite.Open(sqlite.Config{
		Path: sqlite.GetPath(string(t.StateDir), t.Names), Cluster: t.Cluster, Retention: t.Retention, Log: t.Log,
	})
	if err != nil {
		return nil, func() {}, err
	}
	return store, store.Close, nil
}
