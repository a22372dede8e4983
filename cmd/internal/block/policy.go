// Package block implements the block and unblock commands. A block is stored only in the API server, as a
// ValidatingAdmissionPolicy, so it is enforced while Countersign is down or uninstalled.
package block

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence/block"
	"github.com/countersign/countersign/worker/policy"
)

// maxRemovedEntries bounds the removed blocks in the annotation, whose size the API server limits to 256 KiB.
const maxRemovedEntries = 50

// writeEntries stores entries in the annotation of object, and replaces its spec with one that enforces them.
func writeEntries(object *registrationv1.ValidatingAdmissionPolicy, entries block.Entries) error {
	removed := slices.DeleteFunc(slices.Clone(entries), block.Entry.IsActive)
	slices.SortStableFunc(removed, func(a, b block.Entry) int { return a.Unblocked.Time.Compare(b.Unblocked.Time) })
	removed = removed[max(len(removed)-maxRemovedEntries, 0):]
	text, err := json.Marshal(slices.Concat(removed, entries.ListActiveBlocks()))
	if err != nil {
		return fmt.Errorf("encode annotation %s: %w", block.Annotation, err)
	}
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, block.Annotation, string(text))
	object.Spec = buildPolicySpec(entries)
	return nil
}

// buildPolicySpec returns a spec that rejects every write by a blocked node, and every approval of a CSR that the node
// or one of its bootstrap credentials created. The names are literals, because the API server's cache of a parameter
// object goes stale if the policy is recreated. Every field with a default is set, so the result equals the stored
// spec.
func buildPolicySpec(entries block.Entries) registrationv1.ValidatingAdmissionPolicySpec {
	var literals []string
	for _, entry := range entries.ListActiveBlocks() {
		literals = append(literals, strconv.Quote(entry.Node))
	}
	everything := []registrationv1.NamedRuleWithOperations{{
		Operations: []registrationv1.OperationType{registrationv1.OperationAll},
		APIGroups:  []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*/*"},
		Scope: new(registrationv1.AllScopes),
	}}
	constraints := &registrationv1.MatchResources{
		ResourceRules: everything, MatchPolicy: new(registrationv1.Equivalent),
		NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{},
	}
	if len(literals) == 0 {
		constraints.ExcludeResourceRules = everything // the policy only stores removed blocks
	}
	const (
		user       = `request.userInfo.?username.orValue("")`
		requester  = `oldObject.spec.?username.orValue("")`
		isApproval = `request.?subResource.orValue("") == "approval" && request.resource.group == "certificates.k8s.io"`
		isApproved = `.?status.?conditions.orValue([]).exists(c, c.type == "Approved")`
	)
	isBlockedRequester := strings.Join([]string{
		matchBlockedName(requester, events.NodePrefix),
		matchBlockedName(requester, kube.FormatServiceAccountUser(policy.NodeNamespace, "")),
		`oldObject.spec.?groups.orValue([]).exists(g, ` + matchBlockedName("g", policy.FormatTokenGroup("")) + `)`,
	}, " || ")
	forbidden := new(metav1.StatusReasonForbidden)
	return registrationv1.ValidatingAdmissionPolicySpec{
		FailurePolicy: new(registrationv1.Fail), MatchConstraints: constraints,
		MatchConditions: []registrationv1.MatchCondition{{
			Name:       "node-write-or-csr-approval",
			Expression: fmt.Sprintf("%s.startsWith(%q) || %s", user, events.NodePrefix, isApproval),
		}},
		Variables: []registrationv1.Variable{{Name: "nodes", Expression: "[" + strings.Join(literals, ", ") + "]"}},
		Validations: []registrationv1.Validation{{
			Expression: "!(" + matchBlockedName(user, events.NodePrefix) + ")",
			Reason:     forbidden, Message: "this node is blocked: see countersign block --list",
		}, {
			Expression: fmt.Sprintf("!(%s && object%s && !oldObject%[2]s && (%s))",
				isApproval, isApproved, isBlockedRequester),
			Reason: forbidden, Message: "the requester is blocked: see countersign block --list",
		}},
	}
}

// matchBlockedName returns a CEL expression that is true if the CEL expression value is prefix followed by a blocked
// node's name. A token's group has colons in place of the name's dots.
func matchBlockedName(value, prefix string) string {
	return fmt.Sprintf(`%s.startsWith(%q) && %[1]s.substring(%[3]d).replace(":", ".") in variables.nodes`,
		value, prefix, len(prefix))
}

func buildBindingSpec() registrationv1.ValidatingAdmissionPolicyBindingSpec {
	return registrationv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: block.PolicyName, ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny},
	}
}
