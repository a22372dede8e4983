// Package deploy defines Countersign's service accounts and their RBAC permissions. The chart's roles, the rbac command
// and the permission check at startup all derive from these definitions.
package deploy

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Account is a service account with its role.
type Account struct {
	Name, Namespace string
	// Role is the name of the account's ClusterRole, of its Role in each namespace, and of their bindings.
	Role   string
	Grants []Grant
}

// Grant is one rule of a role.
type Grant struct {
	rbacv1.PolicyRule
	Namespace string // empty for a cluster-scoped grant
	// Mutating is true if the grant is used only to modify the cluster, so that a dry run does not require it.
	Mutating bool
	// Optional is true if the caller handles a Forbidden response, so that startup does not require the grant.
	Optional bool
}

// Registry maps each account to its role.
type Registry struct{ accounts []Account }

// registerAccount adds a. It rejects a duplicate name or role, which would extend another account's permissions.
func (r *Registry) registerAccount(a Account) error {
	for _, other := range r.accounts {
		if other.Name == a.Name {
			return fmt.Errorf("account %q is already registered", a.Name)
		}
		if other.Role == a.Role {
			return fmt.Errorf("role %q is already registered for account %q", a.Role, other.Name)
		}
	}
	r.accounts = append(r.accounts, a)
	slices.SortFunc(r.accounts, func(a, b Account) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

// LookupAccount returns the account with the given name.
func (r *Registry) LookupAccount(name string) (Account, error) {
	var names []string
	for _, a := range r.accounts {
		if a.Name == name {
			return a, nil
		}
		names = append(names, a.Name)
	}
	return Account{}, fmt.Errorf("unknown account %q: expected one of %s", name, strings.Join(names, ", "))
}

// ListAccounts returns the accounts, sorted by name.
func (r *Registry) ListAccounts() []Account { return slices.Clone(r.accounts) }
