package diagnose

import (
	"cmp"
	"context"
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/rbac"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/admission"
)

const rbacPath = "/apis/rbac.authorization.k8s.io/v1"

// checkAutoApproval reports the ClusterRoleBindings that make kube-controller-manager approve client CSRs, and whether
// strict mode applies Countersign's rules to those approvals.
func (d *Diagnoser) checkAutoApproval(ctx context.Context) (findings []Finding) {
	roles, rolesErr := kube.GetJSON[rbacv1.ClusterRoleList](ctx, d.Client, rbacPath, "clusterroles")
	bindings, bindingsErr := kube.GetJSON[rbacv1.ClusterRoleBindingList](ctx, d.Client, rbacPath, "clusterrolebindings")
	if err := cmp.Or(rolesErr, bindingsErr); apierrors.IsForbidden(err) {
		return []Finding{{
			approversCheck, Warning,
			"kube-controller-manager auto-approval not checked: listing ClusterRoles or bindings is forbidden",
			"run check as a cluster administrator or with the ClusterRole countersign:auditor",
		}}
	} else if err != nil {
		return []Finding{NewUnknownFinding(approversCheck, err)}
	}
	webhook, err := d.Client.Webhooks().Get(ctx, deploy.WebhookName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return []Finding{NewUnknownFinding(approversCheck, err)}
	}
	strict, err := rbac.GetStrictStatus(ctx, d.Client)
	if err != nil {
		return []Finding{NewUnknownFinding(strictCheck, err)}
	}
	hasStrictWebhook := admission.IsStrict(webhook)
	isRecoveryBinding := func(b rbacv1.ClusterRoleBinding) bool { return b.Name == deploy.RecoveryRole }
	if !strict.IsEnforced() && slices.ContainsFunc(bindings.Items, isRecoveryBinding) {
		findings = d.checkRecoveryAutoApproval(ctx)
	}
	for _, grant := range []struct {
		subresource, description, enforcer string
		isEnforced                         bool
		gradeIfUnenforced                  Grade
	}{
		{"nodeclient", "bootstrap CSRs for any node name", "admission policy", strict.IsEnforced(),
			gradePolicyBypass(d.Evaluator.Policy().RestrictsBootstrap())},
		{"selfnodeclient", "client renewal CSRs", "webhook", hasStrictWebhook, Warning},
	} {
		granted := findBindings(grant.subresource, roles.Items, bindings.Items)
		if len(granted) == 0 {
			continue
		}
		detail := "kube-controller-manager auto-approves " + grant.description + " via " +
			strings.Join(granted, ", ")
		if grant.isEnforced {
			findings = append(findings,
				Finding{approversCheck, OK, detail + "; the strict " + grant.enforcer +
					" enforces Countersign's rules", ""})
		} else {
			findings = append(findings, Finding{
				approversCheck, grant.gradeIfUnenforced, detail + ", including those that Countersign holds",
				"set webhook.strict=true to enforce Countersign's rules",
			})
		}
	}
	return append(findings, d.checkStrictPolicy(strict, hasStrictWebhook)...)
}

// findBindings returns the name and subjects of each binding that allows create on the given CSR subresource. It omits
// roles that may also update the approval subresource, because their subjects can approve CSRs directly.
func findBindings(
	subresource string, roles []rbacv1.ClusterRole, bindings []rbacv1.ClusterRoleBinding,
) (matches []string) {
	matchesAny := func(values []string, expected ...string) bool {
		return slices.ContainsFunc(values, func(v string) bool { return v == "*" || slices.Contains(expected, v) })
	}
	allows := func(role rbacv1.ClusterRole, verb, subresource string) bool {
		return slices.ContainsFunc(role.Rules, func(r rbacv1.PolicyRule) bool {
			return matchesAny(r.Verbs, verb) && matchesAny(r.APIGroups, certv1.GroupName) &&
				matchesAny(r.Resources, "certificatesigningrequests/"+subresource, "*/"+subresource)
		})
	}
	grantingRoles := map[string]bool{}
	for _, role := range roles {
		grantingRoles[role.Name] = allows(role, "create", subresource) && !allows(role, "update", "approval")
	}
	for _, binding := range bindings {
		var subjects []string
		for _, subject := range binding.Subjects {
			subjects = append(subjects, subject.Name)
		}
		if grantingRoles[binding.RoleRef.Name] && len(subjects) > 0 {
			matches = append(matches, binding.Name+" ("+formatNames(subjects)+")")
		}
	}
	return matches
}

// CheckAPIServers reports API servers that do not verify kubelet serving certificates. It checks only API servers
// that run as pods in kube-system, as with kubeadm and Talos.
func (d *Diagnoser) CheckAPIServers(ctx context.Context) []Finding {
	pods, err := d.Client.Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "tier=control-plane"})
	if err != nil {
		return nil
	}
	var unverifiedNodes []string
	for _, pod := range pods.Items {
		container := pod.Spec.Containers[0]
		flags := strings.Join(slices.Concat(container.Command, container.Args), " ")
		if container.Name == "kube-apiserver" && !strings.Contains(flags, "--kubelet-certificate-authority") {
			unverifiedNodes = append(unverifiedNodes, pod.Spec.NodeName)
		}
	}
	if len(unverifiedNodes) == 0 {
		return nil
	}
	return []Finding{{
		"api-server", Info, "kube-apiserver does not verify kubelet certificates on " + formatNames(unverifiedNodes),
		"set --kubelet-certificate-authority on kube-apiserver once every kubelet has a signed certificate",
	}}
}
