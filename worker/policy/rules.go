package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

// Rule is one condition for approval.
type Rule struct {
	Reason events.Reason
	// Effect is the verdict for a request that violates the rule.
	Effect   events.Verdict
	Requires string
	Fix      string

	// notOverridable prevents operators from overriding a hold rule. A deny rule is never overridable.
	notOverridable bool
	// applies is the rule's precondition.
	applies func(*evaluation) bool
	// check returns the violating value as printable text, or "" if the request satisfies the rule.
	check func(*evaluation) string
	// formatFix returns a Fix that is specific to the request. It may be nil.
	formatFix func(*evaluation) string
	// formatValue returns the value that satisfied the rule, for Explain. It may be nil.
	formatValue func(*evaluation) string
	// skipped reports whether check ignored a value because another rule holds it, in which case Explain must not
	// report the rule as met. It may be nil.
	skipped func(*evaluation) bool
}

// IsOverridable reports whether an operator may override the rule.
func (r *Rule) IsOverridable() bool { return r.Effect == events.Hold && !r.notOverridable }

func (r *Rule) getFix(e *evaluation) string {
	if r.formatFix != nil {
		return r.formatFix(e)
	}
	return r.Fix
}

// ListRules returns one rule for each reason, across all request kinds.
func ListRules() []Rule {
	var rules []Rule
	for _, kind := range requestKinds {
		for _, rule := range kind.rules {
			if !slices.ContainsFunc(rules, func(r Rule) bool { return r.Reason == rule.Reason }) {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// findRule returns the rule with the given reason, or nil.
func findRule(reason events.Reason) *Rule {
	for i := range requestKinds {
		if rule := requestKinds[i].findRule(reason); rule != nil {
			return rule
		}
	}
	return nil
}

// GetGeneralFix returns the request-independent fix of the rule with the given reason.
func GetGeneralFix(reason events.Reason) (fix string, found bool) {
	if rule := findRule(reason); rule != nil {
		return rule.Fix, true
	}
	return "", false
}

// IsDenyReason reports whether reason belongs to a deny rule. Deny rules read only the request, never the facts.
func IsDenyReason(reason events.Reason) bool {
	rule := findRule(reason)
	return rule != nil && rule.Effect == events.Deny
}

// ParseOverride returns the reason of the overridable rule called name, ignoring case.
func ParseOverride(name string) (events.Reason, error) {
	var overridable []events.Reason
	for _, rule := range ListRules() {
		switch matches := strings.EqualFold(name, string(rule.Reason)); {
		case matches && rule.IsOverridable():
			return rule.Reason, nil
		case matches:
			return "", fmt.Errorf("rule %s cannot be overridden", rule.Reason)
		case rule.IsOverridable():
			overridable = append(overridable, rule.Reason)
		}
	}
	return "", fmt.Errorf("unknown rule %q: expected one of %s", name, events.JoinReasons(overridable))
}

// nameCheck checks one requested name. It returns the violating value as printable text, or "" if the name passes.
type nameCheck func(e *evaluation, name string) string

// checkEachName returns a Rule.check that applies check to every requested name.
func checkEachName(check nameCheck) func(*evaluation) string {
	return func(e *evaluation) string {
		var violations []string
		for _, name := range e.names {
			if violation := check(e, name); violation != "" {
				violations = append(violations, violation)
			}
		}
		return formatList(violations)
	}
}

// skipIfViolated returns a Rule.skipped that reports whether any of checks finds a violation.
func skipIfViolated(checks ...func(*evaluation) string) func(*evaluation) bool {
	return func(e *evaluation) bool {
		return slices.ContainsFunc(checks, func(check func(*evaluation) string) bool { return check(e) != "" })
	}
}
