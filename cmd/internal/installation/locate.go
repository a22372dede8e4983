package installation

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

// Namespace is the value of the -n flag.
type Namespace struct {
	Name string
	// Given is true if the user specified Name, and false if Name is the default.
	Given bool
}

// Location is the namespace and the accounts of an installation.
type Location struct {
	Namespace string
	// Bound lists the namespaces of the accounts that may approve. It is unknown if Forbidden is true.
	Bound     []string
	Forbidden bool
	// Accounts lists the usernames of the accounts that may approve.
	Accounts []string
}

// LocateInstallation finds the installation's namespace, unless -n is set. It uses the ClusterRoleBindings, which only
// an administrator can create. Any user could label a pod or create a ConfigMap in their own namespace.
func LocateInstallation(ctx context.Context, client *kube.Client, namespace Namespace) (Location, error) {
	l := Location{Namespace: namespace.Name}
	for _, name := range deploy.ApproverRoles() {
		binding, err := kube.GetJSON[rbacv1.ClusterRoleBinding](ctx, client,
			"/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", name)
		l.Forbidden = l.Forbidden || apierrors.IsForbidden(err)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return l, client.WrapError(err)
		}
		for _, subject := range binding.Subjects {
			l.Accounts = append(l.Accounts, kube.FormatServiceAccountUser(subject.Namespace, subject.Name))
			if subject.Kind == rbacv1.ServiceAccountKind && !slices.Contains(l.Bound, subject.Namespace) {
				l.Bound = append(l.Bound, subject.Namespace)
			}
		}
	}
	switch {
	case namespace.Given || len(l.Bound) == 0:
	case len(l.Bound) == 1:
		l.Namespace = l.Bound[0]
	default:
		return l, fmt.Errorf("found installations in namespaces %s: pass -n", strings.Join(l.Bound, " and "))
	}
	return l, nil
}
