// Package queue is the OBSERVED stream: publishing observations, consuming and acknowledging them, and the status
// messages and dead letters that are stored with them.
package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/wait"
)

// DefaultRetention bounds the age of the observations and verification attempts that a trace can show.
const DefaultRetention = 7 * 24 * time.Hour

const maxMessagesPerSubject = 64

// Config has the settings of a Queue.
type Config struct {
	// Partition is where observations are published and consumed.
	Partition                      events.Partition
	Retention, DeadLetterRetention time.Duration
	// UpdateRetention applies Retention to an existing stream too. It is false on an external server.
	UpdateRetention bool
	// GetRecordCreated returns the record's creation time. When it changes, every CSR is published again.
	GetRecordCreated func() time.Time
	Log              zerolog.Logger
}

// Queue is one cluster's OBSERVED and UNHANDLED streams.
type Queue struct {
	client *natsclient.Client
	config Config
	state  atomic.Pointer[streamState]
}

type streamState struct {
	created time.Time
	err     error
}

// Open creates the streams if they are missing.
func Open(ctx context.Context, client *natsclient.Client, config Config) (*Queue, error) {
	q := &Queue{client: client, config: config}
	q.state.Store(&streamState{})
	return q, client.RetryProvisioning(ctx, q.ensureStreams)
}

// Run recreates deleted streams until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	wait.RunPeriodically(ctx, time.Second, func() {
		previous := q.Err()
		if err := q.ensureStreams(ctx); err != nil && previous == nil && ctx.Err() == nil {
			q.config.Log.Error().Err(err).Msg("queue is unavailable")
		} else if err == nil && previous != nil {
			q.config.Log.Info().Msg("queue is available again")
		}
	})
}

func (q *Queue) ensureStreams(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, natsclient.RequestTimeout)
	defer cancel()
	created := q.state.Load().created
	defer func() { q.state.Store(&streamState{created, err}) }()

	names := q.client.Names
	observed := q.client.NewStreamConfig(names.ObservedStream(), names.Observed(">"), "Countersign's work queues")
	// Publishers resend any lost observation, so the stream may discard old messages and needs no fsync.
	observed.Discard = jetstream.DiscardOld
	observed.MaxAge = cmp.Or(q.config.Retention, DefaultRetention)
	observed.MaxBytes = 256 << 20
	observed.MaxMsgsPerSubject = maxMessagesPerSubject
	if observed.Replicas == 1 {
		observed.PersistMode = jetstream.AsyncPersistMode
	}
	info, err := q.client.EnsureStream(ctx, observed)
	if err == nil && q.config.UpdateRetention && info.Config.MaxAge != observed.MaxAge {
		info.Config.MaxAge = observed.MaxAge
		_, err = q.client.UpdateStream(ctx, info.Config)
	}
	if err != nil {
		return err
	}
	created = info.Created

	deadLetters := q.client.NewStreamConfig(names.UnhandledStream(), names.Unhandled(">"), "Countersign's dead letters")
	deadLetters.MaxAge = q.config.DeadLetterRetention
	deadLetters.MaxBytes = 64 << 20
	_, err = q.client.EnsureStream(ctx, deadLetters)
	return err
}

// Err returns the reason why the streams are unavailable, or nil.
func (q *Queue) Err() error { return q.state.Load().err }

// streamGeneration changes whenever the stream may have lost messages, and so may reuse their sequence numbers.
type streamGeneration struct {
	created    int64
	reconnects uint64
}

func (q *Queue) getStreamGeneration() streamGeneration {
	return streamGeneration{q.state.Load().created.UnixNano(), q.client.Conn().Stats().Reconnects}
}

// Generation changes whenever every CSR has to be published again.
func (q *Queue) Generation() string { return fmt.Sprint(q.getEpoch(), q.getStreamGeneration()) }

func (q *Queue) getEpoch() string {
	return strconv.FormatInt(q.config.GetRecordCreated().UnixMilli(), 36)
}

// Publish stores o, and reports whether it is new. A duplicate from a restarted or second publisher is dropped.
func (q *Queue) Publish(ctx context.Context, o *events.Observation) (isNew bool, _ error) {
	deduplicate := jetstream.WithExpectLastSequencePerSubject(0)
	if o.IsNodeEvent() {
		deduplicate = jetstream.WithMsgID(
			fmt.Sprint(q.config.Partition, " ", o.Node.UID, " ", o.Node.Version, o.Instance))
	}
	body, err := json.Marshal(o)
	if err != nil {
		return false, err
	}
	ack, err := q.client.Publish(ctx, q.client.Names.Observation(q.config.Partition, q.getEpoch(), o), body,
		deduplicate)
	switch {
	case natsclient.HasErrorCode(err, jetstream.JSErrCodeStreamWrongLastSequence):
		return false, nil
	case errors.Is(err, nats.ErrMaxPayload):
		return false, fmt.Errorf("%w: observation of %d bytes: %w", ErrUnprocessable, len(body), err)
	case err != nil:
		return false, fmt.Errorf("publish observation: %w", err)
	}
	return !ack.Duplicate, nil
}
