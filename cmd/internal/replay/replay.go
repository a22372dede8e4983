// Package replay re-evaluates recorded decisions from their recorded inputs. It has no side effects.
package replay

import (
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/policy"
)

// Reader calls visit for each selected outcome, oldest first.
type Reader func(visit func(*record.Entry) error) error

// Decision is a verdict and its reasons.
type Decision struct {
	Verdict events.Verdict  `json:"verdict"`
	Reasons []events.Reason `json:"reasons,omitempty"`
}

func (r Decision) String() string {
	return strings.TrimSpace(string(r.Verdict) + " " + events.JoinReasons(r.Reasons))
}

// Difference describes a recorded decision whose replay has a different result, or that cannot be replayed.
type Difference struct {
	ID   string      `json:"id"`
	Time time.Time   `json:"time"`
	CSR  string      `json:"csr"`
	Kind events.Kind `json:"kind"`
	events.Holder
	Was      Decision         `json:"was"`
	Now      Decision         `json:"now,omitzero"`
	Findings []events.Finding `json:"findings,omitempty"`
	// EarlierRules is true if the policy is unchanged and the decision predates the proof rules for serving names.
	EarlierRules bool `json:"earlierRules,omitempty"`
	// MissingFacts lists the inputs that the replay requires and the record does not contain.
	MissingFacts []string `json:"lacks,omitempty"`
}

// selectPolicy returns p or, if p is nil, the policy excerpt recorded with the decision. It also returns the inputs
// that are required to replay the decision and are missing from the record.
func selectPolicy(decided *events.Data, p *policy.Policy) (*policy.Policy, []string) {
	switch {
	case decided.Inputs == nil:
		return nil, []string{"the inputs"}
	case p != nil && p.Hash != decided.Policy:
		return p, p.ListMissingFacts(decided.Inputs)
	case p != nil:
		return p, nil
	}
	p = &policy.Policy{Hash: decided.Policy}
	if p.Hash != policy.NewDefault().Hash && json.Unmarshal(decided.Excerpt, p) != nil {
		return nil, []string{"a readable excerpt of policy " + p.Hash}
	}
	return p, nil
}

// compareDecision re-evaluates the decision in o under p, and returns nil if the verdict and reasons are unchanged.
func compareDecision(o *events.Outcome, p *policy.Policy) *Difference {
	d := &Difference{
		ID: o.ID, Time: o.Time, CSR: o.Data.CSR, Kind: o.Data.Kind, Holder: o.Data.Holder,
		Was: Decision{o.Data.Verdict, o.Data.Reasons},
	}
	p, d.MissingFacts = selectPolicy(&o.Data, p)
	if p == nil {
		return d
	}
	replayed := policy.Decide(o.Data.Inputs, p)
	switch {
	case d.MissingFacts != nil && replayed.Verdict == events.Deny && d.Was.Verdict == events.Deny:
		return nil // the missing inputs cannot change a CSR validation failure
	case d.MissingFacts != nil:
		return d
	case replayed.Verdict == d.Was.Verdict && slices.Equal(replayed.Reasons(), d.Was.Reasons):
		return nil
	}
	d.Now = Decision{replayed.Verdict, replayed.Reasons()}
	d.Findings = replayed.Findings
	// Only decisions recorded before the proof rules have no request name in their inputs.
	d.EarlierRules = d.Kind == events.Serving && p.Hash == o.Data.Policy && o.Data.Inputs.Request.Name == ""
	return d
}

// Totals holds the decision counts of one replay.
type Totals struct{ Replayed, Differ, Unknown int }

// CompareDecisions replays each decision from read in parallel, and calls report for each Difference in record order.
func CompareDecisions(read Reader, p *policy.Policy, report func(*Difference) error) (totals Totals, err error) {
	const batchSize = 1024
	var batch []*record.Entry
	flush := func() error {
		differences := make([]*Difference, len(batch))
		var workers sync.WaitGroup
		partitionCount := runtime.GOMAXPROCS(0)
		for partition := range partitionCount {
			workers.Go(func() {
				for i := partition; i < len(batch); i += partitionCount {
					differences[i] = compareDecision(&batch[i].Outcome, p)
				}
			})
		}
		workers.Wait()
		totals.Replayed += len(batch)
		batch = batch[:0]
		for _, d := range slices.DeleteFunc(differences, func(d *Difference) bool { return d == nil }) {
			if d.MissingFacts != nil {
				totals.Unknown++
			} else {
				totals.Differ++
			}
			if err := report(d); err != nil {
				return err
			}
		}
		return nil
	}
	err = read(func(e *record.Entry) error {
		if e.Type == events.Decided {
			batch = append(batch, e)
		}
		if len(batch) < batchSize {
			return nil
		}
		return flush()
	})
	err = errors.Join(err, flush())
	return totals, err
}
