package events

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// The reasons of the Approved and Denied conditions that Countersign sets.
const (
	ApprovedReason = "CountersignApproved"
	DeniedReason   = "CountersignDenied"
)

// AutoApprovedReason is the condition reason of approvals by kube-controller-manager, GKE and EKS.
const AutoApprovedReason = "AutoApproved"

// IsCountersignReason reports whether reason is that of a condition set by Countersign.
func IsCountersignReason(reason string) bool {
	return reason == ApprovedReason || reason == DeniedReason
}

// ConditionMessage is the message of an Approved or Denied condition set by Countersign. It carries facts from the
// approving process to every other process through the API server, where neither a kubelet nor a NATS client can
// modify them. The text is a fixed header, followed by optional fields whose values are quoted Go strings:
//
//	Countersign, run by "alice", approved this serving request; override="UnrelatedName"; why="load balancer"
type ConditionMessage struct {
	User    string  // the user that Countersign ran as
	Verdict Verdict // Approve or Deny
	Kind    Kind
	// Uninitialized is true if the Node had a cloud provider's uninitialized taint at approval.
	Uninitialized bool
	Override      *Override
	// Detail describes the violations that caused a denial.
	Detail string
}

// conditionField is an optional field of a ConditionMessage. The field is omitted if format returns "".
type conditionField struct {
	key    string
	format func(*ConditionMessage) string
	parse  func(m *ConditionMessage, value string)
}

// conditionFields lists the fields in output order. Free text comes last, because outcomes truncate long messages.
var conditionFields = []conditionField{{
	key: "uninitialized",
	format: func(m *ConditionMessage) string {
		if !m.Uninitialized {
			return ""
		}
		return "true"
	},
	parse: func(m *ConditionMessage, value string) { m.Uninitialized = value == "true" },
}, {
	key: "override",
	format: func(m *ConditionMessage) string {
		if m.Override == nil {
			return ""
		}
		return JoinReasons(m.Override.Reasons())
	},
	parse: func(m *ConditionMessage, value string) { m.Override = parseOverrideReasons(value) },
}, {
	key: "why",
	format: func(m *ConditionMessage) string {
		if m.Override == nil {
			return ""
		}
		return m.Override.Why
	},
	parse: func(m *ConditionMessage, value string) {
		if m.Override != nil {
			m.Override.Why = value
		}
	},
}, {
	key:    "detail",
	format: func(m *ConditionMessage) string { return m.Detail },
	parse:  func(m *ConditionMessage, value string) { m.Detail = value },
}}

// Reason returns the condition reason that corresponds to m.Verdict.
func (m ConditionMessage) Reason() string {
	if m.Verdict == Deny {
		return DeniedReason
	}
	return ApprovedReason
}

// String returns the message text, which contains only printable characters.
func (m ConditionMessage) String() string {
	verb := "approved"
	if m.Verdict == Deny {
		verb = "denied"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Countersign, run by %q, %s this %s request", m.User, verb, m.Kind)
	for _, field := range conditionFields {
		if value := field.format(&m); value != "" {
			fmt.Fprintf(&text, "; %s=%q", field.key, value)
		}
	}
	return text.String()
}

var (
	conditionHeaderPattern = regexp.MustCompile(
		`^Countersign, run by ("(?:[^"\\]|\\.)*"), (approved|denied) this (\w+) request`)
	// The closing quote is optional at the end of the text, to accept a truncated message.
	conditionFieldPattern = regexp.MustCompile(`^; (\w+)="((?:[^"\\]|\\.)*)(?:"|$)`)
	legacyOverridePattern = regexp.MustCompile(`(?s)^, overriding ([A-Za-z,]+): (.*)$`)
)

// ParseConditionMessage parses the message of a condition with the given reason. It returns the zero value and false
// if Countersign did not set the condition. Unknown fields are ignored, so that a later version can add fields.
func ParseConditionMessage(reason, text string) (ConditionMessage, bool) {
	header := conditionHeaderPattern.FindStringSubmatch(text)
	if header == nil {
		return ConditionMessage{}, false
	}
	user, err := strconv.Unquote(header[1])
	message := ConditionMessage{User: user, Verdict: Approve, Kind: Kind(header[3])}
	if header[2] == "denied" {
		message.Verdict = Deny
	}
	if err != nil || reason != message.Reason() {
		return ConditionMessage{}, false
	}
	if body := text[len(header[0]):]; strings.HasPrefix(body, ";") {
		message.parseFields(body)
	} else {
		message.parseLegacyBody(body)
	}
	return message, true
}

func (m *ConditionMessage) parseFields(body string) {
	for {
		match := conditionFieldPattern.FindStringSubmatch(body)
		if match == nil {
			return
		}
		body = body[len(match[0]):]
		value, err := strconv.Unquote(`"` + match[2] + `"`)
		if err != nil { // truncated inside an escape sequence
			value = match[2]
		}
		for _, field := range conditionFields {
			if field.key == match[1] {
				field.parse(m, value)
			}
		}
	}
}

// parseLegacyBody parses the unquoted format that stored outcomes and existing CSRs contain.
func (m *ConditionMessage) parseLegacyBody(body string) {
	if m.Verdict == Deny {
		m.Detail = strings.TrimPrefix(body, ": ")
		return
	}
	body, m.Uninitialized = strings.CutSuffix(body, ", before its cloud provider had initialized the Node")
	if match := legacyOverridePattern.FindStringSubmatch(body); match != nil {
		m.Override = parseOverrideReasons(match[1])
		m.Override.Why = match[2]
	}
}

// parseOverrideReasons is the inverse of JoinReasons(override.Reasons()).
func parseOverrideReasons(text string) *Override {
	names := strings.Split(text, ",")
	override := &Override{Reason: Reason(names[0])}
	for _, name := range names[1:] {
		override.Also = append(override.Also, Reason(name))
	}
	return override
}
