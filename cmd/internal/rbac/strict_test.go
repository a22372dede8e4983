package rbac

import (
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
)

func TestStrictStatusDetectsWeakenedPolicy(t *testing.T) {
	type objects struct {
		policy  *registrationv1.ValidatingAdmissionPolicy
		binding *registrationv1.ValidatingAdmissionPolicyBinding
	}
	for name, c := range map[string]struct {
		change         func(*objects)
		expectedDefect string
	}{
		"unchanged":  {func(*objects) {}, ""},
		"no policy":  {func(o *objects) { o.policy = nil }, "Policy countersign-strict does not exist"},
		"no binding": {func(o *objects) { o.binding = nil }, "Binding countersign-strict does not exist"},
		"audit only": {
			func(o *objects) { o.binding.Spec.ValidationActions[0] = registrationv1.Audit },
			"Binding countersign-strict differs",
		},
		"binding with a selector": {func(o *objects) {
			o.binding.Spec.MatchResources = &registrationv1.MatchResources{
				ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}},
			}
		}, "Binding countersign-strict differs"},
		"validation always passes": {
			func(o *objects) { o.policy.Spec.Validations[0].Expression = "true" }, "Policy countersign-strict differs",
		},
		"approvers are not a literal": {
			func(o *objects) { o.policy.Spec.Variables[0].Expression = "[request.userInfo.username]" },
			"Policy countersign-strict differs",
		},
		"kube-controller-manager is exempt": {
			func(o *objects) { o.policy.Spec.Variables[0].Expression = `["system:kube-controller-manager"]` },
			"exempts kube-controller-manager",
		},
	} {
		policy, binding := deploy.BuildStrictObjects(deploy.ListApproverUsers("kube-system"))
		o := objects{
			&registrationv1.ValidatingAdmissionPolicy{Spec: *policy.Spec.ValidatingAdmissionPolicySpec},
			&registrationv1.ValidatingAdmissionPolicyBinding{Spec: *binding.Spec.ValidatingAdmissionPolicyBindingSpec},
		}
		c.change(&o)
		actual := evaluateStrictObjects(o.policy, o.binding)
		if actual.IsEnforced() != (c.expectedDefect == "") || !strings.Contains(actual.Defect, c.expectedDefect) {
			t.Errorf("%s: expected defect %q, actual %+v", name, c.expectedDefect, actual)
		}
	}
}
