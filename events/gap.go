package events

import (
	"fmt"
	"slices"
	"time"
)

// Gap is a period in which outcomes may be missing from a record.
type Gap struct {
	Cause  GapCause  `json:"cause"`
	From   time.Time `json:"from,omitzero" jsonschema:"The period's start. Without it, the period starts with the record."`
	Until  time.Time `json:"until" jsonschema:"The period's end."`
	Detail string    `json:"detail" jsonschema:"A description of the loss."`
	Record string    `json:"record,omitempty" jsonschema:"The ID of the replica's record that detected the loss."`
	// FilledFrom is set in a second outcome about the same gap.
	FilledFrom string `json:"filledFrom,omitempty" jsonschema:"The source of the missing outcomes. It closes the gap with the same cause, start and detail."`

	Origin string `json:"origin,omitempty" jsonschema:"The origin whose outcomes are missing, if their sequence numbers are known."`
	First  uint64 `json:"first,omitempty" jsonschema:"The lowest missing sequence number of that origin."`
	Last   uint64 `json:"last,omitempty" jsonschema:"The highest missing sequence number of that origin."`
}

// GapCause is the reason why outcomes are missing.
type GapCause string

// The values of GapCause. GapLost applies if no more specific cause is known.
const (
	GapDamaged  GapCause = "Damaged"
	GapRestored GapCause = "Restored"
	GapRemoved  GapCause = "Removed"
	GapDowntime GapCause = "Downtime"
	GapLost     GapCause = "Lost"
)

// NewMissingMessagesGap returns the gap for a stream that is missing the sequence numbers from first to last.
func NewMissingMessagesGap(first, last uint64, from, until time.Time) Gap {
	return Gap{
		Cause: GapDamaged, From: from.UTC(), Until: until.UTC(),
		Detail: fmt.Sprintf("messages %d to %d are damaged or missing", first, last),
	}
}

// Key identifies a gap independently of which replica detects it, and when.
func (g *Gap) Key() string {
	if g.Origin != "" {
		return "gap-" + ComputeDigest(fmt.Sprintln(g.Origin, g.First, g.Last))
	}
	return "gap-" + ComputeDigest(fmt.Sprintln(g.Cause, g.From.UTC().Format(time.RFC3339Nano), g.Detail))
}

// Overlaps reports whether the gap intersects the period from..until. A zero until is unbounded.
func (g *Gap) Overlaps(from, until time.Time) bool {
	return !g.Until.Before(from) && (until.IsZero() || !g.From.After(until))
}

func (g *Gap) String() string {
	from := "the start of the record"
	if !g.From.IsZero() {
		from = g.From.UTC().Format(time.RFC3339)
	}
	text := fmt.Sprintf("%s, from %s to %s: %s", g.Cause, from, g.Until.UTC().Format(time.RFC3339), g.Detail)
	if g.FilledFrom != "" {
		return "filled from " + g.FilledFrom + ": " + text
	}
	return text
}

// OpenGaps returns the gap outcomes that no other outcome in the list closes.
func OpenGaps(outcomes []Outcome) []Outcome {
	filled := map[string]bool{}
	for _, o := range outcomes {
		if gap := o.Data.Gap; gap != nil && gap.FilledFrom != "" {
			filled[gap.Key()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool {
		return o.Data.Gap == nil || filled[o.Data.Gap.Key()]
	})
}
