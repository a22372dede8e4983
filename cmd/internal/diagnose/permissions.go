package diagnose

import (
	"context"
	"fmt"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

const permissionsCheck = "permissions"

// CheckPermissions verifies that each service account has the permissions of its role, and that the pods are ready.
func CheckPermissions(ctx context.Context, client *kube.Client, namespace installation.Namespace) []Finding {
	installed, err := installation.Find(ctx, client, namespace)
	if err != nil {
		return []Finding{NewUnknownFinding(permissionsCheck, err)}
	}
	registry, err := deploy.NewRegistry(deploy.Options{Namespace: installed.Namespace})
	if err != nil {
		return []Finding{NewUnknownFinding(permissionsCheck, err)}
	}
	var findings []Finding
	for _, account := range registry.ListAccounts() {
		if !installed.UsesAccount(account.Name) {
			continue
		}
		user := kube.FormatServiceAccountUser(installed.Namespace, account.Name)
		missing, err := deploy.FindMissingGrants(ctx, account.Grants,
			client.NewServiceAccountSubject(installed.Namespace, account.Name).IsAuthorized)
		if err != nil {
			return append(findings, NewUnknownFinding(permissionsCheck, err))
		} else if len(missing) == 0 {
			findings = append(findings,
				Finding{permissionsCheck, OK, user + " has all permissions of role " + account.Role, ""})
		}
		for _, rule := range missing {
			detail := user + " is missing a permission of role " + account.Role
			findings = append(findings, Finding{permissionsCheck, Fault, detail, "grant " + rule})
		}
	}
	if len(findings) == 0 {
		return []Finding{{
			permissionsCheck, Warning, "no installation found, so the service account was not checked",
			"specify --namespace, or query the service's /readyz endpoint, which reports missing permissions",
		}}
	}
	return append(findings, checkPods(installed)...)
}

// checkPods reports pods that are not ready, which detects failures that RBAC does not show, such as a revoked token.
func checkPods(installed *installation.Installation) []Finding {
	var unready []string
	for _, pod := range installed.Pods {
		if !installation.IsReady(pod) {
			unready = append(unready, pod.Name)
		}
	}
	if len(unready) == 0 {
		return nil
	}
	return []Finding{{
		"pods", Fault,
		fmt.Sprintf("%d of %d pods are not ready: %s", len(unready), len(installed.Pods), formatNames(unready)),
		"inspect the pods with kubectl describe pod and kubectl logs",
	}}
}
