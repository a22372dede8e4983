package policy_test

import (
	"slices"
	"testing"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

func TestEveryKubeletKindHasBlockRule(t *testing.T) {
	for _, kind := range policy.ListKinds() {
		if kind.Signer != certv1.KubeAPIServerClientSignerName && !kind.HasRule(policy.ReasonNodeBlocked) {
			t.Errorf("kind %s has no rule %s", kind.Kind, policy.ReasonNodeBlocked)
		}
	}
}

func TestBlockRuleIgnoresOverride(t *testing.T) {
	if _, err := policy.ParseOverride(string(policy.ReasonNodeBlocked)); err == nil {
		t.Errorf("expected an error for an override of %s", policy.ReasonNodeBlocked)
	}
	for _, request := range []sample.Request{
		node.NewServingRequest(), node.NewRenewalRequest(), node.NewBootstrapRequest(),
	} {
		in := newInputs(request, node)
		in.Facts.Named = true
		in.Facts.Override = &events.Override{Reason: policy.ReasonNodeBlocked, Why: "forced"}
		in.Facts.Block = &events.BlockAction{User: "alice", Why: "stolen"}
		actual := policy.Decide(in, policy.NewDefault())
		if actual.Verdict != events.Hold || !slices.Contains(actual.Reasons(), policy.ReasonNodeBlocked) {
			t.Errorf("%s: expected a hold for NodeBlocked, actual %s %s", actual.Kind, actual.Verdict, actual.Reasons())
		}
	}
}
