package policy_test

import (
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy"
)

func TestKindProbeMatchesStateMachine(t *testing.T) {
	for _, kind := range policy.ListKinds() {
		issued := events.New(events.Issued, events.Data{Kind: kind.Kind})
		isVerified := issued.State().Accepts(&events.Outcome{Type: events.Verified})
		if isVerified != (kind.Probe != "") {
			t.Errorf("kind %s has probe %q, but its state after issuance is %s", kind.Kind, kind.Probe, issued.State())
		}
	}
}

func TestServingRequestIsLeftToPlatformApprover(t *testing.T) {
	for platform, expected := range map[events.Platform]string{
		events.GKE: "hold LeftToPlatform", events.EKS: "hold LeftToPlatform", events.AKS: "hold LeftToPlatform",
		events.OKD: "approve", "": "approve",
	} {
		in := newInputs(node.NewServingRequest(), node)
		in.Facts.Platform = platform
		assertDefaultDecision(t, string(platform), in, expected)
	}
}
