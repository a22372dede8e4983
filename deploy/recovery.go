package deploy

import (
	certv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/countersign/countersign/worker/policy"
)

// RecoveryRole is the name of the ClusterRole of all recovery tokens, and of its binding.
const RecoveryRole = "countersign:recovery"

// BuildRecoveryObjects returns the role and the binding that let a recovery token create a CSR and wait for its
// certificate.
func BuildRecoveryObjects() []Object {
	role := NewObject("ClusterRole", "", RecoveryRole)
	role.Rules = []rbacv1.PolicyRule{newGrant(certv1.GroupName, csrResource, "create", "get", "list",
		"watch").PolicyRule}
	binding := NewObject("ClusterRoleBinding", "", RecoveryRole)
	binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: RecoveryRole}
	binding.Subjects = []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind,
		Name: policy.RecoveryGroup}}
	return []Object{role, binding}
}
