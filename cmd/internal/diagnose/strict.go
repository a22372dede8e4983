package diagnose

import (
	"context"
	"slices"

	"github.com/countersign/countersign/cmd/internal/bootstrap"
	"github.com/countersign/countersign/cmd/internal/rbac"
	"github.com/countersign/countersign/deploy"
)

const (
	strictCheck     = "strict"
	enableStrictFix = "run helm upgrade with webhook.strict=true, or countersign rbac apply --strict"
)

// checkStrictPolicy reports whether the strict admission policy is enforced. It reports nothing if neither that policy
// nor a strict webhook is installed.
func (d *Diagnoser) checkStrictPolicy(status rbac.StrictStatus, hasStrictWebhook bool) []Finding {
	if !status.Installed && !hasStrictWebhook {
		return nil
	}
	if !status.IsEnforced() {
		return []Finding{{
			strictCheck, Fault, status.Defect + ", so strict mode is not enforced while Countersign is down",
			enableStrictFix,
		}}
	}
	ownUsers := deploy.ListApproverUsers(d.Namespace)
	exempt := slices.DeleteFunc(slices.Clone(status.Approvers),
		func(user string) bool { return slices.Contains(ownUsers, user) })
	if len(status.Approvers)-len(exempt) < len(ownUsers) {
		return []Finding{{
			strictCheck, Fault, "the strict admission policy rejects approvals by the service accounts in namespace " +
				d.Namespace, enableStrictFix + " -n " + d.Namespace,
		}}
	}
	detail := "the admission policy " + deploy.StrictPolicy + " is enforced"
	if len(exempt) > 0 {
		detail += ", and exempts " + formatNames(exempt)
	}
	return []Finding{{strictCheck, OK, detail, ""}}
}

// checkRecoveryAutoApproval reports whether kube-controller-manager would approve a recovery token's request for any
// node name. That can start after the tokens were created, for example when strict mode is turned off.
func (d *Diagnoser) checkRecoveryAutoApproval(ctx context.Context) []Finding {
	autoApproved, err := bootstrap.IsRecoveryAutoApproved(ctx, d.Client)
	if err != nil {
		return []Finding{NewUnknownFinding(approversCheck, err)}
	} else if !autoApproved {
		return nil
	}
	return []Finding{{
		approversCheck, Fault, "kube-controller-manager auto-approves a recovery token's CSR for any node name",
		enableStrictFix + ", or delete the ClusterRoleBinding " + deploy.RecoveryRole,
	}}
}
