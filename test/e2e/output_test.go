package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
)

// The types in this file mirror the commands' JSON output. They are independent of the commands' own types, so that
// renaming a JSON key fails a test.

// checkReport is the output of check.
type checkReport struct{ Findings []checkFinding }

type checkFinding struct {
	Check, Grade, Detail string
	Fix                  string `json:"mend"`
}

// approveReport is the output of approve.
type approveReport struct {
	Changed bool
	Policy  string
	Nodes   []nodeReport
}

// nodeReport is the output of explain node/NAME, and one node in the output of approve.
type nodeReport struct {
	Node, Step, Detail string
	Notes              []string
	Serves             struct{ State, AnswersAs string }
	Changes            []struct{ CSR, Kind, Verdict string }
	Explanation        explanation
}

// explanation is the output of explain for a CSR.
type explanation struct {
	Stage, Verdict string
	Rules          []ruleResult
}

type ruleResult struct {
	Reason, Result string
	Actual         string `json:"seen"`
	Fix            string `json:"mend"`
}

// statusReport is the output of status.
type statusReport struct {
	Nodes   int
	Waiting []struct {
		Reason   events.Reason
		Requests []struct{ Reasons []events.Reason }
	}
	Unsigned, Failed []json.RawMessage
	Backlog          *json.RawMessage
}

// certificateRow is one element of the output of certs.
type certificateRow struct {
	Node, Kind, Serial, Detail string
	Problems                   []string
}

// replayDifference is one line of the output of replay.
type replayDifference struct {
	CSR      string
	Was, Now struct {
		Verdict string
		Reasons []string
	}
	MissingFacts []string `json:"lacks"`
}

// policyValidation is the output of policy validate.
type policyValidation struct {
	Hash  string
	Nodes int
	Held  []struct{ Node string }
}

func withJSONOutput(c harness.Command) harness.Command { return c.WithArgs("-o", "json") }

// parseJSON decodes the stdout of a command.
func parseJSON[T any](result harness.Result) (value T) {
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		harness.CheckError(fmt.Errorf("decode stdout as %T: %w: %s", value, err, result))
	}
	return value
}

// parseJSONLines decodes each line of the stdout of a command.
func parseJSONLines[T any](result harness.Result) (values []T) {
	for line := range strings.Lines(result.Stdout) {
		values = append(values, parseJSON[T](harness.Result{Stdout: line}))
	}
	return values
}

// runJSON runs c with -o json, asserts its exit code, and decodes its stdout.
func runJSON[T any](w *testEnv, exitCode int, c harness.Command) T {
	w.t.Helper()
	return parseJSON[T](w.assertExit(exitCode, withJSONOutput(c)))
}

// tryJSON runs c with -o json and decodes its stdout, regardless of its exit code.
func tryJSON[T any](w *testEnv, c harness.Command) T {
	return parseJSON[T](w.TryCommand(withJSONOutput(c)))
}

func containsAll(text string, tokens ...string) bool {
	return !slices.ContainsFunc(tokens, func(token string) bool { return !strings.Contains(text, token) })
}

// hasFinding reports whether check has a finding with this grade whose detail and fix contain all tokens.
func (r checkReport) hasFinding(check, grade string, tokens ...string) bool {
	return slices.ContainsFunc(r.Findings, func(f checkFinding) bool {
		return f.Check == check && f.Grade == grade && containsAll(f.Detail+"\n"+f.Fix, tokens...)
	})
}

func (w *testEnv) assertFinding(report checkReport, check, grade string, tokens ...string) {
	w.t.Helper()
	if !report.hasFinding(check, grade, tokens...) {
		w.t.Errorf("expected a %s finding with grade %s and tokens %q, actual %+v", check, grade, tokens, report)
	}
}

// findViolation returns the hold or deny result with this reason, or nil if no such rule is violated.
func (e explanation) findViolation(reason string) *ruleResult {
	for _, rule := range e.Rules {
		if rule.Reason == reason && (rule.Result == "hold" || rule.Result == "deny") {
			return &rule
		}
	}
	return nil
}

// assertViolation asserts that a rule is violated, that it suggests a fix, and that its texts contain all tokens.
func (w *testEnv) assertViolation(e explanation, reason string, tokens ...string) {
	w.t.Helper()
	if rule := e.findViolation(reason); rule == nil || rule.Fix == "" ||
		!containsAll(rule.Actual+"\n"+rule.Fix, tokens...) {
		w.t.Errorf("expected a violation of %s with a fix and tokens %q, actual %+v", reason, tokens, e)
	}
}

func (v policyValidation) hasHeldNode(name string) bool {
	return slices.Contains(v.Held, struct{ Node string }{name})
}

// waitForMetric waits until the series at address that start with prefix sum to expected.
func (w *testEnv) waitForMetric(address, prefix string, expected float64) {
	w.WaitFor(fmt.Sprintf("metric %s to be %v", prefix, expected), func() error {
		if _, body := harness.FetchURL(address, "/metrics"); !strings.Contains(body, "\n"+prefix) {
			return fmt.Errorf("no series starts with %q", prefix)
		}
		if actual := harness.SumMetric(address, prefix); actual != expected {
			return fmt.Errorf("actual value %v", actual)
		}
		return nil
	})
}
