package events_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/generated"
)

func TestGeneratedStateDiagram(t *testing.T) {
	var diagram strings.Builder
	diagram.WriteString("```mermaid\nstateDiagram-v2\n")
	for _, transition := range events.ListTransitions() {
		label := transition.Type.ShortName()
		if condition := events.JoinReasons(transition.Reasons); condition != "" {
			label += " (" + strings.ReplaceAll(condition, ",", ", ") + ")"
		}
		for _, from := range transition.From {
			source := strings.Replace(from.String(), events.StateNone.String(), "[*]", 1)
			fmt.Fprintf(&diagram, "    %s --> %s: %s\n", source, transition.To, label)
		}
	}
	const path = "../docs/events.md"
	page, err := os.ReadFile(path)
	block := regexp.MustCompile("```mermaid\n[^`]*")
	if err != nil || !block.Match(page) {
		t.Fatalf("read the mermaid block of %s: %v", path, err)
	}
	generated.CheckFile(t, path, block.ReplaceAllLiteral(page, []byte(diagram.String())))
}

func TestTransitionsLeadToLaterStates(t *testing.T) {
	for _, transition := range events.ListTransitions() {
		for _, from := range transition.From {
			if transition.To <= from && transition.Type != events.Decided {
				t.Errorf("%s leads from %s to %s", transition.Type, from, transition.To)
			}
		}
	}
}

func TestStateAcceptsOnlyListedTransitions(t *testing.T) {
	for _, test := range []struct {
		from        events.State
		outcomeType events.Type
		data        events.Data
		accepted    bool
		to          events.State
	}{
		{events.StateNone, events.Approved, events.Data{}, true, events.StateApproved},
		{events.StateApproved, events.Approved, events.Data{}, false, events.StateApproved},
		{events.StateOverdue, events.Issued, events.Data{Kind: events.Serving}, true, events.StateIssued},
		{events.StateApproved, events.Issued, events.Data{Kind: events.Cluster}, true, events.StateIssued},
		{events.StateIssued, events.Failed, events.Data{Reason: events.NeverIssued}, false, events.StateOverdue},
		{events.StateDecided, events.Failed, events.Data{Reason: events.Deleted}, true, events.StateEnded},
		{events.StateOverdue, events.Failed, events.Data{Reason: events.Deleted}, false, events.StateEnded},
		{events.StateNone, events.Throttled, events.Data{}, false, events.StateEnded},
	} {
		outcome := events.New(test.outcomeType, test.data)
		if accepted := test.from.Accepts(&outcome); accepted != test.accepted || outcome.State() != test.to {
			t.Errorf("%s from %s: accepted %t with state %s, expected %t with state %s",
				outcome.DeduplicationKey(), test.from, accepted, outcome.State(), test.accepted, test.to)
		}
	}
}
