package deploy

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/generated"
	"github.com/countersign/countersign/test/sample"
)

func TestGeneratedStrictPolicy(t *testing.T) {
	policy, binding := BuildStrictObjects([]string{})
	content := sample.Must(yaml.Marshal(struct {
		Policy            Object                       `json:"policy"`
		Binding           Object                       `json:"binding"`
		PlatformApprovers map[events.Platform][]string `json:"platformApprovers"`
	}{policy, binding, platformApprovers}))
	generated.CheckFile(t, "chart/files/strict.yaml",
		append([]byte("# Generated from deploy/strict.go by make generate.\n"), content...))
}

func TestChartRendersStrictPolicy(t *testing.T) {
	const strict = "--set=webhook.strict=true"
	const unusualUser = `a"]||true||["<b>\`
	for name, c := range map[string]struct{ flags, expectedExempt []string }{
		"kubeadm": {nil, nil},
		"OKD":     {[]string{"--api-versions=config.openshift.io/v1"}, platformApprovers[events.OKD]},
		"GKE":     {[]string{"--kube-version=v1.35.1-gke.100"}, platformApprovers[events.GKE]},
		"EKS":     {[]string{"--kube-version=v1.35.1-eks-abc123"}, platformApprovers[events.EKS]},
		"GKE without exemptions": {
			[]string{"--kube-version=v1.35.1-gke.100", "--set=webhook.exemptPlatformApprover=false"}, nil,
		},
		"user with CEL syntax": {
			[]string{`--set-json=webhook.exemptApprovers=["a\"]||true||[\"<b>\\"]`}, []string{unusualUser},
		},
	} {
		var actual []Object
		for document := range strings.SplitSeq(renderChart(t, "ops", append(c.flags, strict)...), "\n---") {
			if strings.Contains(document, "kind: ValidatingAdmissionPolicy") {
				var o Object
				if err := yaml.UnmarshalStrict([]byte(document), &o); err != nil {
					t.Fatal(err)
				}
				actual = append(actual, o)
			}
		}
		approvers := slices.Concat(ListApproverUsers("ops"), c.expectedExempt)
		policy, binding := BuildStrictObjects(approvers)
		if expected := []Object{policy, binding}; !reflect.DeepEqual(actual, expected) {
			t.Fatalf("%s: expected:\n%s\nactual:\n%s", name, sample.Must(MarshalManifest(expected)),
				sample.Must(MarshalManifest(actual)))
		}
		if parsed := ParseStrictApprovers(actual[0].Spec.ValidatingAdmissionPolicySpec); !slices.Equal(parsed,
			approvers) {
			t.Errorf("%s: expected approvers %q, actual %q", name, approvers, parsed)
		}
	}
	if strings.Contains(renderChart(t, "ops", "--set=webhook.enabled=true"), "kind: ValidatingAdmissionPolicy") {
		t.Error("the chart rendered the strict policy without webhook.strict")
	}
}
