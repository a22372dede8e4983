package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
)

// auditEntry is an entry of the API server's audit log.
type auditEntry struct {
	Verb           string
	User           struct{ Username string }
	ObjectRef      struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus struct{ Code int }
	RequestObject  struct{ Spec struct{ SignerName string } }
}

// permissionUse is a permission that an account exercised.
type permissionUse struct{ user, verb, group, resource, namespace, name string }

func listUsedPermissions() map[permissionUse]bool {
	all := map[permissionUse]bool{}
	for _, log := range harness.ListAuditLogs() {
		for line := range strings.Lines(string(harness.Must(os.ReadFile(log)))) {
			var c auditEntry
			if json.Unmarshal([]byte(line), &c) != nil || c.ResponseStatus.Code == 403 {
				continue
			}
			o := c.ObjectRef
			u := permissionUse{c.User.Username, c.Verb, o.APIGroup, path.Join(o.Resource, o.Subresource), o.Namespace,
				o.Name}
			all[u] = true
			// The API server checks these permissions as part of another request. From Kubernetes 1.35, a WebSocket
			// port-forward also requires create.
			if o.Subresource == "approval" && c.ResponseStatus.Code == 200 {
				all[permissionUse{u.user, "approve", u.group, "signers", "", c.RequestObject.Spec.SignerName}] = true
			} else if c.ResponseStatus.Code == 201 || o.Subresource == "portforward" {
				u.verb = "create"
				all[u] = true
			}
		}
	}
	return all
}

// listUnusedGrants lists each granted verb that no test exercised. An opt-in grant must be used by any account, and a
// default grant by the account that has it.
func listUnusedGrants() (unused []string) {
	usages := listUsedPermissions()
	defaults := harness.Must(deploy.NewRegistry(deploy.Options{Namespace: "kube-system"}))
	allOptions := deploy.Options{
		Namespace: "kube-system", OCM: true, Proxy: true, Webhook: true, MachineAPI: "cluster.x-k8s.io",
		MachineNamespace: "fleet", KubeletCA: kubeletCA, OKD: true,
	}
	for _, account := range harness.Must(deploy.NewRegistry(allOptions)).ListAccounts() {
		for _, grant := range account.Grants {
			optIn := !slices.ContainsFunc(harness.Must(defaults.LookupAccount(account.Name)).Grants,
				func(g deploy.Grant) bool {
					return g.String() == grant.String()
				})
			for _, q := range grant.ListPermissions() {
				found := q.Resource == "services" // used only before Kubernetes 1.33, which runs a subset of tests
				for u := range usages {
					found = found ||
						(optIn || u.user == kube.FormatServiceAccountUser(account.Namespace, account.Name)) &&
							u.verb == q.Verb && u.group == q.Group && u.resource == grant.Resources[0] &&
							cmp.Or(q.Namespace, u.namespace) == u.namespace && cmp.Or(q.Name, u.name) == u.name
				}
				if !found {
					unused = append(unused, fmt.Sprintf("%s never used %s of %s", account.Name, q.Verb, grant))
				}
			}
		}
	}
	return unused
}
