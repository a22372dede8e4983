// Package bearer reads bearer tokens from files.
package bearer

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var tokenSyntax = regexp.MustCompile(`^[!-~]+$`)

// ReadToken returns the token in the file at path, without surrounding whitespace or a "Bearer " prefix. No error
// contains the file's content.
func ReadToken(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return "", fmt.Errorf("read token file: %w", err)
	}
	token := strings.TrimPrefix(strings.TrimSpace(string(text)), "Bearer ")
	if !tokenSyntax.MatchString(token) {
		return "", fmt.Errorf("invalid token file %s: expected one line of printable ASCII with no spaces", path)
	}
	return token, nil
}
