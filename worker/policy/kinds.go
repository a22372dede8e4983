package policy

import (
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
)

// RequestKind defines how one kind of request is recognized, authorized, decided and verified.
type RequestKind struct {
	Kind   events.Kind
	Signer string
	// Optional is true if an installation may run without permission to approve for Signer.
	Optional bool
	// SelfRequested is true if a valid request can be authenticated as the identity that it requests.
	SelfRequested bool
	// LatestOnly is true if a newer pending request for the same holder supersedes this one.
	LatestOnly bool
	// Probe is the default verification of an issued certificate.
	Probe events.Probe

	// matches recognizes the kind among the requests for Signer.
	matches func(r *events.Request, commonName string) bool
	// permission returns the permission that the requester needs, and false if no SubjectAccessReview applies.
	permission func(r *events.Request, commonName string) (Permission, bool)
	// authUsage is the extended key usage of the certificate.
	authUsage certv1.KeyUsage
	// rules are applied in order. Outcome IDs hash the reasons in this order, so existing rules must not be reordered.
	rules []Rule
}

// requestKinds lists every kind. The first row that matches a request applies.
var requestKinds = []RequestKind{{
	Kind: events.Serving, Signer: certv1.KubeletServingSignerName, SelfRequested: true, Probe: events.ProbeTLS,
	matches:    matchAnyRequest,
	permission: getServingPermission,
	authUsage:  certv1.UsageServerAuth,
	rules: slices.Concat(validationRules, []Rule{noNamesRule}, nodeSubjectRules,
		[]Rule{nodeBlockedRule, notAuthorizedRule, requesterNotNodeRule, nodeNotFoundRule},
		servingRules, nodeGroupRules, []Rule{lifetimeRule}, machineRules, dnsRules),
}, {
	Kind: events.Renewal, Signer: certv1.KubeAPIServerClientKubeletSignerName, SelfRequested: true,
	Probe:      events.ProbeHeartbeat,
	matches:    matchNodeRequest,
	permission: getRenewalPermission,
	authUsage:  certv1.UsageClientAuth,
	rules: slices.Concat(validationRules, []Rule{clientNamesRule}, nodeSubjectRules,
		[]Rule{nodeBlockedRule, notAuthorizedRule, nodeNotFoundRule, lifetimeRule}),
}, {
	Kind: events.Recovery, Signer: certv1.KubeAPIServerClientKubeletSignerName, LatestOnly: true,
	Probe:      events.ProbeHeartbeat,
	matches:    matchRecoveryRequest,
	permission: getBootstrapPermission,
	authUsage:  certv1.UsageClientAuth,
	rules: slices.Concat(validationRules, []Rule{clientNamesRule}, nodeSubjectRules,
		[]Rule{nodeBlockedRule, notAuthorizedRule, lifetimeRule}, recoveryRules),
}, {
	Kind: events.Bootstrap, Signer: certv1.KubeAPIServerClientKubeletSignerName, LatestOnly: true,
	Probe:      events.ProbeHeartbeat,
	matches:    matchAnyRequest,
	permission: getBootstrapPermission,
	authUsage:  certv1.UsageClientAuth,
	rules: slices.Concat(validationRules, []Rule{clientNamesRule}, nodeSubjectRules,
		[]Rule{nodeBlockedRule, notAuthorizedRule, lifetimeRule}, bootstrapRules),
}, {
	Kind: events.Cluster, Signer: certv1.KubeAPIServerClientSignerName, SelfRequested: true, Optional: true,
	Probe:      events.ProbeHeartbeat,
	matches:    matchClusterRequest,
	permission: getClusterPermission,
	authUsage:  certv1.UsageClientAuth,
	rules: slices.Concat(validationRules, []Rule{clientNamesRule}, clusterSubjectRules,
		[]Rule{notAuthorizedRule}, clusterRules),
}}

// HasRule reports whether the rule with the given reason applies to this kind.
func (k RequestKind) HasRule(reason events.Reason) bool { return k.findRule(reason) != nil }

func (k RequestKind) findRule(reason events.Reason) *Rule {
	if index := slices.IndexFunc(k.rules, func(r Rule) bool { return r.Reason == reason }); index >= 0 {
		return &k.rules[index]
	}
	return nil
}

// ListKinds returns every request kind.
func ListKinds() []RequestKind { return slices.Clone(requestKinds) }

// ListSigners returns the distinct signer names of all request kinds.
func ListSigners() []string {
	var signers []string
	for _, kind := range requestKinds {
		if !slices.Contains(signers, kind.Signer) {
			signers = append(signers, kind.Signer)
		}
	}
	return signers
}

// LookupKind returns the definition of kind, or the zero RequestKind if kind is unknown.
func LookupKind(kind events.Kind) RequestKind {
	index := slices.IndexFunc(requestKinds, func(k RequestKind) bool { return k.Kind == kind })
	if index < 0 {
		return RequestKind{}
	}
	return requestKinds[index]
}

// ClassifyRequest returns the kind of r, or "" if Countersign does not handle r.
func ClassifyRequest(r *events.Request, commonName string) events.Kind {
	for i := range requestKinds {
		if kind := &requestKinds[i]; kind.Signer == r.Signer && kind.matches(r, commonName) {
			return kind.Kind
		}
	}
	return ""
}

func matchAnyRequest(*events.Request, string) bool { return true }

func matchNodeRequest(r *events.Request, _ string) bool { return isNode(r) }

// matchClusterRequest excludes add-on requests. The requester controls the labels, so the add-on label is ignored if
// commonName is an agent's identity.
func matchClusterRequest(r *events.Request, commonName string) bool {
	return r.ClusterLabel != nil && (!r.AddOn || isAgentCommonName(commonName))
}

func isAgentCommonName(commonName string) bool {
	rest, ok := strings.CutPrefix(commonName, events.ClusterPrefix)
	return ok && strings.Count(rest, ":") == 1
}

// Permission holds the resource attributes of a SubjectAccessReview.
type Permission struct{ Verb, Group, Resource, Subresource, Name string }

func (p Permission) String() string {
	return strings.TrimSpace(p.Verb + " " + strings.TrimSuffix(p.Resource+"/"+p.Subresource, "/") + " " + p.Name)
}

// GetRequiredPermission returns the permission that the requester of r must have, and false if no SubjectAccessReview
// applies.
func GetRequiredPermission(r *events.Request, commonName string) (Permission, bool) {
	kind := LookupKind(ClassifyRequest(r, commonName))
	if kind.Kind == "" {
		return Permission{}, false
	}
	return kind.permission(r, commonName)
}

func newCreateCSRPermission(subresource string) Permission {
	return Permission{
		Verb: "create", Group: certv1.GroupName, Resource: "certificatesigningrequests", Subresource: subresource,
	}
}

func getServingPermission(*events.Request, string) (Permission, bool) {
	return newCreateCSRPermission(""), true
}

func getRenewalPermission(*events.Request, string) (Permission, bool) {
	return newCreateCSRPermission("selfnodeclient"), true
}

func getBootstrapPermission(r *events.Request, _ string) (Permission, bool) {
	if strings.HasPrefix(r.Username, nodeAccountPrefix) {
		return newCreateCSRPermission(NamedNodeSubresource), true
	}
	return newCreateCSRPermission(""), true
}

// getClusterPermission applies only to renewals. A cluster's first request comes from a bootstrap user, which does not
// have the renew permission.
func getClusterPermission(r *events.Request, commonName string) (Permission, bool) {
	return Permission{
		Verb: "renew", Group: "register.open-cluster-management.io",
		Resource: "managedclusters", Subresource: "clientcertificates", Name: *r.ClusterLabel,
	}, r.Username == commonName
}
