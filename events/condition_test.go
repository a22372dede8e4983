package events_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/countersign/countersign/events"
)

const (
	approvalHeader      = `Countersign, run by "alice", approved this serving request`
	denialHeader        = `Countersign, run by "alice", denied this serving request`
	legacyUninitialized = ", before its cloud provider had initialized the Node"
)

func newApproval(uninitialized bool, override *events.Override) events.ConditionMessage {
	return events.ConditionMessage{
		User: "alice", Verdict: events.Approve, Kind: events.Serving, Uninitialized: uninitialized, Override: override,
	}
}

func newDenial(detail string) events.ConditionMessage {
	return events.ConditionMessage{User: "alice", Verdict: events.Deny, Kind: events.Serving, Detail: detail}
}

func assertParsesTo(t *testing.T, text string, expected events.ConditionMessage) {
	t.Helper()
	if actual, ok := events.ParseConditionMessage(expected.Reason(), text); !ok ||
		!reflect.DeepEqual(actual, expected) {
		t.Errorf("parse %q: actual %#v with override %+v, expected %#v with override %+v",
			text, actual, actual.Override, expected, expected.Override)
	}
}

var twoRuleOverride = &events.Override{Reason: "UnrelatedName", Also: []events.Reason{"UnprovenName"}, Why: "a VIP"}

func TestConditionMessageMatchesGoldenText(t *testing.T) {
	for expected, message := range map[string]events.ConditionMessage{
		approvalHeader: newApproval(false, nil),
		approvalHeader + `; uninitialized="true"; override="UnrelatedName,UnprovenName"; why="a VIP"`: newApproval(
			true, twoRuleOverride),
		denialHeader + `; detail="WeakKey: ECDSA P-224"`: newDenial("WeakKey: ECDSA P-224"),
	} {
		if actual := message.String(); actual != expected {
			t.Errorf("actual %s, expected %s", actual, expected)
		}
		assertParsesTo(t, expected, message)
	}
}

func TestParseConditionMessageAcceptsLegacyFormat(t *testing.T) {
	const override = ", overriding UnrelatedName,UnprovenName: a VIP"
	assertParsesTo(t, approvalHeader+legacyUninitialized, newApproval(true, nil))
	assertParsesTo(t, approvalHeader+override, newApproval(false, twoRuleOverride))
	assertParsesTo(t, approvalHeader+override+legacyUninitialized, newApproval(true, twoRuleOverride))
	assertParsesTo(t, denialHeader+": NoNames: none"+override, newDenial("NoNames: none"+override))
}

func TestParseConditionMessageIgnoresUnknownFields(t *testing.T) {
	assertParsesTo(t, approvalHeader+`; future="x"; uninitialized="true"`, newApproval(true, nil))
}

func TestParseConditionMessageAcceptsTruncatedText(t *testing.T) {
	text := newApproval(true, &events.Override{Reason: "UnrelatedName", Why: strings.Repeat("x", 100)}).String()
	assertParsesTo(t, events.Truncate(text, len(text)-98),
		newApproval(true, &events.Override{Reason: "UnrelatedName", Why: "xxx…"}))
}

func TestParseConditionMessageRejectsOtherApprovers(t *testing.T) {
	for reason, text := range map[string]string{
		"KubectlApprove":      approvalHeader + `; uninitialized="true"`,
		events.DeniedReason:   approvalHeader,
		events.ApprovedReason: "Auto approving kubelet client certificate after SubjectAccessReview.",
	} {
		if actual, ok := events.ParseConditionMessage(reason, text); ok || actual != (events.ConditionMessage{}) {
			t.Errorf("reason %s, message %q: actual %#v, expected the zero value", reason, text, actual)
		}
	}
}

func TestOutcomeOverrideExcludesUninitializedSuffix(t *testing.T) {
	outcome := events.New(events.Approved, events.Data{
		Reason:  events.ApprovedReason,
		Message: approvalHeader + ", overriding UnrelatedName: a VIP" + legacyUninitialized,
	})
	if actual := outcome.Override(); actual == nil || actual.Why != "a VIP" {
		t.Errorf("actual %+v, expected why %q", actual, "a VIP")
	}
}

// Free text round-trips unchanged, so it cannot forge a field.
func FuzzConditionMessage(f *testing.F) {
	for _, text := range []string{
		"", `"; uninitialized="true`, `\"; override="NodeIsLive`, legacyUninitialized, `x\`, "a\n\x1b[2J\xff",
		`x", approved this bootstrap request; why="`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, message := range []events.ConditionMessage{
			newApproval(false, &events.Override{Reason: "UnrelatedName", Why: text}), newDenial(text),
		} {
			message.User = text
			assertParsesTo(t, message.String(), message)
			if events.QuoteUnprintable(message.String()) != message.String() {
				t.Errorf("message %q is not printable", message)
			}
		}
	})
}
