package deploy

import (
	"encoding/json"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// StrictPolicy is the name of strict mode's ValidatingAdmissionPolicy and of its binding.
const StrictPolicy = "countersign-strict"

// platformApprovers has the user of each platform's own approver of bootstrap CSRs. Those platforms replace nodes
// without an operator, including the nodes that Countersign runs on, so the strict policy exempts that user by default.
var platformApprovers = map[events.Platform][]string{
	events.OKD: {kube.FormatServiceAccountUser("openshift-cluster-machine-approver", "machine-approver-sa")},
	events.GKE: {"system:gcp-controller-manager"},
	events.EKS: {"eks:certificate-controller"},
}

// ListPlatformApprovers returns the users that the strict policy exempts by default on platform.
func ListPlatformApprovers(platform events.Platform) []string {
	return slices.Clone(platformApprovers[platform])
}

// ListApproverUsers returns the users of the service accounts in namespace that approve CSRs.
func ListApproverUsers(namespace string) []string {
	return []string{
		kube.FormatServiceAccountUser(namespace, AllInOne), kube.FormatServiceAccountUser(namespace, Worker),
	}
}

// BuildStrictObjects returns the strict policy and its binding. Under them, only the users in approvers, or a user with
// the verb override on the signer, can approve a kubelet client CSR whose requester is not a node.
//
// Every field that the API server would default is set, so that a stored spec equals the one that is returned here.
func BuildStrictObjects(approvers []string) (policy, binding Object) {
	approverList, _ := json.Marshal(approvers) // a JSON array of strings is also a CEL list literal
	policy = newAdmissionObject("ValidatingAdmissionPolicy")
	policy.Spec.ValidatingAdmissionPolicySpec = buildStrictPolicySpec(string(approverList))
	binding = newAdmissionObject("ValidatingAdmissionPolicyBinding")
	binding.Spec.ValidatingAdmissionPolicyBindingSpec = &registrationv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: StrictPolicy, ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny},
	}
	return policy, binding
}

// ParseStrictApprovers returns the approvers that spec was built with, or nil if it has no such list.
func ParseStrictApprovers(spec *registrationv1.ValidatingAdmissionPolicySpec) []string {
	var approvers []string
	if len(spec.Variables) == 0 || json.Unmarshal([]byte(spec.Variables[0].Expression), &approvers) != nil {
		return nil
	}
	return approvers
}

func newAdmissionObject(kind string) Object {
	o := NewObject(kind, "", StrictPolicy)
	o.APIVersion = registrationv1.SchemeGroupVersion.String()
	return o
}

func buildStrictPolicySpec(approverList string) *registrationv1.ValidatingAdmissionPolicySpec {
	const isApproved = ".?status.?conditions.orValue([]).exists(c, c.type == 'Approved')"
	return &registrationv1.ValidatingAdmissionPolicySpec{
		FailurePolicy: new(registrationv1.Fail),
		MatchConstraints: &registrationv1.MatchResources{
			MatchPolicy:       new(registrationv1.Equivalent),
			NamespaceSelector: &metav1.LabelSelector{},
			ObjectSelector:    &metav1.LabelSelector{},
			ResourceRules: []registrationv1.NamedRuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Update},
				APIGroups:  []string{certv1.GroupName}, APIVersions: []string{"*"},
				Resources: []string{csrResource + "/approval"}, Scope: new(registrationv1.AllScopes),
			}},
		},
		MatchConditions: []registrationv1.MatchCondition{{
			Name:       "kubelet-client-signer",
			Expression: fmt.Sprintf("oldObject.spec.signerName == '%s'", certv1.KubeAPIServerClientKubeletSignerName),
		}, {
			Name: "requester-is-not-a-node",
			Expression: "!(oldObject.spec.?username.orValue('').startsWith('" + events.NodePrefix + "') && " +
				"'system:nodes' in oldObject.spec.?groups.orValue([]))",
		}, {
			Name:       "adds-approved-condition",
			Expression: "object" + isApproved + " && !oldObject" + isApproved,
		}},
		Variables: []registrationv1.Variable{{Name: "approvers", Expression: approverList}},
		Validations: []registrationv1.Validation{{
			Expression: "request.userInfo.username in variables.approvers || authorizer.group('" + certv1.GroupName +
				"').resource('signers').name(oldObject.spec.signerName).check('override').allowed() || " +
				"authorizer.group('" + certv1.GroupName +
				"').resource('signers').name('kubernetes.io/*').check('override').allowed()",
			Reason: new(metav1.StatusReasonForbidden),
			Message: "only Countersign, or a user with the verb override on the signer, may approve a kubelet's " +
				"bootstrap or recovery request",
		}},
	}
}
