package replication

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/jetstream"
	"github.com/countersign/countersign/events/record/sqlite"
)

// request is one read of a pod's record. With no field set, it gets the Info. It is JSON, which is safe to decode from
// any client.
type request struct {
	Keys      *sqlite.KeyQuery `json:",omitempty"`
	Positions []uint64         `json:",omitempty"`
	ValidAt   time.Time        `json:",omitzero"`
}

// response is gob, which unlike JSON does not re-encode the rows' bodies.
type response struct {
	Error string
	Info  *record.Info
	Keys  sqlite.KeyPage
	Rows  sqlite.RowPage
	Count int
}

const queryTimeout = time.Minute

// ServeQueries serves reads on the embedded server's read-only port until ctx ends. getStatus may return nil.
func ServeQueries(
	ctx context.Context, conn *nats.Conn, reader *sqlite.Reader, getStatus func() *record.ReplicationStatus,
) error {
	const concurrency = 2 // leaves the other database connections to decisions
	messages := make(chan *nats.Msg, 256)
	subscription, err := conn.ChanSubscribe(embedded.QuerySubject, messages)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	for range concurrency {
		running.Go(func() {
			for {
				select {
				case <-ctx.Done():
					_ = subscription.Unsubscribe()
					return
				case m := <-messages:
					result, err := executeQuery(ctx, reader, m.Data)
					if err != nil {
						result = response{Error: err.Error()}
					} else if result.Info != nil {
						result.Info.Replication = getStatus()
					}
					var body bytes.Buffer
					if gob.NewEncoder(&body).Encode(result) == nil {
						_ = m.Respond(body.Bytes()) // the client reports a timeout
					}
				}
			}
		})
	}
	return nil
}

func executeQuery(ctx context.Context, reader *sqlite.Reader, body []byte) (result response, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var r request
	switch err = json.Unmarshal(body, &r); {
	case err != nil:
	case r.Keys != nil:
		result.Keys, err = reader.ListKeys(ctx, *r.Keys)
	case r.Positions != nil:
		result.Rows, err = reader.ReadRows(ctx, r.Positions)
	case !r.ValidAt.IsZero():
		result.Count, err = reader.CountValidCertificates(ctx, r.ValidAt)
	default:
		result.Info, err = reader.GetInfo(ctx)
	}
	return result, err
}

// OpenSource takes ownership of conn, and opens the record that it serves: a pod's database, or else the
// OUTCOMES stream.
func OpenSource(ctx context.Context, conn *nats.Conn, names events.Names, description string) (*record.Source, error) {
	client := natsclient.NewClient(conn, names)
	source := &record.Source{
		Reader: &jetstream.Reader{Client: client}, Description: description, Closers: []func(){conn.Close},
		OpenQueue: func(context.Context, bool) (*queue.Reader, error) { return &queue.Reader{Client: client}, nil },
	}
	if conn.ConnectedServerName() == embedded.ServerName {
		source.Reader = remoteReader{conn}
	}
	if err := source.Refresh(ctx); err != nil {
		source.Close()
		return nil, err
	}
	return source, nil
}

// remoteReader implements record.Reader and sqlite.Pager for a pod.
type remoteReader struct{ conn *nats.Conn }

func (r remoteReader) sendRequest(ctx context.Context, query request, timeout time.Duration) (result response,
	_ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := json.Marshal(query)
	if err != nil {
		return result, err
	}
	reply, err := r.conn.RequestWithContext(ctx, embedded.QuerySubject, body)
	if err != nil {
		return result, fmt.Errorf("query the record: %w", err)
	}
	if err = gob.NewDecoder(bytes.NewReader(reply.Data)).Decode(&result); err == nil && result.Error != "" {
		err = errors.New(events.QuoteUnprintable(result.Error))
	}
	return result, err
}

func (r remoteReader) GetInfo(ctx context.Context) (*record.Info, error) {
	result, err := r.sendRequest(ctx, request{}, 10*time.Second)
	return result.Info, err
}

func (r remoteReader) ListKeys(ctx context.Context, query sqlite.KeyQuery) (sqlite.KeyPage, error) {
	result, err := r.sendRequest(ctx, request{Keys: &query}, queryTimeout)
	return result.Keys, err
}

func (r remoteReader) ReadRows(ctx context.Context, positions []uint64) (sqlite.RowPage, error) {
	result, err := r.sendRequest(ctx, request{Positions: positions}, 10*time.Second)
	return result.Rows, err
}

func (r remoteReader) CountValidCertificates(ctx context.Context, now time.Time) (int, error) {
	result, err := r.sendRequest(ctx, request{ValidAt: now}, queryTimeout)
	return result.Count, err
}

func (r remoteReader) Scan(ctx context.Context, scan record.ScanRequest, visit func(*record.Row) error) error {
	return sqlite.ScanPages(ctx, r, sqlite.KeyQuery{ScanRequest: scan}, visit)
}
