// Package jetstream stores the record in the OUTCOMES stream of an external NATS server.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
)

const (
	// countsHeader has record.Head.Counts, so that the head can be read without the rest of its chain.
	countsHeader = "Countersign-Decisions"
	// copiesKey is set in the metadata of a stream with imported outcomes, which is therefore not in time order.
	copiesKey = "countersign.copies"
)

// Config has the settings of a Store. The limits apply only to a new stream.
type Config struct {
	// ClusterName, if set, is added to each appended outcome.
	ClusterName string
	Retention   time.Duration
	LimitBytes  int64
	// CreateAuditConsumer is false for NATS users without that permission.
	CreateAuditConsumer bool
	Metrics             prometheus.Registerer
	Log                 zerolog.Logger
}

// Store implements record.Store.
type Store struct {
	*Reader
	config Config
	state  atomic.Pointer[streamState]
	writer *batchWriter
}

type streamState struct {
	info             *jetstream.StreamInfo // from the last successful refresh
	err              error
	hasAuditConsumer bool
}

// Open creates the stream if it is missing.
func Open(ctx context.Context, client *natsclient.Client, config Config) (*Store, error) {
	s := &Store{
		Reader: &Reader{Client: client, fromLeader: true}, config: config,
		writer: newBatchWriter(client, config.Metrics),
	}
	s.state.Store(&streamState{info: &jetstream.StreamInfo{}})
	return s, client.RetryProvisioning(ctx, s.refreshState)
}

// Run refreshes Status until ctx ends. If the stream is deleted, it recreates it and records a gap.
func (s *Store) Run(ctx context.Context) {
	created := s.Status().Created
	wait.RunPeriodically(ctx, time.Second, func() {
		previous := s.state.Load().err
		if err := s.refreshState(ctx); err != nil && previous == nil && ctx.Err() == nil {
			s.config.Log.Error().Err(err).Msg("record is unavailable")
		}
		current := s.Status().Created
		if s.config.CreateAuditConsumer && !current.Equal(created) {
			err := record.NewAppender(s, s.config.Log).AppendGap(ctx, events.Gap{
				Cause: events.GapRemoved, Until: current,
				Detail: "the record created at " + created.Format(time.RFC3339) + " was removed",
			})
			if err == nil { // otherwise retried, and reported by Status
				created = current
			}
		}
	})
}

func (s *Store) refreshState(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, natsclient.RequestTimeout)
	defer cancel()
	names := s.Client.Names
	desired := s.Client.NewStreamConfig(names.OutcomesStream(), names.Outcomes(">"), "Countersign's record")
	desired.MaxAge = s.config.Retention
	desired.MaxBytes = s.config.LimitBytes
	desired.DenyDelete = true
	desired.DenyPurge = true
	desired.AllowAtomicPublish = true
	state := *s.state.Load()
	info, err := s.Client.EnsureStream(ctx, desired)
	if state.err = err; err == nil {
		// A missing audit consumer is retried at the next refresh, and must not block decisions.
		state.hasAuditConsumer = state.hasAuditConsumer && info.Created.Equal(state.info.Created) ||
			s.config.CreateAuditConsumer && s.Client.EnsureAuditConsumer(ctx) == nil
		state.info = info
	}
	s.state.Store(&state)
	return err
}

// Status implements record.Store.
func (s *Store) Status() record.Status {
	const outcomeBytes = 4 << 10
	state := s.state.Load()
	status := record.Status{
		Err: state.err, Created: state.info.Created,
		Bytes: int64(state.info.State.Bytes), LimitBytes: max(state.info.Config.MaxBytes, 0),
		Generation: record.FormatID(state.info.Created) + "-" +
			strconv.FormatUint(s.Client.Conn().Stats().Reconnects, 10),
	}
	if status.Err == nil && status.LimitBytes > 0 && status.Bytes+outcomeBytes > status.LimitBytes {
		status.Err = fmt.Errorf("record is full, at %d bytes: increase the stream's max_bytes", status.Bytes)
	}
	return status
}

// GetHead implements record.Store.
func (s *Store) GetHead(ctx context.Context, chain events.Chain) (record.Head, error) {
	filter := s.Client.Names.Chain(chain)
	last, err := s.getMessage(ctx, natsclient.GetRequest{Last: filter})
	if last == nil {
		return record.Head{}, err
	}
	if last.Header.Get(record.CopiedHeader) == "" {
		// The last message was appended by compare-and-set, so it is the chain's head.
		outcome, _ := events.ParseOutcome(last.Data) // an invalid message counts as an empty chain
		return record.Head{Outcome: outcome, Version: last.Sequence, Counts: last.Header.Get(countsHeader)}, nil
	}
	outcomes, err := s.listOutcomes(ctx, filter, 0, last.Sequence)
	if err != nil {
		return record.Head{}, err
	}
	rows := make([]*record.Row, len(outcomes))
	for i, e := range outcomes {
		rows[i] = &record.Row{ID: e.ID, Time: e.Time, Body: e.Raw, Rank: record.ComputeRank(&e.Outcome)}
	}
	head, err := record.FindHead(rows)
	head.Version = last.Sequence
	return head, err
}

// Append implements record.Store.
func (s *Store) Append(
	ctx context.Context, chain events.Chain, after *record.Head, o events.Outcome,
) (record.Head, error) {
	o.ClusterName = s.config.ClusterName
	head, body, err := after.BuildNextOutcome(s.Client.Cluster, chain, o)
	if err != nil {
		return record.Head{}, err
	}
	m := s.newMessage(chain, &head.Outcome, body, after.Version)
	if head.Counts != "" {
		m.Header.Set(countsHeader, head.Counts)
	}
	if head.Version, err = s.writeMessage(ctx, m); err != nil {
		return record.Head{}, err
	}
	return head, nil
}

// newMessage returns a message that is stored only if the chain's last sequence is still version.
func (s *Store) newMessage(chain events.Chain, o *events.Outcome, body []byte, version uint64) *nats.Msg {
	m := record.NewMessage(s.Client.Names, chain, o, body)
	m.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(version, 10))
	m.Header.Set(jetstream.ExpectedLastSubjSeqSubjHeader, s.Client.Names.Chain(chain))
	return m
}

func (s *Store) writeMessage(ctx context.Context, m *nats.Msg) (sequence uint64, err error) {
	const codeWriteInFlight jetstream.ErrorCode = 10164
	ctx, cancel := context.WithTimeout(ctx, natsclient.RequestTimeout)
	defer cancel()
	switch state := s.state.Load(); {
	case errors.Is(state.err, natsclient.ErrIncompatible):
		return 0, state.err
	case state.info.Config.AllowAtomicPublish && state.info.Config.Replicas == 1: // replicas batch their own syncs
		sequence, err = s.writer.writeBatchedMessage(ctx, m)
	default:
		sequence, err = s.writer.writeSingleMessage(ctx, m)
	}
	if natsclient.HasErrorCode(err, jetstream.JSErrCodeStreamWrongLastSequence) ||
		natsclient.HasErrorCode(err, codeWriteInFlight) {
		return 0, record.ErrConflict
	} else if errors.Is(err, nats.ErrMaxPayload) {
		return 0, fmt.Errorf("%w for NATS: %d bytes", record.ErrTooLarge, len(m.Data))
	}
	return sequence, err
}
