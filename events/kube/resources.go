package kube

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
)

// scheme registers only the types in use. client-go's clientset would link every API group, which makes the binary
// over 25% larger.
var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	for version, objects := range map[schema.GroupVersion][]runtime.Object{
		corev1.SchemeGroupVersion: {
			&corev1.ConfigMap{}, &corev1.Event{}, &corev1.EventList{}, &corev1.Namespace{}, &corev1.Node{},
			&corev1.NodeList{},
			&corev1.ConfigMapList{}, &corev1.Pod{}, &corev1.PodList{}, &corev1.Secret{}, &corev1.SecretList{},
			&corev1.ServiceAccount{},
		},
		authnv1.SchemeGroupVersion: {&authnv1.SelfSubjectReview{}, &authnv1.TokenRequest{}},
		authzv1.SchemeGroupVersion: {&authzv1.SelfSubjectAccessReview{}, &authzv1.SubjectAccessReview{}},
		certv1.SchemeGroupVersion: {
			&certv1.CertificateSigningRequest{}, &certv1.CertificateSigningRequestList{},
		},
		coordinationv1.SchemeGroupVersion: {&coordinationv1.Lease{}},
		networkingv1.SchemeGroupVersion:   {&networkingv1.ServiceCIDR{}, &networkingv1.ServiceCIDRList{}},
		registrationv1.SchemeGroupVersion: {
			&registrationv1.ValidatingWebhookConfiguration{}, &registrationv1.ValidatingAdmissionPolicy{},
			&registrationv1.ValidatingAdmissionPolicyList{}, &registrationv1.ValidatingAdmissionPolicyBinding{},
		},
	} {
		s.AddKnownTypes(version, objects...)
		metav1.AddToGroupVersion(s, version)
	}
	return s
}()

var parameterCodec = runtime.NewParameterCodec(scheme)

// resourceClients provides a typed client for each resource in the scheme.
type resourceClients struct {
	groups map[string]*rest.RESTClient
	// sparseNodes decodes a Node as a sparseNode.
	sparseNodes *rest.RESTClient
	// csrScans is the semaphore that all CSRClients of one Client share.
	csrScans chan struct{}
}

func newResourceClients(base *rest.Config, httpClient *http.Client) (clients resourceClients, err error) {
	newRESTClient := func(s *runtime.Scheme, version schema.GroupVersion) (*rest.RESTClient, error) {
		config := rest.CopyConfig(base)
		config.GroupVersion = &version
		config.ContentType = runtime.ContentTypeProtobuf
		config.NegotiatedSerializer = serializer.NewCodecFactory(s).WithoutConversion()
		config.APIPath = "/apis"
		if version.Group == corev1.GroupName {
			config.APIPath = "/api"
		}
		return rest.RESTClientForConfigAndClient(config, httpClient)
	}
	clients = resourceClients{groups: map[string]*rest.RESTClient{}, csrScans: make(chan struct{}, 1)}
	for _, version := range scheme.PrioritizedVersionsAllGroups() {
		if clients.groups[version.Group], err = newRESTClient(scheme, version); err != nil {
			return resourceClients{}, err
		}
	}
	clients.sparseNodes, err = newRESTClient(newSparseNodeScheme(), corev1.SchemeGroupVersion)
	return clients, err
}

type object interface {
	runtime.Object
	metav1.Object
}

type objectPointer[T any] interface {
	*T
	object
}

func newTypedClient[T any, P objectPointer[T]](group *rest.RESTClient, resource, namespace string) *gentype.Client[P] {
	return gentype.NewClient(resource, group, parameterCodec, namespace, func() P { return new(T) })
}

func newListClient[T, L any, P objectPointer[T], PL interface {
	*L
	runtime.Object
}](group *rest.RESTClient, resource, namespace string) *gentype.ClientWithList[P, PL] {
	return gentype.NewClientWithList(resource, group, parameterCodec, namespace,
		func() P { return new(T) }, func() PL { return new(L) })
}

// REST returns the client of the core API group, which can also request any absolute path.
func (r *resourceClients) REST() *rest.RESTClient { return r.groups[corev1.GroupName] }

// CSRs returns the client for CertificateSigningRequests.
func (r *resourceClients) CSRs() CSRClient {
	return CSRClient{newListClient[csrObject, csrList](r.groups[certv1.GroupName], csrResource, ""), r.csrScans}
}

// Pods returns the client for the Pods in namespace.
func (r *resourceClients) Pods(namespace string) *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return newListClient[corev1.Pod, corev1.PodList](r.REST(), "pods", namespace)
}

// Nodes returns the client for Nodes.
func (r *resourceClients) Nodes() *gentype.ClientWithList[*corev1.Node, *corev1.NodeList] {
	return newListClient[corev1.Node, corev1.NodeList](r.REST(), "nodes", "")
}

// ServiceCIDRs returns the client for ServiceCIDRs.
func (r *resourceClients) ServiceCIDRs() *gentype.ClientWithList[
	*networkingv1.ServiceCIDR, *networkingv1.ServiceCIDRList,
] {
	return newListClient[networkingv1.ServiceCIDR, networkingv1.ServiceCIDRList](r.groups[networkingv1.GroupName],
		"servicecidrs", "")
}

// Events returns the client for the default namespace's Events, which include those of cluster-scoped objects.
func (r *resourceClients) Events() *gentype.ClientWithList[*corev1.Event, *corev1.EventList] {
	return newListClient[corev1.Event, corev1.EventList](r.REST(), "events", metav1.NamespaceDefault)
}

// NodeLeases returns the client for the kubelets' Leases.
func (r *resourceClients) NodeLeases() *gentype.Client[*coordinationv1.Lease] {
	return r.Leases(corev1.NamespaceNodeLease)
}

// Leases returns the client for the Leases in namespace.
func (r *resourceClients) Leases(namespace string) *gentype.Client[*coordinationv1.Lease] {
	return newTypedClient[coordinationv1.Lease](r.groups[coordinationv1.GroupName], "leases", namespace)
}

// Secrets returns the client for the Secrets in namespace.
func (r *resourceClients) Secrets(namespace string) *gentype.Client[*corev1.Secret] {
	return newTypedClient[corev1.Secret](r.REST(), "secrets", namespace)
}

// ConfigMaps returns the client for the ConfigMaps in namespace.
func (r *resourceClients) ConfigMaps(
	namespace string,
) *gentype.ClientWithList[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return newListClient[corev1.ConfigMap, corev1.ConfigMapList](r.REST(), "configmaps", namespace)
}

// ServiceAccounts returns the client for the ServiceAccounts in namespace.
func (r *resourceClients) ServiceAccounts(namespace string) *gentype.Client[*corev1.ServiceAccount] {
	return newTypedClient[corev1.ServiceAccount](r.REST(), "serviceaccounts", namespace)
}

// Webhooks returns the client for ValidatingWebhookConfigurations.
func (r *resourceClients) Webhooks() *gentype.Client[*registrationv1.ValidatingWebhookConfiguration] {
	return newTypedClient[registrationv1.ValidatingWebhookConfiguration](r.groups[registrationv1.GroupName],
		"validatingwebhookconfigurations", "")
}

// AdmissionPolicies returns the client for ValidatingAdmissionPolicies.
func (r *resourceClients) AdmissionPolicies() *gentype.ClientWithList[
	*registrationv1.ValidatingAdmissionPolicy, *registrationv1.ValidatingAdmissionPolicyList,
] {
	return newListClient[registrationv1.ValidatingAdmissionPolicy, registrationv1.ValidatingAdmissionPolicyList](
		r.groups[registrationv1.GroupName], "validatingadmissionpolicies", "")
}

// AdmissionPolicyBindings returns the client for ValidatingAdmissionPolicyBindings.
func (r *resourceClients) AdmissionPolicyBindings() *gentype.Client[*registrationv1.ValidatingAdmissionPolicyBinding] {
	return newTypedClient[registrationv1.ValidatingAdmissionPolicyBinding](r.groups[registrationv1.GroupName],
		"validatingadmissionpolicybindings", "")
}

// ListSecrets lists the Secrets of secretType in namespace.
func (r *resourceClients) ListSecrets(
	ctx context.Context, namespace string, secretType corev1.SecretType,
) (*corev1.SecretList, error) {
	return newListClient[corev1.Secret, corev1.SecretList](r.REST(), "secrets", namespace).
		List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(secretType)})
}

// NewUniqueFieldManager returns a unique field manager. An Apply with it conflicts with any other process's, like a
// create.
func NewUniqueFieldManager() string { return "countersign-" + rand.Text() }

// ApplyObject creates or updates an object by server-side apply, which RBAC can restrict to one name, unlike create.
func ApplyObject[P object](ctx context.Context, api *gentype.Client[P], desired P, manager string) (applied P,
	_ error) {
	kinds, _, err := scheme.ObjectKinds(desired)
	if err != nil {
		return applied, fmt.Errorf("look up the kind of %q: %w", desired.GetName(), err)
	}
	desired.GetObjectKind().SetGroupVersionKind(kinds[0])
	body, err := json.Marshal(desired)
	if err != nil {
		return applied, fmt.Errorf("encode %s %q: %w", kinds[0].Kind, desired.GetName(), err)
	}
	return api.Patch(ctx, desired.GetName(), types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: manager})
}
