package kube

import (
	"context"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Subject is the user whose permissions a SubjectAccessReview checks.
type Subject struct {
	Client *Client
	authnv1.UserInfo
}

// IsAuthorized reports whether the subject is authorized for access.
func (s Subject) IsAuthorized(ctx context.Context, access authzv1.ResourceAttributes) (bool, error) {
	status, err := s.ReviewAccess(ctx, access)
	return status.Allowed, err
}

// ReviewAccess creates a SubjectAccessReview for access, and returns its status.
func (s Subject) ReviewAccess(
	ctx context.Context, access authzv1.ResourceAttributes,
) (authzv1.SubjectAccessReviewStatus, error) {
	review := &authzv1.SubjectAccessReview{Spec: authzv1.SubjectAccessReviewSpec{
		User: s.Username, UID: s.UID, Groups: s.Groups, ResourceAttributes: &access,
		Extra: make(map[string]authzv1.ExtraValue, len(s.Extra)),
	}}
	for key, values := range s.Extra {
		review.Spec.Extra[key] = authzv1.ExtraValue(values)
	}
	api := newTypedClient[authzv1.SubjectAccessReview](s.Client.groups[authzv1.GroupName], "subjectaccessreviews", "")
	review, err := api.Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return authzv1.SubjectAccessReviewStatus{}, err
	}
	return review.Status, nil
}

// FormatServiceAccountUser returns the username of a service account.
func FormatServiceAccountUser(namespace, name string) string {
	return "system:serviceaccount:" + namespace + ":" + name
}

// NewServiceAccountSubject returns the Subject for a service account.
func (c *Client) NewServiceAccountSubject(namespace, name string) Subject {
	return Subject{c, authnv1.UserInfo{
		Username: FormatServiceAccountUser(namespace, name),
		Groups:   []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"},
	}}
}

// IsAuthorizedForSigner checks verb on signer and then on the wildcard kubernetes.io/*, as the API server's
// admission plugin does.
func IsAuthorizedForSigner(
	ctx context.Context, isAllowed func(context.Context, authzv1.ResourceAttributes) (bool, error), verb, signer string,
) (allowed bool, err error) {
	for _, name := range []string{signer, "kubernetes.io/*"} {
		access := authzv1.ResourceAttributes{Verb: verb, Group: certv1.GroupName, Resource: "signers", Name: name}
		if allowed, err = isAllowed(ctx, access); allowed || err != nil {
			break
		}
	}
	return allowed, err
}

// IsAuthorized reports whether the client's own user is authorized for access.
func (c *Client) IsAuthorized(ctx context.Context, access authzv1.ResourceAttributes) (bool, error) {
	review := &authzv1.SelfSubjectAccessReview{Spec: authzv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &access}}
	api := newTypedClient[authzv1.SelfSubjectAccessReview](c.groups[authzv1.GroupName], "selfsubjectaccessreviews", "")
	review, err := api.Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, c.WrapError(err)
	}
	return review.Status.Allowed, nil
}
