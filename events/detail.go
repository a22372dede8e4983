package events

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Detail returns a one-line summary of the outcome for a log or a table. Callers must escape it with Printable.
func (o *Outcome) Detail() string {
	d := &o.Data
	switch o.Type {
	case Decided:
		parts := make([]string, len(d.Findings))
		for i, f := range d.Findings {
			parts[i] = string(f.Reason) + ": " + f.Actual
		}
		return strings.Join(parts, "; ") + o.formatOverride(d.Approver+" ")
	case Approved, Denied:
		return "by " + cmp.Or(d.Approver, d.Manager, "an unknown program") + " (" + string(d.Reason) + ")" +
			o.formatOverride(", who ") + o.formatOverruled()
	case RecordGap:
		if d.Gap != nil {
			return d.Gap.String()
		}
	case Blocked, Unblocked:
		if d.Action != nil {
			return d.Action.String()
		}
	case Observed:
		if d.Served != nil {
			return "it serves " + d.Served.String()
		}
	case Issued:
		return "serial " + d.Serial + ", until " + d.NotAfter.UTC().Format(time.DateTime) + o.formatOverruled()
	case Verified:
		return fmt.Sprintf("%s, attempt %d, %.1fs after the request", d.Probe, d.Attempts, d.Seconds)
	case Failed:
		return string(d.Reason) + ": " + d.Error
	case Throttled, Reviewed:
	}
	return d.Message
}

func (o *Outcome) formatOverruled() string {
	if len(o.Data.Overruled) == 0 {
		return ""
	}
	return ", despite the hold for " + JoinReasons(o.Data.Overruled)
}

func (o *Outcome) formatOverride(prefix string) string {
	override := o.Override()
	if override == nil {
		return ""
	}
	return prefix + "overrode " + JoinReasons(override.Reasons()) + ": " + override.Why
}

// Override returns the rules that an operator overrode to approve a request, or nil. For an approved outcome it reads
// the condition message, because the decided outcome is in the operator's own record.
func (o *Outcome) Override() *Override {
	if o.Type != Approved || o.Data.Reason != ApprovedReason {
		return o.Data.Override
	}
	message, _ := ParseConditionMessage(string(o.Data.Reason), o.Data.Message)
	return message.Override
}
