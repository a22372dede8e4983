package deploy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/worker/policy"
)

// Object is a Namespace, a ServiceAccount, a role, an admission policy or a binding. It has only the fields that
// Countersign sets.
type Object struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        Metadata            `json:"metadata"`
	Rules           []rbacv1.PolicyRule `json:"rules,omitempty"`
	RoleRef         rbacv1.RoleRef      `json:"roleRef,omitzero"`
	Subjects        []rbacv1.Subject    `json:"subjects,omitempty"`
	Spec            AdmissionSpec       `json:"spec,omitzero"`
}

// AdmissionSpec is the spec of a ValidatingAdmissionPolicy or of its binding. At most one field is set.
type AdmissionSpec struct {
	*registrationv1.ValidatingAdmissionPolicySpec
	*registrationv1.ValidatingAdmissionPolicyBindingSpec
}

// formatFields returns one line for each field of s, with its value as JSON.
func (s AdmissionSpec) formatFields() []string {
	var fields map[string]json.RawMessage
	encoded, _ := json.Marshal(s) // API types always encode, as an object
	_ = json.Unmarshal(encoded, &fields)
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		lines = append(lines, name+" "+strings.ReplaceAll(string(fields[name]), `\u0026`, "&"))
	}
	return lines
}

// Metadata is the subset of ObjectMeta that reconciliation reads and writes.
type Metadata struct {
	Name            string            `json:"name"`
	Namespace       string            `json:"namespace,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	ResourceVersion string            `json:"resourceVersion,omitempty"`
}

// NewObject returns an empty object with OwnerLabel set.
func NewObject(kind, namespace, name string) Object {
	o := Object{Metadata: Metadata{Name: name, Namespace: namespace, Labels: map[string]string{OwnerLabel: Owner}}}
	o.Kind = kind
	o.APIVersion = rbacv1.SchemeGroupVersion.String()
	if kind == rbacv1.ServiceAccountKind || kind == "Namespace" {
		o.APIVersion = corev1.SchemeGroupVersion.Version
	}
	return o
}

// String formats o as KIND NAME or KIND NAMESPACE/NAME.
func (o *Object) String() string {
	if o.Metadata.Namespace == "" {
		return o.Kind + " " + o.Metadata.Name
	}
	return o.Kind + " " + o.Metadata.Namespace + "/" + o.Metadata.Name
}

// FormatGrants returns one line for each of o's rules, subjects and spec fields, and one for its role reference.
func (o *Object) FormatGrants() []string {
	lines := o.Spec.formatFields()
	for _, rule := range o.Rules {
		lines = append(lines, Grant{PolicyRule: rule}.String())
	}
	if o.RoleRef.Name != "" {
		lines = append(lines, "role "+o.RoleRef.Kind+" "+o.RoleRef.Name)
	}
	for _, subject := range o.Subjects {
		lines = append(lines, "subject "+subject.Kind+" "+path.Join(subject.Namespace, subject.Name))
	}
	return lines
}

// BuildObjects returns the ServiceAccount, and a role and a binding for each scope (cluster or namespace) in a.Grants.
func (a Account) BuildObjects() []Object {
	subject := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: a.Name, Namespace: a.Namespace}
	objects := []Object{NewObject(rbacv1.ServiceAccountKind, a.Namespace, a.Name)}
	rules := map[string][]rbacv1.PolicyRule{}
	for _, grant := range a.Grants {
		rules[grant.Namespace] = append(rules[grant.Namespace], grant.PolicyRule)
	}
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		kind := "Role"
		if namespace == "" {
			kind = "ClusterRole"
		}
		role := NewObject(kind, namespace, a.Role)
		binding := NewObject(kind+"Binding", namespace, a.Role)
		role.Rules = rules[namespace]
		binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: a.Role}
		binding.Subjects = []rbacv1.Subject{subject}
		objects = append(objects, role, binding)
	}
	if a.Name == NodeBootstrapper {
		objects = append(objects, buildNamedNodeObjects(a.Grants[0])...)
	}
	return objects
}

// buildNamedNodeObjects returns the namespace, role and binding for the per-node bootstrap service accounts.
func buildNamedNodeObjects(csrGrant Grant) []Object {
	const name = "countersign:named-node"
	role := NewObject("ClusterRole", "", name)
	binding := NewObject("ClusterRoleBinding", "", name)
	role.Rules = []rbacv1.PolicyRule{
		csrGrant.PolicyRule,
		newGrant(csrGrant.APIGroups[0], csrResource+"/"+policy.NamedNodeSubresource, "create").PolicyRule,
	}
	binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: name}
	binding.Subjects = []rbacv1.Subject{
		{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:" + policy.NodeNamespace},
	}
	return []Object{NewObject("Namespace", "", policy.NodeNamespace), role, binding}
}

// MarshalManifest encodes objects as a multi-document YAML stream.
func MarshalManifest(objects []Object) ([]byte, error) {
	var manifest bytes.Buffer
	for _, o := range objects {
		document, err := yaml.Marshal(o)
		if err != nil {
			return nil, fmt.Errorf("encode %s as YAML: %w", o.String(), err)
		}
		manifest.WriteString("---\n")
		manifest.Write(document)
	}
	return manifest.Bytes(), nil
}
