package policy

import (
	"encoding/asn1"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/countersign/countersign/events"
)

// allClustersGroup is the suffix of the group that every managed cluster belongs to.
const allClustersGroup = "managed-clusters"

var nodeSubjectRules = []Rule{
	newCommonNameRule(func(e *evaluation) bool { return e.holder.Node != "" }),
	newOrganizationRule(func(*evaluation) [][]string { return [][]string{{nodesGroup}} }),
	{
		Reason: "NotOwnIdentity", Effect: events.Deny, applies: isParsedFromNode, check: checkOwnIdentity,
		formatValue: formatRequester,
		Requires:    "a node requests only its own identity", Fix: denialFix,
	},
}

var clusterSubjectRules = []Rule{
	{
		Reason: "BadClusterName", Effect: events.Deny, applies: isParsed, check: checkClusterName,
		formatValue: formatCluster,
		Requires:    "the cluster label is a DNS label, and not managed-clusters", Fix: denialFix,
	},
	newCommonNameRule(func(e *evaluation) bool {
		return e.holder.Cluster != "" && e.holder.Cluster == *e.ClusterLabel
	}),
	newOrganizationRule(func(e *evaluation) [][]string {
		cluster := events.ClusterPrefix + *e.ClusterLabel
		const common = events.ClusterPrefix + allClustersGroup
		return [][]string{{cluster}, {cluster, common}, {common, cluster}}
	}),
}

// newCommonNameRule returns a rule that requires a single common name, whose holder satisfies isValidHolder.
func newCommonNameRule(isValidHolder func(*evaluation) bool) Rule {
	return Rule{
		Reason: "WrongCommonName", Effect: events.Deny, applies: isParsed, formatValue: formatCommonName,
		Requires: "one CN: system:node:NODE, or system:open-cluster-management:CLUSTER:AGENT for the labelled cluster",
		Fix:      denialFix,
		check: func(e *evaluation) string {
			switch values := getSubjectValues(e, oidCommonName); {
			case len(values) > 1:
				return fmt.Sprintf("%d common names: %s", len(values), formatList(values))
			case !isValidHolder(e):
				return formatListOrNone(values)
			}
			return ""
		},
	}
}

// newOrganizationRule returns a rule that requires the organizations to equal a list that listAllowed returns.
func newOrganizationRule(listAllowed func(*evaluation) [][]string) Rule {
	return Rule{
		Reason: "WrongOrganization", Effect: events.Deny, applies: isParsed, formatValue: formatOrganization,
		Requires: "O is system:nodes, or the cluster's group with or without managed-clusters", Fix: denialFix,
		check: func(e *evaluation) string {
			values := getSubjectValues(e, oidOrganization)
			equalsValues := func(allowed []string) bool { return slices.Equal(values, allowed) }
			if slices.ContainsFunc(listAllowed(e), equalsValues) {
				return ""
			}
			return formatListOrNone(values)
		},
	}
}

var (
	oidCommonName   = asn1.ObjectIdentifier{2, 5, 4, 3}
	oidOrganization = asn1.ObjectIdentifier{2, 5, 4, 10}
)

// getSubjectValues returns every subject attribute with the given oid. pkix.Name drops repeated and non-string values.
func getSubjectValues(e *evaluation, oid asn1.ObjectIdentifier) []string {
	var values []string
	for _, attribute := range e.pkcs10.Subject.Names {
		if attribute.Type.Equal(oid) {
			text, ok := attribute.Value.(string)
			if !ok {
				text = "(not a string)"
			}
			values = append(values, text)
		}
	}
	return values
}

func isParsedFromNode(e *evaluation) bool { return isParsed(e) && isNode(e.Request) }

func checkOwnIdentity(e *evaluation) string {
	if e.commonName != e.Username {
		return formatRequester(e) + " requests " + formatCommonName(e)
	}
	return ""
}

func checkClusterName(e *evaluation) string {
	if name := *e.ClusterLabel; name == allClustersGroup || len(validation.IsDNS1123Label(name)) > 0 {
		return formatValue(name)
	}
	return ""
}
