package record

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Cursor is a reader's progress. The reader stores it, because an auditor cannot write to the record.
type Cursor struct {
	// After has the last position read in each source, by record ID.
	After map[string]uint64 `json:"after"`
	// Stored has the storage time of the row at each position in After. A mismatch means that a restore
	// has replaced the row.
	Stored map[string]time.Time `json:"stored"`
	// Delivered has the sequence numbers that were read from any source, so that a new or restored
	// replica causes no duplicates.
	Delivered Origins `json:"delivered,omitempty"`

	recent recentIDs
	save   func(text []byte) error
	saved  []byte
}

// NewCursor returns a cursor at the start of the record, which is not persisted.
func NewCursor() *Cursor {
	return &Cursor{After: map[string]uint64{}, Stored: map[string]time.Time{}, Delivered: Origins{}}
}

// ResumeCursor parses the text last passed to save, which is empty on the first run. location is for error messages.
func ResumeCursor(location string, text []byte, save func(text []byte) error) (*Cursor, error) {
	c := NewCursor()
	if len(text) > 0 && (json.Unmarshal(text, c) != nil || c.After == nil || c.Stored == nil || c.Delivered == nil) {
		return nil, fmt.Errorf("invalid saved position in %s: delete it to reset the cursor", location)
	}
	c.save = save
	return c, nil
}

// LoadCursor resumes from a file, which need not exist yet.
func LoadCursor(path string) (*Cursor, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		err = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return nil, err
	}
	return ResumeCursor(path, text, func(text []byte) error {
		if err := os.WriteFile(path+".new", text, 0o600); err != nil {
			return err
		}
		return os.Rename(path+".new", path)
	})
}

// Save persists the cursor if it has changed.
func (c *Cursor) Save() error {
	if c.save == nil {
		return nil
	}
	text, err := json.Marshal(c)
	if err != nil || bytes.Equal(text, c.saved) {
		return err
	}
	if err = c.save(text); err == nil {
		c.saved = text
	}
	return err
}

func (c *Cursor) setPosition(s *Source, position uint64, stored time.Time) {
	c.After[s.Info.ID] = position
	c.Stored[s.Info.ID] = stored
}

// getStoredTime returns when the row at position was stored, or zero if there is no such row.
func getStoredTime(ctx context.Context, s *Source, position uint64) (stored time.Time, _ error) {
	err := s.Scan(ctx, ScanRequest{After: max(position, 1) - 1, Through: position}, func(row *Row) error {
		stored = row.Stored
		return nil
	})
	if errors.Is(err, ErrDamaged) {
		return stored, nil
	}
	return stored, err
}

// rewindIfRestored resets the cursor to the start of s if the last row read was removed other than by expiry.
// Timestamps cannot identify the position at which a restored record diverges.
func (c *Cursor) rewindIfRestored(ctx context.Context, s *Source) (rewound bool, _ error) {
	after := c.After[s.Info.ID]
	expected := c.Stored[s.Info.ID]
	if after == 0 {
		return false, nil
	}
	actual, err := getStoredTime(ctx, s, after)
	isRestored := after > s.Info.LastPosition || !actual.IsZero() && !expected.IsZero() && !actual.Equal(expected)
	if err != nil || !isRestored {
		return false, err
	}
	c.setPosition(s, 0, time.Time{})
	return true, nil
}

func (c *Cursor) hasDelivered(row *Row) bool {
	return slices.ContainsFunc(row.Numbers, func(n Number) bool {
		return c.Delivered[n.Origin].Accounted.Contains(n.Sequence)
	})
}
