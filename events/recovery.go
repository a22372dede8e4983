package events

import "time"

// RecoveryFacts is the evidence for a recovery request whose Node exists.
type RecoveryFacts struct {
	NodeUID          string    `json:"nodeUID"`
	NodeDeleting     bool      `json:"nodeDeleting,omitempty"`
	ValidSerial      string    `json:"validSerial,omitempty" jsonschema:"The node's unexpired client certificate, if one is known."`
	ValidUntil       time.Time `json:"validUntil,omitzero" jsonschema:"When that certificate expires."`
	Unsigned         string    `json:"unsigned,omitempty" jsonschema:"Another client request for the node that is approved and not yet signed."`
	RecordUnreadable bool      `json:"recordUnreadable,omitempty" jsonschema:"The record could not be read, or was still being replicated."`
}
