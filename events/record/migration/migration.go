// Package migration converts the state directory of a release up to 0.3.0, whose record is a JetStream stream.
package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
)

// legacyDirectory exists until the migration is complete, and an earlier release can use it until then.
const legacyDirectory = "jetstream"

// IsPending reports whether directory has the store of an earlier release.
func IsPending(directory embedded.StateDir) bool {
	_, err := os.Stat(directory.GetPath(legacyDirectory))
	return err == nil
}

// Migrate converts directory if necessary. It can be interrupted at any point, and resumes when it is called again.
func Migrate(ctx context.Context, directory embedded.StateDir, log zerolog.Logger) error {
	if !IsPending(directory) {
		return nil
	}
	unlock, err := directory.Lock(ctx, log)
	if !IsPending(directory) { // another process has migrated it
		if err == nil {
			unlock()
		}
		return nil
	} else if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	defer unlock()
	log.Info().Str("directory", string(directory)).Msg("migrating the record to SQLite")
	entries, err := os.ReadDir(getStreamsPath(string(directory)))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	marks, _ := filepath.Glob(directory.GetPath("*OUTCOMES.mark")) // a high-water mark outlives a deleted stream
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	for _, path := range marks {
		names = append(names, strings.TrimSuffix(filepath.Base(path), ".mark"))
	}
	obsolete := []string{directory.GetPath("peers"), directory.GetPath("migrated")}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if prefix, isRecord := strings.CutSuffix(name, "OUTCOMES"); isRecord {
			err = migrateStream(ctx, string(directory), events.Names{Prefix: strings.TrimSuffix(prefix, "_")}, log)
			obsolete = append(obsolete, directory.GetPath(name+".mark"), directory.GetPath(name+".json"))
		} else {
			err = moveStream(directory, name)
		}
		if err != nil {
			return fmt.Errorf("migrate stream %s in %s: %w", name, directory, err)
		}
	}
	err = cmp.Or(os.RemoveAll(directory.GetPath("migrated")),
		os.Rename(directory.GetPath(legacyDirectory), directory.GetPath("migrated")))
	for i := 0; i < len(obsolete) && err == nil; i++ {
		err = os.RemoveAll(obsolete[i])
	}
	return err
}

// moveStream moves the queue or its dead letters, unless an earlier migration has already done so.
func moveStream(directory embedded.StateDir, name string) error {
	streams := getStreamsPath(directory.GetQueuePath())
	if err := os.MkdirAll(streams, 0o700); err != nil {
		return err
	}
	err := os.Rename(filepath.Join(getStreamsPath(string(directory)), name), filepath.Join(streams, name))
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	return err
}

func migrateStream(ctx context.Context, directory string, names events.Names, log zerolog.Logger) error {
	stream, err := openStream(directory, names.OutcomesStream())
	if err != nil {
		return err
	}
	cluster, identity := stream.getIdentity()
	store, err := sqlite.Open(sqlite.Config{Path: sqlite.GetPath(directory, names), Cluster: cluster, Log: log})
	if err != nil {
		return err
	}
	defer store.Close()
	losses, err := stream.copyMessages(ctx, store)
	if err == nil && len(losses) > 0 {
		// Retain a copy of the damaged files.
		err = os.CopyFS(filepath.Join(directory, fmt.Sprintf("damaged-%d-%s", time.Now().UnixNano(), stream.name)),
			os.DirFS(stream.getPath()))
		if errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	if stream.isFromBackup() {
		losses = append(losses, events.Gap{
			Cause: events.GapRestored, From: identity.LastStored, Until: time.Now(),
			Detail: "the record was restored from a backup that ends there",
		})
	}
	// After this update, positions no longer equal stream sequences, so a repeated migration merges by outcome ID.
	err = store.UpdateProgress(func(p *sqlite.Progress) {
		if p.MigratedID != "" {
			*p = sqlite.Progress{Synced: !stream.isFromBackup(), FeedStart: stream.getFirstUnackedSequence()}
		}
	})
	for _, gap := range losses {
		err = cmp.Or(err, record.NewAppender(store, log).AppendGap(ctx, gap))
	}
	return err
}

// OpenSource reads an unmigrated directory without modifying it, by migrating it to a temporary database.
func OpenSource(ctx context.Context, directory embedded.StateDir, names events.Names) (*record.Source, error) {
	stream, err := openStream(string(directory), names.OutcomesStream())
	if err != nil {
		return nil, err
	} else if _, err := os.Stat(stream.getPath()); errors.Is(err, os.ErrNotExist) && stream.markErr != nil {
		return nil, record.ErrNoRecord
	}
	tempDirectory, err := os.MkdirTemp("", "countersign")
	if err != nil {
		return nil, err
	}
	source := &record.Source{Closers: []func(){func() { _ = os.RemoveAll(tempDirectory) }}}
	cluster, _ := stream.getIdentity()
	store, err := sqlite.Open(sqlite.Config{Path: sqlite.GetPath(tempDirectory, names), Cluster: cluster})
	if err == nil {
		source.Closers = append(source.Closers, store.Close)
		reader := &snapshotReader{Reader: store}
		source.Reader = reader
		reader.losses, err = stream.copyMessages(ctx, store)
	}
	if err != nil {
		source.Close()
		return nil, err
	}
	return source, nil
}

// snapshotReader hides the sequence numbers of a temporary migration, which no replica shares.
type snapshotReader struct {
	record.Reader
	losses []events.Gap
}

func (r *snapshotReader) GetInfo(ctx context.Context) (*record.Info, error) {
	info, err := r.Reader.GetInfo(ctx)
	if err == nil {
		info.Origins = nil
		info.Losses = r.losses
	}
	return info, err
}

func (r *snapshotReader) Scan(ctx context.Context, request record.ScanRequest, visit func(*record.Row) error) error {
	return r.Reader.Scan(ctx, request, func(row *record.Row) error {
		row.Numbers = nil
		return visit(row)
	})
}
