package events

import "time"

// BlockAction is an operator's block or unblock of a node.
type BlockAction struct {
	User string    `json:"user,omitempty" jsonschema:"The user that the command ran as. Absent if the block was removed without the command."`
	Why  string    `json:"why" jsonschema:"The operator's reason."`
	Time time.Time `json:"time" jsonschema:"When the command ran, or when the removal was detected."`
}

// String formats a as "by USER at TIME: WHY". Callers must escape it with QuoteUnprintable.
func (a *BlockAction) String() string {
	text := "at " + a.Time.UTC().Format(time.DateTime) + ": " + a.Why
	if a.User != "" {
		return "by " + a.User + " " + text
	}
	return text
}
