package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/wait"
)

// Monitor calls Maintain every second until ctx ends. It fails only if the state directory was removed and cannot be
// recreated, as when it is a mount.
func (s *Store) Monitor(ctx context.Context) error {
	for ; ctx.Err() == nil; wait.Sleep(ctx, time.Second) {
		previous := s.CheckDisk()
		err := s.Maintain(ctx)
		if errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("recreate the record: %w", err)
		} else if err != nil && previous == nil {
			s.config.Log.Error().Err(err).Msg("record is not writable")
		}
	}
	return nil
}

// CheckDisk returns the error of the last Maintain.
func (s *Store) CheckDisk() error { return *s.diskErr.Load() }

// RunRetention deletes expired outcomes, and verifies the file at the start and daily, until ctx ends. nodeExists must
// return true if the Node's existence is unknown.
func (s *Store) RunRetention(ctx context.Context, nodeExists func(name string) bool) {
	var running sync.WaitGroup
	defer running.Wait()
	startTask := func(name string, interval time.Duration, task func() error) {
		running.Go(func() {
			for ; ctx.Err() == nil; wait.Sleep(ctx, interval) {
				if err := task(); err != nil && ctx.Err() == nil {
					s.config.Log.Error().Err(err).Str("task", name).Msg("record maintenance failed")
				}
			}
		})
	}
	lastTick := time.Now()
	startTask("clock", time.Minute, func() error {
		elapsed := time.Since(lastTick)
		lastTick = time.Now()
		return s.AdvanceClock(elapsed)
	})
	startTask("retention", time.Hour, func() error { return s.DeleteExpiredOutcomes(ctx, nodeExists) })
	startTask("verify", 24*time.Hour, func() error { return s.Verify(ctx) })
}

// Maintain reopens a removed or replaced file, salvages a damaged one, and refreshes Status.
func (s *Store) Maintain(ctx context.Context) error {
	s.writeLock <- struct{}{}
	defer func() { <-s.writeLock }()
	var err error
	if s.checkFile() != nil {
		s.lossCause.Store(new(events.GapRemoved))
		if err = s.recordDamage(s.openFile()); err == nil {
			s.config.Log.Error().Str("path", s.config.Path).Msg("reopened the record, which was removed or replaced")
			err = s.commitLocked(func(t *transaction) error { return t.mergeOrigins(s.ownMarks) })
		}
	}
	diskErr := checkFreeSpace(s.config.Path)
	if damage := s.getDamage(); damage != nil && diskErr == nil {
		err = s.salvageFile(damage)
	}
	if err == nil {
		var meta *metadata
		if meta, _, err = s.writer.readMetadata(context.WithoutCancel(ctx),
			`WHERE key = ''`); s.recordDamage(err) == nil {
			s.meta.Store(meta)
		}
	}
	err = cmp.Or(diskErr, err)
	s.diskErr.Store(&err)
	return err
}

// checkFreeSpace returns an error if the disk of path has no free space beyond the reserved margin.
func checkFreeSpace(path string) error {
	if directory := filepath.Dir(path); getUsableSpace(directory) <= 0 {
		return fmt.Errorf("%w: free space in %s is below the margin, which is 5%% of the disk and at most 512 MiB",
			errDiskFull, directory)
	}
	return nil
}
