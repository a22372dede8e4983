package record

import (
	"testing"
	"time"
)

func TestParseSerial(t *testing.T) {
	for _, text := range []string{"a1b", "0A1B", "0x0a1b", "0a:1b", "serial=0A1B", "2587 (0xa1b)",
		"Serial Number:\n    0a:1b\n"} {
		if serial, err := ParseSerial(text); serial != "a1b" {
			t.Errorf("%q: %q, %v", text, serial, err)
		}
	}
	for _, text := range []string{"serial=", "xyz", "-1", "a.*"} {
		if serial, err := ParseSerial(text); err == nil {
			t.Errorf("%q: %q", text, serial)
		}
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 8, 0, 0, 0, 0, time.UTC)
	for _, text := range []string{"7d", "168h", "2026-03-01", "2026-03-01 00:00:00", "2026-03-01T02:00:00+02:00"} {
		if at, err := ParseTime(text, now); !at.Equal(now.AddDate(0, 0, -7)) {
			t.Errorf("%q: %v, %v", text, at, err)
		}
	}
	if at, err := ParseTime("01/03/2026", now); err == nil {
		t.Errorf("an ambiguous date was read as %v", at)
	}
}
