package queue

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
)

// Reader reads the queue's streams with read-only permissions.
type Reader struct{ Client *natsclient.Client }

// GetBacklog returns the state of the named consumer.
func (r Reader) GetBacklog(ctx context.Context, consumerName string) (Backlog, error) {
	consumer, err := r.Client.Consumer(ctx, r.Client.Names.ObservedStream(), consumerName)
	if err != nil {
		return Backlog{}, err
	}
	info := consumer.CachedInfo()
	return Backlog{Undelivered: int(info.NumPending), Unacknowledged: info.NumAckPending, Workers: info.NumWaiting}, nil
}

// readJSON decodes each message that matches filter. It skips any that is not a T, because a publisher can store
// arbitrary data.
func (r Reader) readJSON[T any](
	ctx context.Context, name, filter string, since time.Time, visit func(value *T, stored time.Time) error,
) error {
	stream, err := r.Client.Stream(ctx, name)
	if err != nil {
		return fmt.Errorf("get stream %s: %w", name, r.Client.WrapError(err))
	}
	info := stream.CachedInfo()
	pager := natsclient.Pager{Client: r.Client, Stream: &info.Config, Filter: filter, Since: since}
	return pager.ReadAll(ctx, 0, info.State.LastSeq, func(m *natsclient.Message) error {
		if value := new(T); json.Unmarshal(m.Data, value) == nil {
			return visit(value, m.Time)
		}
		return nil
	})
}

// ReadDeadLetters calls visit for each dead letter.
func (r Reader) ReadDeadLetters(ctx context.Context, visit func(*DeadLetter) error) error {
	names := r.Client.Names
	return r.readJSON(ctx, names.UnhandledStream(), names.Unhandled(">"), time.Time{},
		func(letter *DeadLetter, _ time.Time) error { return visit(letter) })
}

// ReadKubeletChecks calls visit for each handshake result stored since the given time.
func (r Reader) ReadKubeletChecks(ctx context.Context, since time.Time, visit func(*events.KubeletCheck)) error {
	names := r.Client.Names
	return r.readJSON(ctx, names.ObservedStream(), names.KubeletChecks("*"), since,
		func(check *events.KubeletCheck, _ time.Time) error { visit(check); return nil })
}

// TraceEntry is an observation of a CSR or a failed attempt to verify it. Exactly one pointer is set.
type TraceEntry struct {
	Time     time.Time           `json:"time"`
	Observed *events.Observation `json:"observed,omitempty"`
	Attempt  *events.Attempt     `json:"attempt,omitempty"`
}

// ListTraceEntries returns the unexpired trace entries of the CSR with the given UID.
func (r Reader) ListTraceEntries(ctx context.Context, uid string) (entries []TraceEntry, _ error) {
	names := r.Client.Names
	for _, queue := range []events.Queue{events.DecideQueue, events.VerifyQueue} {
		filter := names.Observed("*", string(queue), events.EncodeToken(uid), "*")
		err := r.readJSON(ctx, names.ObservedStream(), filter, time.Time{},
			func(o *events.Observation, stored time.Time) error {
				entries = append(entries, TraceEntry{Time: stored, Observed: o})
				return nil
			})
		if err != nil {
			return nil, err
		}
	}
	observationCount := len(entries)
	err := r.readJSON(ctx, names.ObservedStream(), names.Attempts(uid, "*"), time.Time{},
		func(attempt *events.Attempt, _ time.Time) error {
			attempt.Number = len(entries) - observationCount + 1
			entries = append(entries, TraceEntry{Time: attempt.Time, Attempt: attempt})
			return nil
		})
	return entries, err
}
