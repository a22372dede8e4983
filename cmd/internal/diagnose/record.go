package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
)

// OpenRecord returns the record. The caller of the check closes it.
type OpenRecord func(context.Context) (*record.Record, error)

// RecordCheck is the name of CheckRecord's findings in JSON.
const RecordCheck = "record"

// CheckRecord checks the record's completeness, its free space and its workers.
func CheckRecord(ctx context.Context, open OpenRecord) []Finding {
	r, err := open(ctx)
	if errors.Is(err, record.ErrNoRecord) {
		return []Finding{{RecordCheck, Fault, err.Error(), "install the chart, or start countersign run"}}
	} else if err != nil {
		return []Finding{NewUnknownFinding(RecordCheck, err)}
	}
	findings := checkCompleteness(ctx, r)
	grade := OK
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Grade != Warning }) {
		// The record's size does not prove that it is complete.
		grade = Warning
	}
	for _, source := range r.Sources {
		info := source.Info
		size := Finding{RecordCheck, grade,
			fmt.Sprintf("%s has %d outcomes in %.1f MiB", source.Description, info.Count, float64(info.Bytes)/(1<<20)),
			""}
		if info.FreeBytes >= 0 {
			size.Detail += fmt.Sprintf(", with %.0f MiB free", float64(info.FreeBytes)/(1<<20))
			if info.FreeBytes < max(info.Bytes/10, 512<<10) {
				size.Grade = Fault
				size.Fix = "raise its limit or free disk space: approvals stop when it is full"
			}
		}
		findings = append(findings, size)
		if status := info.Replication; status != nil && status.MarkError != "" {
			findings = append(findings, Finding{RecordCheck, Warning,
				source.Description + " has no high-water mark, so a lost disk may go undetected: " + status.MarkError,
				"run helm upgrade or countersign rbac apply"})
		}
	}
	if backlog, err := r.GetBacklog(ctx); err != nil {
		findings = append(findings, NewUnknownFinding(RecordCheck, err))
	} else if backlog.Workers == 0 {
		findings = append(findings, Finding{RecordCheck, Warning,
			fmt.Sprintf("no worker is fetching messages; queued messages: %d", backlog.Messages),
			"start a worker, or read its log"})
	}
	return findings
}

// checkCompleteness reports gaps and replication failures.
func checkCompleteness(ctx context.Context, r *record.Record) (findings []Finding) {
	gaps, err := r.ListOpenGaps(ctx, &record.Query{})
	if err = errors.Join(err, r.CheckCompleteness(ctx)); err != nil {
		findings = append(findings, NewUnknownFinding(RecordCheck, err))
	}
	const maxGaps = 5
	if len(gaps) > maxGaps {
		findings = append(findings, Finding{RecordCheck, Warning,
			fmt.Sprintf("earlier gaps: %d (use audit --type gap to list them)", len(gaps)-maxGaps), ""})
	}
	for _, o := range gaps[max(0, len(gaps)-maxGaps):] {
		f := Finding{RecordCheck, Warning, "gap: " + o.Data.Gap.String(), "import an export that covers this period"}
		if time.Since(o.Time) < 24*time.Hour { // a gap may never close, so only a recent one is a fault
			f.Grade = Fault
		}
		findings = append(findings, f)
	}
	for _, warning := range r.Warnings {
		findings = append(findings, Finding{RecordCheck, Fault, warning.Error(),
			"check that each pod is running, and that the others can reach its audit port"})
	}
	return findings
}

func readRecord(ctx context.Context, d *Diagnoser, open OpenRecord) (s Status) {
	r, err := open(ctx)
	if err != nil {
		return Status{RecordError: err.Error()}
	}
	backlog, err := r.GetBacklog(ctx)
	checking := map[string]bool{}
	verifiedAt := map[cache.Identity]time.Time{}
	s.recovered = map[string]bool{}
	for _, t := range []events.Type{events.Issued, events.Verified, events.Failed} {
		err = cmp.Or(err, r.Read(ctx, record.Query{Since: time.Now().Add(-time.Hour), Types: []events.Type{t}},
			func(e *record.Entry) error {
				// A verified client certificate supersedes the failure of any other.
				certificate := cache.Identity{Holder: e.Data.Holder, Kind: events.Renewal}
				if e.Data.Kind == events.Serving {
					certificate.Kind = events.Serving
				}
				if t == events.Verified {
					verifiedAt[certificate] = e.Time
				} else if t == events.Failed && verifiedAt[certificate].After(e.Time) {
					s.recovered[e.Data.UID] = true
				}
				if e.State() >= events.StateIssued {
					checking[e.Data.UID] = e.State() == events.StateIssued
				}
				return nil
			}))
	}
	if err != nil {
		return Status{RecordError: err.Error()}
	}
	for _, csr := range d.Cache.CSRs.List() {
		if checking[string(csr.UID)] {
			s.Checking = append(s.Checking, newItem(csr, ""))
		}
	}
	s.Backlog = &backlog
	return s
}
