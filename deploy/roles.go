package deploy

import (
	"errors"
	"slices"
	"strings"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/worker/evidence/block"
)

// The service account names.
const (
	AllInOne         = "countersign"
	Publisher        = "countersign-publisher"
	Worker           = "countersign-worker"
	Webhook          = "countersign-webhook"
	Auditor          = "countersign-auditor"
	Post             = "countersign-post"
	NodeBootstrapper = "node-bootstrapper"
)

// Options selects the installation's namespace and the opt-in grants.
type Options struct {
	Namespace string
	// OCM allows approving for kubernetes.io/kube-apiserver-client, which is nearly equivalent to cluster-admin.
	OCM bool
	// Proxy allows get on nodes/proxy, which also allows running commands in any pod.
	Proxy bool
	// Webhook adds the webhook's grants to the all-in-one account.
	Webhook bool
	// MachineAPI and MachineNamespace allow reading the Machines that the policy refers to.
	MachineAPI, MachineNamespace string
	// KubeletCA, as NAMESPACE/NAME, allows reading the ConfigMap that contains the kubelet CA.
	KubeletCA string
	// OKD allows reading the API server endpoints, which identify the control-plane Nodes on OKD, and EgressIPs.
	OKD bool
}

const (
	runRole    = "countersign:run"
	workerRole = "countersign:worker"
)

// ApproverRoles returns the role names, which are also the binding names, of the accounts that approve CSRs.
func ApproverRoles() []string { return []string{runRole, workerRole} }

const csrResource = "certificatesigningrequests"

func newGrant(group, resource string, verbs ...string) Grant {
	return Grant{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func (g Grant) withNames(names ...string) Grant      { g.ResourceNames = names; return g }
func (g Grant) withNamespace(namespace string) Grant { g.Namespace = namespace; return g }
func (g Grant) withMutatingFlag() Grant              { g.Mutating = true; return g }
func (g Grant) withOptionalFlag() Grant              { g.Optional = true; return g }

func buildWatchGrants() []Grant {
	return []Grant{
		newGrant("", "namespaces", "get").withNames(metav1.NamespaceSystem),
		newGrant(certv1.GroupName, csrResource, "list", "watch"),
		newGrant("", "nodes", "list", "watch"),
	}
}

func buildEvaluationGrants(o Options) []Grant {
	grants := append(buildWatchGrants(),
		newGrant("", "nodes", "get"),
		newGrant("networking.k8s.io", "servicecidrs", "list", "watch"),
		newGrant("authorization.k8s.io", "subjectaccessreviews", "create"),
		newGrant("coordination.k8s.io", "leases", "get").withNamespace(corev1.NamespaceNodeLease),
		newGrant("admissionregistration.k8s.io", "validatingadmissionpolicies", "list", "watch").
			withNames(block.PolicyName).withOptionalFlag(),
		// Used only if the cluster does not serve the ServiceCIDR API.
		newGrant("", "services",
			"get").withNames("kubernetes").withNamespace(metav1.NamespaceDefault).withOptionalFlag(),
	)
	if o.OKD {
		grants = append(grants, newGrant("discovery.k8s.io", "endpointslices", "get").
			withNames("kubernetes").withNamespace(metav1.NamespaceDefault).withOptionalFlag(),
			newGrant("k8s.ovn.org", "egressips", "list").withOptionalFlag())
	}
	if o.OCM {
		grants = append(grants, newGrant("cluster.open-cluster-management.io", "managedclusters", "get").
			withOptionalFlag())
	}
	if o.MachineAPI != "" {
		grants = append(grants, newGrant(o.MachineAPI, "machines", "list", "watch").
			withNamespace(o.MachineNamespace).withOptionalFlag())
	}
	if namespace, name, found := strings.Cut(o.KubeletCA, "/"); found {
		grants = append(grants, newGrant("", "configmaps", "get").
			withNames(name).withNamespace(namespace).withOptionalFlag())
	}
	return grants
}

// buildWebhookGrants returns the grants for the webhook's Secret and configuration. The webhook creates them with
// server-side apply, because RBAC cannot restrict a POST request to one resource name.
func buildWebhookGrants(o Options) []Grant {
	return []Grant{
		newGrant("", "secrets", "get", "update", "patch", "create").
			withNames(WebhookName).withNamespace(o.Namespace),
		newGrant("admissionregistration.k8s.io", "validatingwebhookconfigurations",
			"get", "update", "patch", "create").withNames(WebhookName),
	}
}

// buildTrustGrant allows reading the cluster's CA bundle, which shows the certificates that it no longer trusts.
func buildTrustGrant() Grant {
	return newGrant("", "configmaps", "get").
		withNames("kube-root-ca.crt").withNamespace(metav1.NamespaceSystem).withOptionalFlag()
}

func buildApprovalGrants(o Options) []Grant {
	grants := append(buildEvaluationGrants(o),
		newGrant(certv1.GroupName, csrResource, "get"),
		newGrant(certv1.GroupName, csrResource+"/approval", "update").withMutatingFlag(),
		newGrant(certv1.GroupName, "signers", "approve").
			withNames(certv1.KubeletServingSignerName, certv1.KubeAPIServerClientKubeletSignerName).withOptionalFlag(),
		newGrant("", "events", "create").withNamespace(metav1.NamespaceDefault).withMutatingFlag(),
		buildTrustGrant(),
	)
	if o.OCM {
		grants = append(grants,
			newGrant(certv1.GroupName, "signers", "approve").
				withNames(certv1.KubeAPIServerClientSignerName).withOptionalFlag(),
			newGrant("cluster.open-cluster-management.io", "managedclusters", "list", "watch").withOptionalFlag(),
			newGrant("coordination.k8s.io", "leases", "get").withNames("managed-cluster-lease").withOptionalFlag())
	}
	if o.Proxy {
		grants = append(grants, newGrant("", "nodes/proxy", "get").withOptionalFlag())
	}
	return grants
}

func buildAuditorGrants(o Options) []Grant {
	return slices.Concat(buildEvaluationGrants(o), []Grant{
		newGrant(certv1.GroupName, csrResource, "get"),
		newGrant("", "configmaps", "get").withNames(PolicyConfigMap).withNamespace(o.Namespace),
		buildTrustGrant(),
		newGrant(rbacv1.GroupName, "clusterrolebindings", "get").withNames(ApproverRoles()...),
		newGrant(rbacv1.GroupName, "clusterrolebindings", "list"),
		newGrant(rbacv1.GroupName, "clusterroles", "list"),
		newGrant("admissionregistration.k8s.io", "validatingwebhookconfigurations", "get").
			withNames(WebhookName),
		newGrant("admissionregistration.k8s.io", "validatingadmissionpolicybindings", "get").
			withNames(block.PolicyName).withOptionalFlag(),
		newGrant("admissionregistration.k8s.io", "validatingadmissionpolicies", "get").withNames(StrictPolicy),
		newGrant("admissionregistration.k8s.io", "validatingadmissionpolicybindings", "get").withNames(StrictPolicy),
		newGrant("", "events", "list").withNamespace(metav1.NamespaceDefault),
	}, buildRecordReadGrants(o))
}

// buildRecordReadGrants returns the grants for reading the record from the chart's pods.
func buildRecordReadGrants(o Options) []Grant {
	return []Grant{
		newGrant("", "pods", "list").withNamespace(o.Namespace),
		newGrant("", "pods/portforward", "create", "get").withNamespace(o.Namespace),
		newGrant("", "secrets", "get").withNames(AuditSecret).withNamespace(o.Namespace),
	}
}

// buildPostGrants includes the ConfigMap, named after the account, that stores the HTTP sink's position.
func buildPostGrants(o Options) []Grant {
	return append(buildRecordReadGrants(o),
		newGrant("", "namespaces", "get").withNames(metav1.NamespaceSystem),
		newGrant("", "configmaps", "get", "patch", "create").withNames(Post).withNamespace(o.Namespace))
}

// NewRegistry returns the service accounts of an installation with the options o.
func NewRegistry(o Options) (*Registry, error) {
	r := &Registry{}
	allInOne := append(buildApprovalGrants(o),
		newGrant("", "secrets", "get", "patch", "create").
			withNames(AuditSecret, PeersSecret).withNamespace(o.Namespace).withOptionalFlag(),
		newGrant("", "pods", "list").withNamespace(o.Namespace).withOptionalFlag(),
		newGrant("coordination.k8s.io", "leases", "get", "create", "update").
			withNames(HighWaterMarkLease).withNamespace(o.Namespace).withOptionalFlag())
	if o.Webhook {
		allInOne = append(allInOne, buildWebhookGrants(o)...)
	}
	return r, errors.Join(
		r.registerAccount(Account{AllInOne, o.Namespace, runRole, allInOne}),
		r.registerAccount(Account{Webhook, o.Namespace, "countersign:webhook",
			append(buildEvaluationGrants(o), buildWebhookGrants(o)...)}),
		r.registerAccount(Account{Publisher, o.Namespace, "countersign:publisher", buildWatchGrants()}),
		r.registerAccount(Account{Worker, o.Namespace, workerRole, buildApprovalGrants(o)}),
		r.registerAccount(Account{Auditor, o.Namespace, "countersign:auditor", buildAuditorGrants(o)}),
		r.registerAccount(Account{Post, o.Namespace, "countersign:post", buildPostGrants(o)}),
		// The rules match this account's username, so it is always in kube-system, which only administrators write to.
		r.registerAccount(Account{NodeBootstrapper, metav1.NamespaceSystem, "countersign:node-bootstrapper",
			[]Grant{newGrant(certv1.GroupName, csrResource, "create", "get", "list", "watch")}}),
	)
}
