// Package feed publishes the newest outcomes of a SQLite record to the OUTCOMES stream, in order.
package feed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/sqlite"
	"github.com/countersign/countersign/events/wait"
)

// Size is the number of outcomes that the feed retains.
const Size = 50_000

const loadGCPercent = 20

// PositionHeader has the outcome's position in the record. A skipped position indicates that the consumer has fallen
// behind the feed.
const PositionHeader = "Countersign-Position"

// Feed is the publisher of one record. The stream is derived data: if it is damaged or lost, it is published again.
type Feed struct {
	Store  *sqlite.Store
	Client *natsclient.Client
	Log    zerolog.Logger

	position     uint64 // record position of the last published outcome
	lastSequence uint64 // stream sequence of the last published outcome
	generation   string // store and connection generations at the last validation of the stream
}

// Run publishes until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	const (
		batchInterval = 100 * time.Millisecond
		pollInterval  = time.Second // detects commits by other processes
	)
	log := f.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for ; ctx.Err() == nil; wait.Sleep(ctx, batchInterval) {
		if err := f.PublishNewOutcomes(ctx); err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("feed is behind the record; retrying")
		}
		select {
		case <-f.Store.Changed():
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
}

// PublishNewOutcomes publishes the outcomes that the stream does not have yet.
func (f *Feed) PublishNewOutcomes(ctx context.Context) (err error) {
	generation := fmt.Sprint(f.Store.Status().Generation, " ", f.Client.Conn().Stats().Reconnects)
	if generation != f.generation {
		if f.Store.LastPosition() > Size/2 {
			// Reading or publishing the entire feed has the service's highest allocation rate, so release
			// the memory afterward.
			defer debug.FreeOSMemory()
			defer debug.SetGCPercent(debug.SetGCPercent(loadGCPercent))
		}
		err = f.ensureStream(ctx)
	}
	f.generation = ""
	if err == nil {
		err = f.publishRows(ctx)
	}
	if err == nil {
		err = f.shrinkStream(ctx)
	}
	if err == nil {
		f.generation = generation
	}
	return err
}

func (f *Feed) publishRows(ctx context.Context) error {
	const window = 256
	if newest := f.Store.LastPosition(); f.Store.Progress().FeedStart == 0 && newest > f.position+Size {
		f.position = newest - Size // earlier outcomes would be discarded immediately
	}
	// The server accepts a message only after its predecessor, so only the last message of a window needs an ack.
	var last *nats.Msg
	err := f.Store.Scan(ctx, record.ScanRequest{After: f.position, Through: math.MaxInt64},
		func(row *record.Row) (err error) {
			if last != nil && f.lastSequence%window == 0 {
				_, err = f.Client.PublishMsg(ctx, last)
			} else if last != nil {
				err = f.Client.Conn().PublishMsg(last)
			}
			if err == nil {
				last, err = f.buildNextMessage(row)
			}
			return err
		})
	if err == nil && last != nil {
		_, err = f.Client.PublishMsg(ctx, last)
	}
	return err
}

func (f *Feed) buildNextMessage(row *record.Row) (*nats.Msg, error) {
	o, err := events.ParseOutcome(row.Body)
	if err != nil {
		return nil, err
	}
	m := record.NewMessage(f.Client.Names, record.GetChain(&o), &o, row.Body)
	m.Header.Set(PositionHeader, strconv.FormatUint(row.Position, 10))
	m.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(f.lastSequence, 10))
	if row.CopiedFrom != "" {
		m.Header.Set(record.CopiedHeader, row.CopiedFrom)
	}
	f.position = row.Position
	f.lastSequence++
	return m, nil
}

// ensureStream resumes a stream that matches the record, and replaces any other.
func (f *Feed) ensureStream(ctx context.Context) error {
	info, err := f.Store.GetInfo(ctx)
	if err != nil {
		return err
	}
	names := f.Client.Names
	start := info.LastPosition - min(info.LastPosition, Size)
	stream, err := f.Client.Stream(ctx, names.OutcomesStream())
	if err == nil {
		if err = f.resumeStream(ctx, stream, info); err == nil {
			return f.Client.EnsureAuditConsumer(ctx)
		} else if !errors.Is(err, record.ErrDamaged) {
			return err
		}
		f.Log.Warn().Err(err).Msg("publishing the feed again")
		err = f.Client.DeleteStream(ctx, names.OutcomesStream())
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	if first := f.Store.Progress().FeedStart; first > 0 { // after a migration, the consumer resumes where it stopped
		start = first - 1
	}
	config := f.Client.NewStreamConfig(names.OutcomesStream(), names.Outcomes(">"), "The newest outcomes of the record")
	config.Metadata[record.FeedKey] = info.ID
	config.Discard = jetstream.DiscardOld
	config.PersistMode = jetstream.AsyncPersistMode
	config.MaxMsgs = Size
	if backlog := int64(info.LastPosition - min(start, info.LastPosition)); backlog > Size {
		config.MaxMsgs += backlog
	}
	config.FirstSeq = start + 1
	f.position = start
	f.lastSequence = start
	if _, err := f.Client.CreateStream(ctx, config); err != nil {
		return err
	}
	return f.Client.EnsureAuditConsumer(ctx)
}

// resumeStream returns record.ErrDamaged unless every message is readable, and the last is in the record.
func (f *Feed) resumeStream(ctx context.Context, stream jetstream.Stream, info *record.Info) error {
	config := stream.CachedInfo().Config
	state := stream.CachedInfo().State
	f.lastSequence = state.LastSeq
	f.position = state.LastSeq
	var count uint64
	var last *natsclient.Message
	pager := natsclient.Pager{Client: f.Client, Stream: &config, Filter: ">"}
	err := pager.ReadAll(ctx, 0, state.LastSeq, func(m *natsclient.Message) error {
		count++
		last = m
		return nil
	})
	isInRecord := last == nil && state.LastSeq <= info.LastPosition
	if err == nil && last != nil {
		f.position, _ = strconv.ParseUint(last.Header.Get(PositionHeader), 10, 63)
		isInRecord = f.position > 0 && f.position <= info.ExpiredPosition
		err = f.Store.Scan(ctx, record.ScanRequest{After: max(f.position, 1) - 1, Through: f.position},
			func(row *record.Row) error { isInRecord = bytes.Equal(row.Body, last.Data); return nil })
	}
	// A consumer that is ahead of a truncated stream would skip the messages that reuse those sequences.
	consumer, consumerErr := stream.Consumer(ctx, natsclient.AuditConsumer)
	isConsumerAhead := consumerErr == nil && consumer.CachedInfo().Delivered.Stream > state.LastSeq
	if err == nil && (config.Metadata[record.FeedKey] != info.ID || !isInRecord || isConsumerAhead ||
		state.LastSeq+1-max(state.FirstSeq, 1) != count) {
		return fmt.Errorf("stream %s does not match the database: %w", config.Name, record.ErrDamaged)
	}
	return err
}

// shrinkStream restores the message limit of a stream that was enlarged for the backlog of a migrated consumer.
func (f *Feed) shrinkStream(ctx context.Context) error {
	if f.Store.Progress().FeedStart == 0 {
		return nil
	}
	stream, err := f.Client.Stream(ctx, f.Client.Names.OutcomesStream())
	if err != nil {
		return err
	}
	consumer, err := stream.Consumer(ctx, natsclient.AuditConsumer)
	if err != nil || consumer.CachedInfo().NumPending+uint64(consumer.CachedInfo().NumAckPending) > Size {
		return err
	}
	config := stream.CachedInfo().Config
	config.MaxMsgs = Size
	_, err = f.Client.UpdateStream(ctx, config)
	return cmp.Or(err, f.Store.UpdateProgress(func(p *sqlite.Progress) { p.FeedStart = 0 }))
}
