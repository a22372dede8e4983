// Package block reads the node blocks that countersign block stores in a ValidatingAdmissionPolicy.
package block

import (
	"encoding/json"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/countersign/countersign/events"
)

const (
	// PolicyName is the name of the ValidatingAdmissionPolicy, and of its binding.
	PolicyName = "countersign-block"
	// Annotation is the policy's annotation that has the Entries as JSON. The policy's spec is derived from it.
	Annotation = "countersign.internal/blocks"
)

// Entry is one block of one node.
type Entry struct {
	// ID is random. It is part of the IDs of the block's outcomes, which are therefore the same in every replica.
	ID      string             `json:"id"`
	Node    string             `json:"node"`
	Blocked events.BlockAction `json:"blocked"`
	// Unblocked is nil while the block is active. A removed block is retained so that a service that was down can
	// record it.
	Unblocked *events.BlockAction `json:"unblocked,omitempty"`
}

// IsActive reports whether the block has not been removed.
func (e Entry) IsActive() bool { return e.Unblocked == nil }

// Entries are the active blocks, and the most recently removed ones.
type Entries []Entry

// ParseEntries returns the Entries stored in policy. Every node name in the result is valid.
func ParseEntries(policy *registrationv1.ValidatingAdmissionPolicy) (Entries, error) {
	var entries Entries
	err := json.Unmarshal([]byte(policy.Annotations[Annotation]), &entries)
	for _, entry := range entries {
		if !events.IsValidNodeName(entry.Node) || entry.ID == "" {
			err = fmt.Errorf("invalid node name %q or id %q", events.TruncateName(entry.Node), entry.ID)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("parse annotation %s of ValidatingAdmissionPolicy %s: %w", Annotation, PolicyName, err)
	}
	return entries, nil
}

// ListActiveBlocks returns the blocks that have not been removed.
func (entries Entries) ListActiveBlocks() Entries {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return !e.IsActive() })
}

// FindActiveBlock returns the active block of node, or nil.
func (entries Entries) FindActiveBlock(node string) *Entry {
	if index := slices.IndexFunc(entries, func(e Entry) bool { return e.Node == node && e.IsActive() }); index >= 0 {
		return &entries[index]
	}
	return nil
}
