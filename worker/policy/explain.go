package policy

import "github.com/countersign/countersign/events"

// Result is the result of one rule in a decision.
type Result struct {
	Reason   events.Reason `json:"reason"`
	Result   string        `json:"result"` // "met", "lifted", "hold" or "deny"
	Requires string        `json:"requires"`
	Actual   string        `json:"seen,omitempty"`
	Fix      string        `json:"mend,omitempty"`
}

// The Result values of a satisfied rule, and of a violated rule that an operator overrode.
const (
	Met        = "met"
	Overridden = "lifted"
)

// Explain is like Decide, and also returns the result of every applicable rule.
func Explain(in *events.Inputs, p *Policy) (Decision, []Result) {
	e := newEvaluation(in, p)
	var results []Result
	decision := e.applyRules(func(rule *Rule, violation string) {
		result := Result{Reason: rule.Reason, Result: Met, Requires: rule.Requires, Actual: violation}
		switch {
		case violation == "" && rule.skipped != nil && rule.skipped(e):
			return
		case violation == "" && rule.formatValue != nil:
			result.Actual = rule.formatValue(e)
		case violation == "":
		case e.isOverridden(rule.Reason) && rule.IsOverridable():
			result.Result = Overridden
		default:
			result.Result = string(rule.Effect)
			result.Fix = rule.getFix(e)
		}
		results = append(results, result)
	})
	return decision, results
}
