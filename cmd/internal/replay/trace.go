package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/policy"
)

// TraceEntry is one event in the history of a CSR.
type TraceEntry struct {
	Time        time.Time `json:"time"`
	Description string    `json:"what"`
	// Outcome is set for an entry from the record. A decision also has Rules, and a Difference if its replay differs.
	Outcome    *events.Outcome `json:"outcome,omitempty"`
	Rules      []policy.Result `json:"rules,omitempty"`
	Difference *Difference     `json:"difference,omitempty"`
}

// TraceCSR returns the history of the newest CSR among the outcomes from read. If r is not nil, the history includes
// the work queue's messages and the failed verification attempts, which are retained for a week by default.
func TraceCSR(ctx context.Context, read Reader, r *record.Record, p *policy.Policy) ([]TraceEntry, error) {
	var outcomes []*events.Outcome
	var uid string
	err := read(func(e *record.Entry) error {
		if e.Data.UID != "" &&
			!slices.ContainsFunc(outcomes, func(o *events.Outcome) bool { return o.Data.UID == e.Data.UID }) {
			uid = e.Data.UID
		}
		outcomes = append(outcomes, &e.Outcome)
		return nil
	})
	if err != nil {
		return nil, err
	} else if uid == "" {
		return nil, errors.New("no CSR matches the filters")
	}
	var entries []TraceEntry
	for _, o := range outcomes {
		if o.Data.UID == uid {
			entries = append(entries, newOutcomeEntry(o, p))
		}
	}
	if r != nil {
		var messages []queue.TraceEntry
		err := r.VisitQueues(ctx, true, func(reader *queue.Reader) error {
			found, err := reader.ListTraceEntries(ctx, uid)
			messages = append(messages, found...)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, s := range messages {
			entry := TraceEntry{Time: s.Time}
			if s.Attempt != nil {
				entry.Description = fmt.Sprintf("attempt %d by %s failed: %s",
					s.Attempt.Number, s.Attempt.Probe, s.Attempt.Error)
			} else {
				entry.Description = fmt.Sprintf("observed %s %s, at version %d", s.Observed.CSR.Name, s.Observed.Change,
					s.Observed.CSR.Version)
			}
			entries = append(entries, entry)
		}
	}
	slices.SortStableFunc(entries, func(a, b TraceEntry) int { return a.Time.Compare(b.Time) })
	return entries, nil
}

func newOutcomeEntry(o *events.Outcome, p *policy.Policy) TraceEntry {
	entry := TraceEntry{Time: o.Time, Description: strings.TrimSpace(o.Type.ShortName() + " " + o.Detail()), Outcome: o}
	if o.Type == events.Decided {
		entry.Description = fmt.Sprintf("decided %s for the %s request of %s, under policy %s",
			o.Data.Verdict, o.Data.Kind, o.Data.Requester, o.Data.Policy)
		if applied, _ := selectPolicy(&o.Data, p); applied != nil {
			_, entry.Rules = policy.Explain(o.Data.Inputs, applied)
		}
		entry.Difference = compareDecision(o, p)
	}
	return entry
}
