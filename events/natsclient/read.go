package natsclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

// Message is a stored message.
type Message = jetstream.RawStreamMsg

// GetRequest selects the last message that matches Last, or else the first that matches Next at or after Sequence.
type GetRequest struct {
	Sequence uint64 `json:"seq,omitempty"`
	Last     string `json:"last_by_subj,omitempty"`
	Next     string `json:"next_by_subj,omitempty"`
}

// GetFromLeader returns one message, or nil if none matches. The client library would query any replica, which may be
// stale.
func (c *Client) GetFromLeader(ctx context.Context, stream string, request GetRequest) (*Message, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var response struct {
		Error   *jetstream.APIError
		Message struct {
			Sequence uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Data     []byte
			Time     time.Time
		}
	}
	body, _ := json.Marshal(request) // strings and numbers always encode
	reply, err := c.Conn().RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+stream, body)
	if err == nil {
		err = json.Unmarshal(reply.Data, &response)
	}
	if err == nil && response.Error != nil {
		err = response.Error
	}
	if HasErrorCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read stream %s: %w", stream, err)
	}
	m := response.Message
	header, _ := nats.DecodeHeadersMsg(m.Header) // nil for a message without headers
	return &Message{Sequence: m.Sequence, Time: m.Time, Header: header, Data: m.Data}, nil
}

// Pager reads the messages that match Filter in sequence order. It needs no consumer, and so no write permission.
type Pager struct {
	Client *Client
	Stream *jetstream.StreamConfig
	Filter string
	// Since skips older messages on the first page.
	Since time.Time
	// FromLeader reads one message at a time without direct gets, which a worker's NATS user may not make.
	FromLeader bool
}

// ReadPage returns up to limit messages with a sequence above after. It returns none only at the end of the stream.
func (p Pager) ReadPage(ctx context.Context, after uint64, limit int) (page []*Message, _ error) {
	if p.FromLeader || !p.Stream.AllowDirect {
		m, err := p.Client.GetFromLeader(ctx, p.Stream.Name, GetRequest{Sequence: after + 1, Next: p.Filter})
		if m == nil {
			return nil, err
		}
		return []*Message{m}, nil
	}
	if slices.Equal(p.Stream.Subjects, []string{p.Filter}) {
		// The server counts the remaining matches for each page, which is fast only for the filter ">".
		p.Filter = ">"
	}
	start := jetstreamext.GetBatchSeq(after + 1)
	if after == 0 && !p.Since.IsZero() {
		start = jetstreamext.GetBatchStartTime(p.Since)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	messages, err := jetstreamext.GetBatch(ctx, p.Client, p.Stream.Name, limit, start,
		jetstreamext.GetBatchSubject(p.Filter), jetstreamext.GetBatchMaxBytes(2<<20))
	if err != nil {
		return nil, err
	}
	for m, err := range messages {
		if errors.Is(err, jetstreamext.ErrNoMessages) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		// The library uses the header's first value, which a publisher can set. The server appends its own value last.
		values := m.Header.Values(jetstream.SequenceHeader)
		if m.Sequence, err = strconv.ParseUint(values[len(values)-1], 10, 64); err != nil {
			return nil, err
		}
		page = append(page, m)
	}
	if len(page) == 0 { // the library returns no error on a timeout
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("stream %s returned no messages after sequence %d",
			p.Stream.Name, after))
	}
	return page, nil
}

// ReadAll calls visit for each message with a sequence above after and up to through.
func (p Pager) ReadAll(ctx context.Context, after, through uint64, visit func(*Message) error) error {
	for after < through {
		page, err := p.ReadPage(ctx, after, 2048)
		if len(page) == 0 {
			return err
		}
		for _, m := range page {
			if after = m.Sequence; after > through {
				break
			}
			if err := visit(m); err != nil {
				return err
			}
		}
	}
	return nil
}
