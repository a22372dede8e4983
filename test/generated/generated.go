// Package generated checks that committed generated files are up to date.
package generated

import (
	"bytes"
	"os"
	"testing"
)

// CheckFile fails the test if the file at path differs from expected. If GENERATE is set, it writes the file first.
func CheckFile(t *testing.T, path string, expected []byte) {
	t.Helper()
	if os.Getenv("GENERATE") != "" {
		if err := os.WriteFile(path, expected, 0o644); err != nil { //nolint:gosec // A source file.
			t.Fatal(err)
		}
	}
	if actual, err := os.ReadFile(path); err != nil || !bytes.Equal(actual, expected) {
		t.Errorf("%s is out of date: run make generate (read error: %v)", path, err)
	}
}
