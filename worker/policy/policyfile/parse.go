package policyfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy"
)

// MaxBytes is the maximum size of a policy file, which is also the size limit of a ConfigMap.
const MaxBytes = 1 << 20

const maxErrors = 100

// ValidationError is one error in a policy file.
type ValidationError struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// ValidationErrors lists the errors in an invalid policy file.
type ValidationErrors []ValidationError

func (errs ValidationErrors) Error() string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = fmt.Sprintf("%s:%d: %s", err.File, err.Line, events.QuoteUnprintable(err.Message))
	}
	return strings.Join(lines, "\n")
}

// Load reads and compiles the policy file at path. If path is empty, it returns the default policy.
func Load(path string) (*policy.Policy, error) {
	if path == "" {
		return policy.NewDefault(), nil
	}
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// readFile reads at most MaxBytes+1 bytes from path, which is enough for Parse to detect an oversized file.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, MaxBytes+1))
}

// Parse compiles text, or returns an error of type ValidationErrors. name is the file name in error messages.
func Parse(name string, text []byte) (*policy.Policy, error) {
	c := &compiler{name: name}
	file := c.decodeFile(text)
	var p *policy.Policy
	if file != nil {
		p = c.compileFile(file)
	}
	if len(c.errs) > 0 {
		slices.SortStableFunc(c.errs, func(a, b ValidationError) int { return cmp.Compare(a.Line, b.Line) })
		return nil, slices.Compact(c.errs)
	}
	canonical, err := json.Marshal(file)
	p.Hash = events.ComputeDigest(string(canonical))
	return p, err
}

// compiler accumulates the validation errors of one file.
type compiler struct {
	name string
	errs ValidationErrors
}

func (c *compiler) addError(line int, message string) {
	if len(c.errs) < maxErrors {
		c.errs = append(c.errs, ValidationError{c.name, max(line, 1), events.Truncate(message, 512)})
	}
}

// addSyntaxError adds a YAML error, after which decoding cannot continue.
func (c *compiler) addSyntaxError(err error) {
	line := 1
	message := err.Error()
	if loadErr, ok := errors.AsType[*yaml.LoadError](err); ok {
		line = loadErr.Mark.Line
		message = loadErr.Message
	}
	c.addError(line, message+`: indent with spaces, and quote a value that starts with * or {`)
}

// decodeFile returns the fields of text that could be decoded, or nil if text is not valid YAML.
func (c *compiler) decodeFile(text []byte) *File {
	if len(text) > MaxBytes {
		c.addError(1, "the file exceeds 1 MiB: use patterns instead of lists of names")
		return nil
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			c.addSyntaxError(err)
			return nil
		}
		if top := document.Content[0]; top.Tag != "!!null" && root != nil {
			c.addError(top.Line, "unexpected second YAML document: a policy is a single document")
		} else if top.Tag != "!!null" {
			root = top
		}
	}
	if root == nil {
		// A truncated file must not be treated as the default policy, which is more permissive.
		c.addError(1, "the file is empty: the minimal policy is version: 1")
		return nil
	}
	var file File
	err := root.Decode(&file)
	mismatches, hasMismatches := errors.AsType[*yaml.LoadErrors](err)
	if err != nil && !hasMismatches {
		c.addSyntaxError(err)
		return nil
	}
	errorCount := len(c.errs)
	c.validateNode(root, reflect.TypeFor[File](), "the policy")
	if hasMismatches && len(c.errs) == errorCount {
		for _, mismatch := range mismatches.Errors {
			c.addError(mismatch.Mark.Line, mismatch.Message)
		}
	}
	return &file
}
