package migration

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
)

// legacyStream is the OUTCOMES stream in the state directory of a release up to 0.3.0.
type legacyStream struct {
	directory, name string
	// The server's metadata file has Created at the same level as the configuration fields.
	config struct {
		jetstream.StreamConfig
		Created time.Time
	}
	// mark is the expected range of the stream's sequences, and the storage time of the last one.
	mark struct {
		first, last uint64
		time        int64
	}
	markErr error
	blocks  []int
}

func getStreamsPath(directory string) string {
	return filepath.Join(directory, legacyDirectory, "$G", "streams")
}

func (s *legacyStream) getPath(elements ...string) string {
	return filepath.Join(getStreamsPath(s.directory), s.name, filepath.Join(elements...))
}

func openStream(directory, name string) (*legacyStream, error) {
	s := &legacyStream{directory: directory, name: name}
	text, _ := os.ReadFile(s.getPath("meta.inf"))
	checksum := newChecksum(name)
	_, _ = checksum.Write(text)
	if sum, _ := os.ReadFile(s.getPath("meta.sum")); string(sum) != hex.EncodeToString(checksum.Sum(nil)) {
		if backup, _ := os.ReadFile(filepath.Join(directory, name+".json")); json.Valid(backup) {
			text = backup
		}
	}
	s.config.MaxAge = record.DefaultRetention
	_ = json.Unmarshal(text, &s.config) // the messages are readable without s.config

	const markFormat = "first %020d last %020d at %020d"
	if text, s.markErr = os.ReadFile(filepath.Join(directory, name+".mark")); s.markErr == nil {
		line, sum, _ := bytes.Cut(text, []byte(" crc "))
		if string(sum) != fmt.Sprintf("%08x\n", crc32.ChecksumIEEE(line)) {
			s.markErr = record.ErrDamaged
		} else {
			_, s.markErr = fmt.Sscanf(string(line), markFormat, &s.mark.first, &s.mark.last, &s.mark.time)
		}
	}
	entries, err := os.ReadDir(s.getPath("msgs"))
	for _, entry := range entries {
		if number, err := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".blk")); err == nil {
			s.blocks = append(s.blocks, number)
		}
	}
	slices.Sort(s.blocks)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return s, err
}

func (s *legacyStream) readBlock(number int) ([]record.Row, bool, error) {
	return readBlock(s.getPath("msgs", fmt.Sprint(number, ".blk")), s.name, number)
}

// getIdentity returns the stream's cluster and identity, from its metadata or else from its last block.
func (s *legacyStream) getIdentity() (cluster string, identity sqlite.StreamIdentity) {
	cluster = s.config.Metadata[natsclient.ClusterKey]
	identity = sqlite.StreamIdentity{
		Retention: s.config.MaxAge, LimitBytes: s.config.MaxBytes, FirstSequence: s.mark.first,
	}
	for _, number := range slices.Backward(s.blocks) {
		if messages, _, _ := s.readBlock(number); len(messages) > 0 { // copyMessages reports errors
			last := messages[len(messages)-1]
			outcome, _ := events.ParseOutcome(last.Body)
			cluster = cmp.Or(cluster, record.GetCluster(&outcome))
			identity.LastStored = last.Stored
			break
		}
	}
	identity.Created = cmp.Or(s.config.Created, identity.LastStored, time.Now())
	return cluster, identity
}

// copyMessages stores the messages that store has not migrated yet, and returns the losses that no gap outcome reports.
func (s *legacyStream) copyMessages(ctx context.Context, store *sqlite.Store) (losses []events.Gap, _ error) {
	_, identity := s.getIdentity()
	var resumeAfter uint64
	if progress := store.Progress(); progress.MigratedID == record.FormatID(identity.Created) {
		resumeAfter = progress.MigratedThrough
	}
	expected := s.mark.first // the next sequence, or 0 if earlier messages may have expired
	if age := s.config.MaxAge; s.markErr != nil && (age == 0 || identity.LastStored.Sub(identity.Created) < age) {
		expected = 1
	}
	var lastStored time.Time
	var hasCorruptEnd bool
	reported := map[string]bool{}
	err := store.Migrate(identity, nil, nil)
	for i := 0; i < len(s.blocks) && err == nil; i++ {
		var messages, rows []record.Row
		var outcomes []events.Outcome
		messages, hasCorruptEnd, err = s.readBlock(s.blocks[i])
		for _, m := range messages {
			outcome, parseErr := events.ParseOutcome(m.Body)
			if m.Position < expected || parseErr != nil {
				continue
			}
			if expected > 0 && m.Position > expected {
				losses = append(losses, events.NewMissingMessagesGap(expected, m.Position-1, lastStored, m.Stored))
			}
			expected = m.Position + 1
			lastStored = m.Stored
			if gap := outcome.Data.Gap; gap != nil {
				reported[gap.Key()] = true
			}
			if m.Position > resumeAfter {
				rows = append(rows, m)
				outcomes = append(outcomes, outcome)
			}
		}
		err = cmp.Or(err, context.Cause(ctx), store.Migrate(identity, rows, outcomes))
	}
	// Corrupt bytes after the high-water mark are an unacknowledged write. Without a mark they may be a lost message.
	if first := max(expected, 1); s.markErr != nil && hasCorruptEnd {
		losses = append(losses, events.NewMissingMessagesGap(first, first, lastStored, time.Now()))
	} else if first <= s.mark.last {
		losses = append(losses, events.NewMissingMessagesGap(first, s.mark.last, lastStored, time.Unix(0, s.mark.time)))
	}
	return slices.DeleteFunc(losses, func(gap events.Gap) bool { return reported[gap.Key()] }), err
}

// isFromBackup reports whether the stream had a mark file, which a tar backup does not contain.
func (s *legacyStream) isFromBackup() bool {
	return errors.Is(s.markErr, os.ErrNotExist) && s.config.Metadata["countersign.marked"] != ""
}

// getFirstUnackedSequence returns the audit consumer's first unacknowledged sequence, or 0 if it was never used.
func (s *legacyStream) getFirstUnackedSequence() uint64 {
	// The file has a two-byte header, then the ack floor and the last delivery, each as two sequence numbers.
	data, _ := os.ReadFile(s.getPath("obs", natsclient.AuditConsumer, "o.dat"))
	reader := bytes.NewReader(data[min(len(data), 2):])
	var ackedByConsumer, ackedInStream, deliveredByConsumer uint64
	for _, field := range []*uint64{&ackedByConsumer, &ackedInStream, &deliveredByConsumer} {
		*field, _ = binary.ReadUvarint(reader)
	}
	if deliveredByConsumer == 0 {
		return 0
	}
	return ackedInStream + 1
}
