package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// openInput opens the file at path, or standard input if path is "-".
func openInput(cmd *cobra.Command, path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(path)
}

// readInput reads at most 4 MiB from path. Input with a byte order mark is converted to UTF-8.
func readInput(cmd *cobra.Command, path string) ([]byte, error) {
	const maxBytes = 4 << 20
	file, err := openInput(cmd, path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("file %q exceeds the 4 MiB limit", path)
	}
	return text, err
}
