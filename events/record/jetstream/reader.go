package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
)

// Reader implements record.Reader with the auditor's permissions.
type Reader struct {
	Client     *natsclient.Client
	fromLeader bool

	// NATS has no index by expiry, so CountValidCertificates caches the expiry of each valid certificate.
	expiryMutex   sync.Mutex
	expiries      []int64
	expiryCreated time.Time
	expiryThrough uint64
}

func (r *Reader) getStreamInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	name := r.Client.Names.OutcomesStream()
	stream, err := r.Client.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, fmt.Errorf("%w: stream %s does not exist", record.ErrNoRecord, name)
	} else if err != nil {
		return nil, r.Client.WrapError(err)
	}
	if stream.CachedInfo().Config.Metadata[record.FeedKey] != "" {
		return nil, fmt.Errorf("stream %s is a feed, not a record: connect to the pod's audit port", name)
	}
	return stream.CachedInfo(), nil
}

// GetInfo implements record.Reader.
func (r *Reader) GetInfo(ctx context.Context) (*record.Info, error) {
	stream, err := r.getStreamInfo(ctx)
	if err != nil {
		return nil, err
	}
	state := stream.State
	info := &record.Info{
		ID: record.FormatID(stream.Created), Cluster: stream.Config.Metadata[natsclient.ClusterKey],
		Created: stream.Created, Begins: stream.Created, Count: int64(state.Msgs), Bytes: int64(state.Bytes),
		FreeBytes: -1, LastPosition: state.LastSeq, ExpiredPosition: max(state.FirstSeq, 1) - 1,
		MayLag: stream.Config.Replicas > 1,
	}
	if stream.Config.MaxBytes > 0 {
		info.FreeBytes = stream.Config.MaxBytes - info.Bytes
	}
	if state.Msgs > 0 && (state.FirstSeq > 1 || state.FirstTime.Before(stream.Created)) {
		info.Begins = state.FirstTime
	}
	if stream.Config.Metadata[copiesKey] != "" {
		// An import into a new record stores its oldest outcome first.
		page, err := r.newPager(stream, record.Filter{}).ReadPage(ctx, 0, 64)
		if err != nil {
			return nil, err
		}
		for _, m := range page {
			info.Begins = slices.MinFunc([]time.Time{info.Begins, parseTime(m)}, time.Time.Compare)
		}
	}
	return info, nil
}

// newPager uses the narrowest subject filter that covers filter.
func (r *Reader) newPager(stream *jetstream.StreamInfo, filter record.Filter) natsclient.Pager {
	tokens := []string{"*", "*", "*", "*", "*", "*"}
	if len(filter.Holders) == 1 {
		tokens[0], tokens[1] = filter.Holders[0].Tokens()
	} else if filter.Clusters {
		tokens[0] = "cluster"
	} else if slices.Equal(filter.Types, []events.Type{events.RecordGap}) {
		tokens[0], tokens[1] = events.Holder{}.Tokens() // a literal prefix avoids a server-side scan of all subjects
	}
	if filter.Name != "" {
		tokens[2] = events.ComputeDigest(filter.Name)
	}
	if len(filter.Types) == 1 {
		tokens[4] = filter.Types[0].ShortName()
	}
	if filter.Serial != "" {
		tokens[5] = events.EncodeToken(filter.Serial)
	}
	if !slices.ContainsFunc(tokens, func(token string) bool { return token != "*" }) {
		tokens = []string{">"}
	}
	pager := natsclient.Pager{
		Client: r.Client, Stream: &stream.Config, Filter: r.Client.Names.Outcomes(tokens...), FromLeader: r.fromLeader,
	}
	if !filter.Since.IsZero() {
		pager.Since = filter.Since.Add(-time.Minute) // allows for skew between the server's and the worker's clocks
	}
	return pager
}

// Scan implements record.Reader.
func (r *Reader) Scan(ctx context.Context, request record.ScanRequest, visit func(*record.Row) error) error {
	stream, err := r.getStreamInfo(ctx)
	if err != nil {
		return err
	}
	pager := r.newPager(stream, request.Filter)
	through := min(request.Through, stream.State.LastSeq)
	var count uint64
	visitMessage := func(m *natsclient.Message) error {
		count++
		return visit(newRow(m))
	}
	if request.ByTime && stream.Config.Metadata[copiesKey] != "" {
		err = readInTimeOrder(ctx, pager, request.After, through, visitMessage)
	} else {
		err = pager.ReadAll(ctx, request.After, through, visitMessage)
	}
	// The server skips corrupt messages silently. Nothing else can be deleted from the stream, except by expiry.
	if err == nil && pager.Filter == r.Client.Names.Outcomes(">") && pager.Since.IsZero() &&
		stream.Config.Replicas <= 1 {
		if stream, err = r.getStreamInfo(ctx); err == nil {
			if first := max(request.After+1, stream.State.FirstSeq); first+count <= through {
				return fmt.Errorf("%w: got %d messages for sequences %d to %d", record.ErrDamaged, count, first,
					through)
			}
		}
	}
	return err
}

// readInTimeOrder reads the messages twice: first to sort them by time, which uses 24 bytes per message, and then one
// window at a time to call visit.
func readInTimeOrder(
	ctx context.Context, pager natsclient.Pager, after, through uint64, visit func(*natsclient.Message) error,
) error {
	type key struct {
		time               int64
		sequence, previous uint64 // previous is the sequence of the preceding match
	}
	var keys []key
	err := pager.ReadAll(ctx, after, through, func(m *natsclient.Message) error {
		keys = append(keys, key{parseTime(m).UnixNano(), m.Sequence, after})
		after = m.Sequence
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(keys, func(a, b key) int { return cmp.Compare(a.time, b.time) })
	for window := range slices.Chunk(keys, 4096) {
		messages := map[uint64]*natsclient.Message{}
		unread := slices.SortedFunc(slices.Values(window),
			func(a, b key) int { return cmp.Compare(a.sequence, b.sequence) })
		for len(unread) > 0 {
			run := 1 // consecutive matches are read in one call
			for run < len(unread) && unread[run].previous == unread[run-1].sequence {
				run++
			}
			page, err := pager.ReadPage(ctx, unread[0].sequence-1, run)
			if err != nil {
				return err
			}
			for _, m := range page {
				messages[m.Sequence] = m
			}
			unread = slices.DeleteFunc(unread[1:], func(k key) bool { return messages[k.sequence] != nil })
		}
		for _, k := range window {
			if m := messages[k.sequence]; m != nil { // nil if it has just expired
				if err := visit(m); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// newRow converts m to a Row. It sets ID only if the body has Countersign's own encoding, because decoding the body
// would be most of the cost of an export.
func newRow(m *natsclient.Message) *record.Row {
	row := &record.Row{
		Position: m.Sequence, Stored: m.Time, Time: parseTime(m), Body: m.Data,
		CopiedFrom: m.Header.Get(record.CopiedHeader),
	}
	rest, found := bytes.CutPrefix(m.Data, []byte(`{"specversion":"1.0","id":"`))
	if found && bytes.Contains(rest, []byte(`"dataschema":"`+events.DataSchema+`"`)) && json.Valid(m.Data) {
		id, _, _ := bytes.Cut(rest, []byte(`"`))
		row.ID = string(id)
	}
	return row
}

// parseTime returns the outcome's time, or else the time at which the message was stored.
func parseTime(m *natsclient.Message) time.Time {
	_, rest, _ := bytes.Cut(m.Data, []byte(`"time":"`))
	text, _, _ := bytes.Cut(rest, []byte(`"`))
	if parsed, err := time.Parse(time.RFC3339Nano, string(text)); err == nil {
		return parsed
	}
	return m.Time
}

// CountValidCertificates implements record.Reader. Each call reads only the outcomes stored since the previous one.
func (r *Reader) CountValidCertificates(ctx context.Context, now time.Time) (int, error) {
	r.expiryMutex.Lock()
	defer r.expiryMutex.Unlock()
	stream, err := r.getStreamInfo(ctx)
	if err != nil {
		return 0, err
	}
	if !stream.Created.Equal(r.expiryCreated) || stream.State.LastSeq < r.expiryThrough {
		r.expiries = nil
		r.expiryThrough = 0
		r.expiryCreated = stream.Created
	}
	pager := r.newPager(stream, record.Filter{Types: []events.Type{events.Issued}})
	err = pager.ReadAll(ctx, r.expiryThrough, stream.State.LastSeq, func(m *natsclient.Message) error {
		if o, err := events.ParseOutcome(m.Data); err == nil && o.Data.Node != "" && o.Data.NotAfter.After(now) {
			r.expiries = append(r.expiries, o.Data.NotAfter.Unix())
		}
		r.expiryThrough = m.Sequence
		return nil
	})
	r.expiries = slices.DeleteFunc(r.expiries, func(expiry int64) bool { return expiry <= now.Unix() })
	return len(r.expiries), err
}
