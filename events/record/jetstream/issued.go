package jetstream

import (
	"context"
	"iter"
	"slices"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
)

func (s *Store) getMessage(ctx context.Context, request natsclient.GetRequest) (*natsclient.Message, error) {
	return s.Client.GetFromLeader(ctx, s.Client.Names.OutcomesStream(), request)
}

// listOutcomes returns the outcomes that match filter, with a sequence above after and up to through.
func (s *Store) listOutcomes(
	ctx context.Context, filter string, after, through uint64,
) (entries []*record.Entry, _ error) {
	pager := natsclient.Pager{Client: s.Client, Stream: &s.state.Load().info.Config, Filter: filter, FromLeader: true}
	err := pager.ReadAll(ctx, after, through, func(m *natsclient.Message) error {
		if outcome, err := events.ParseOutcome(m.Data); err == nil {
			entries = append(entries, &record.Entry{Outcome: outcome, Raw: m.Data})
		}
		return nil
	})
	return entries, err
}

// Issued implements record.Store. NATS reads only in ascending order, so Issued reads the last message and then
// increasingly large windows of earlier ones. Observed certificates are yielded last.
func (s *Store) Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error] {
	filter := s.Client.Names.Outcomes("node", events.EncodeToken(node), "*.*", events.Issued.ShortName(), "*")
	return func(yield func(*events.Outcome, error) bool) {
		yieldAll := func(entries []*record.Entry, err error) bool {
			if err != nil {
				yield(nil, err)
				return false
			}
			slices.SortStableFunc(entries, func(a, b *record.Entry) int {
				return record.CompareNotBefore(&a.Outcome, &b.Outcome)
			})
			for _, e := range slices.Backward(entries) {
				if !yield(&e.Outcome, nil) {
					return false
				}
			}
			return true
		}
		last, err := s.getMessage(ctx, natsclient.GetRequest{Last: filter})
		if !yieldAll(nil, err) {
			return
		}
		var end uint64
		window := uint64(4096)
		if last != nil && last.Header.Get(record.CopiedHeader) != "" { // imports are stored in any order
			end = last.Sequence
			window = end
		} else if last != nil {
			end = last.Sequence - 1
			if outcome, err := events.ParseOutcome(last.Data); err == nil && !yield(&outcome, nil) {
				return
			}
		}
		for ; end > 0; window *= 8 {
			start := end - min(window, end)
			if !yieldAll(s.listOutcomes(ctx, filter, start, end)) {
				return
			}
			end = start
		}
		yieldAll(s.listOutcomes(ctx, s.Client.Names.Chain(events.NewCertificateChain(node)), 0, 1<<63))
	}
}
