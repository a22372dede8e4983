// Package policy implements the decision: a pure function from a request, its facts and a policy to a verdict. It does
// no I/O and reads no clock, so the worker, explain and replay compute the same verdict from the same inputs.
package policy

import (
	"strings"

	"github.com/countersign/countersign/events"
)

// Decision is a verdict, with one finding for each violated rule.
type Decision struct {
	Kind     events.Kind
	Verdict  events.Verdict
	Findings []events.Finding
	// Override is the operator's override, or nil if it suppressed no violation.
	Override *events.Override
}

// Decide evaluates a request. The verdict is Deny if any deny rule is violated, otherwise Hold if any hold rule is.
func Decide(in *events.Inputs, p *Policy) Decision {
	return newEvaluation(in, p).applyRules(func(*Rule, string) {})
}

// applyRules calls observe for each applicable rule, with the violating value or "".
func (e *evaluation) applyRules(observe func(rule *Rule, violation string)) Decision {
	if e.kind.Kind == "" {
		return Decision{Verdict: events.Ignore}
	}
	decision := Decision{Kind: e.kind.Kind, Verdict: events.Approve}
	for i := range e.kind.rules {
		rule := &e.kind.rules[i]
		if !rule.applies(e) {
			continue
		}
		violation := rule.check(e)
		observe(rule, violation)
		switch {
		case violation == "":
		case e.isOverridden(rule.Reason) && rule.IsOverridable():
			decision.Override = e.facts.Override
		default:
			finding := events.Finding{Reason: rule.Reason, Actual: violation, Fix: rule.getFix(e)}
			decision.Findings = append(decision.Findings, finding)
			if decision.Verdict != events.Deny {
				decision.Verdict = rule.Effect
			}
		}
	}
	return decision
}

// Reasons returns the reason of each finding, in rule order.
func (d Decision) Reasons() []events.Reason {
	var reasons []events.Reason
	for _, finding := range d.Findings {
		reasons = append(reasons, finding.Reason)
	}
	return reasons
}

// FormatFindings formats findings as one line, with the reason, violating value and fix of each.
func FormatFindings(findings []events.Finding) string {
	parts := make([]string, len(findings))
	for i, finding := range findings {
		parts[i] = string(finding.Reason) + ": " + finding.Actual + " (" + finding.Fix + ")"
	}
	return strings.Join(parts, "; ")
}
