package deploy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authzv1 "k8s.io/api/authorization/v1"

	"github.com/countersign/countersign/events/kube"
)

// ListPermissions expands g into one access review's attributes for each verb and resource name.
func (g Grant) ListPermissions() []authzv1.ResourceAttributes {
	resource, subresource, _ := strings.Cut(g.Resources[0], "/")
	names := g.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	var permissions []authzv1.ResourceAttributes
	for _, verb := range g.Verbs {
		for _, name := range names {
			permissions = append(permissions, authzv1.ResourceAttributes{
				Namespace: g.Namespace, Verb: verb, Group: g.APIGroups[0], Resource: resource, Subresource: subresource,
				Name: name,
			})
		}
	}
	return permissions
}

// String formats g as an RBAC rule in YAML flow style.
func (g Grant) String() string {
	text := fmt.Sprintf("{apiGroups: [%q], resources: [%s], ", strings.Join(g.APIGroups, ", "),
		strings.Join(g.Resources, ", "))
	if len(g.NonResourceURLs) > 0 {
		text = "{nonResourceURLs: [" + strings.Join(g.NonResourceURLs, ", ") + "], "
	}
	if len(g.ResourceNames) > 0 {
		text += "resourceNames: [" + strings.Join(g.ResourceNames, ", ") + "], "
	}
	text += "verbs: [" + strings.Join(g.Verbs, ", ") + "]}"
	if g.Namespace != "" {
		text += " in namespace " + g.Namespace
	}
	return text
}

// FindMissingGrants returns, formatted as rules, the grants for which isAllowed denies at least one permission.
func FindMissingGrants(
	ctx context.Context, grants []Grant, isAllowed func(context.Context, authzv1.ResourceAttributes) (bool, error),
) ([]string, error) {
	missing := make([]string, len(grants))
	var group errgroup.Group
	for i, grant := range grants {
		group.Go(func() error {
			for _, permission := range grant.ListPermissions() {
				if allowed, err := isAllowed(ctx, permission); err != nil || !allowed {
					missing[i] = grant.String()
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(missing, func(rule string) bool { return rule == "" }), err
}

// RequiredGrants returns the grants that must be present at startup. If dryRun is true, it omits the mutating grants.
func (a Account) RequiredGrants(dryRun bool) []Grant {
	return slices.DeleteFunc(slices.Clone(a.Grants), func(g Grant) bool { return g.Optional || g.Mutating && dryRun })
}

// RequireGrants returns an error that lists each rule in grants for which client, authenticated as user, is not
// authorized.
func RequireGrants(ctx context.Context, client *kube.Client, user string, grants []Grant) error {
	missing, err := FindMissingGrants(ctx, grants, client.IsAuthorized)
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("%s is missing RBAC permissions: grant %s (countersign rbac prints the complete roles)",
			user, strings.Join(missing, " and "))
	}
	return err
}

// EvaluationGrants returns the grants that are required to evaluate a CSR without approving or denying it.
func EvaluationGrants() []Grant {
	return Account{Grants: buildEvaluationGrants(Options{})}.RequiredGrants(true)
}
