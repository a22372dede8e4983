package rbac

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

// controllerManagerUsers are the users with which kube-controller-manager approves CSRs, with and without
// --use-service-account-credentials.
var controllerManagerUsers = []string{
	kube.FormatServiceAccountUser(metav1.NamespaceSystem, "certificate-controller"), "system:kube-controller-manager",
}

// StrictStatus is the state of the strict admission policy in a cluster.
type StrictStatus struct {
	// Installed is true if the policy or its binding exists.
	Installed bool
	// Defect is the reason that the policy does not stop kube-controller-manager, or "" if it does.
	Defect string
	// Approvers are the users that the policy exempts.
	Approvers []string
}

// IsEnforced reports whether the API server rejects kube-controller-manager's approval of a bootstrap or recovery CSR.
func (s StrictStatus) IsEnforced() bool { return s.Installed && s.Defect == "" }

// GetStrictStatus compares the cluster's strict policy and binding with those that package deploy defines.
func GetStrictStatus(ctx context.Context, client *kube.Client) (StrictStatus, error) {
	policy, policyErr := client.AdmissionPolicies().Get(ctx, deploy.StrictPolicy, metav1.GetOptions{})
	if apierrors.IsNotFound(policyErr) {
		policy, policyErr = nil, nil
	}
	binding, bindingErr := client.AdmissionPolicyBindings().Get(ctx, deploy.StrictPolicy, metav1.GetOptions{})
	if apierrors.IsNotFound(bindingErr) {
		binding, bindingErr = nil, nil
	}
	if err := cmp.Or(policyErr, bindingErr); err != nil {
		return StrictStatus{}, fmt.Errorf("get admission policy %q: %w", deploy.StrictPolicy, client.WrapError(err))
	}
	return evaluateStrictObjects(policy, binding), nil
}

// evaluateStrictObjects returns the status of policy and binding, each of which is nil if it does not exist.
func evaluateStrictObjects(
	policy *registrationv1.ValidatingAdmissionPolicy, binding *registrationv1.ValidatingAdmissionPolicyBinding,
) StrictStatus {
	const (
		policyName  = "ValidatingAdmissionPolicy " + deploy.StrictPolicy
		bindingName = "ValidatingAdmissionPolicyBinding " + deploy.StrictPolicy
	)
	status := StrictStatus{Installed: policy != nil || binding != nil}
	if policy == nil {
		status.Defect = policyName + " does not exist"
		return status
	}
	status.Approvers = deploy.ParseStrictApprovers(&policy.Spec)
	expectedPolicy, expectedBinding := deploy.BuildStrictObjects(status.Approvers)
	isControllerManager := func(user string) bool { return slices.Contains(controllerManagerUsers, user) }
	switch {
	case binding == nil:
		status.Defect = bindingName + " does not exist"
	case !equality.Semantic.DeepEqual(&policy.Spec, expectedPolicy.Spec.ValidatingAdmissionPolicySpec):
		status.Defect = policyName + " differs from this version's definition"
	case !equality.Semantic.DeepEqual(&binding.Spec, expectedBinding.Spec.ValidatingAdmissionPolicyBindingSpec):
		status.Defect = bindingName + " differs from this version's definition"
	case slices.ContainsFunc(status.Approvers, isControllerManager):
		status.Defect = policyName + " exempts kube-controller-manager"
	}
	return status
}
