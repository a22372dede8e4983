package block

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// Exposure lists the credentials that a node could read. Each name is NAMESPACE/NAME.
type Exposure struct {
	Pods            []string `json:"pods"`
	Secrets         []string `json:"secrets"`
	ServiceAccounts []string `json:"serviceAccounts"`
}

// NodeRole is the role of a node, according to its Node's labels.
type NodeRole string

// The values of NodeRole. RoleUnknown means that no Node has the name.
const (
	RoleUnknown      NodeRole = "unknown"
	RoleWorker       NodeRole = "worker"
	RoleControlPlane NodeRole = "control-plane"
)

// GetNodeRole returns the role of the named node.
func GetNodeRole(ctx context.Context, client *kube.Client, name string) (NodeRole, error) {
	node, err := client.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return RoleUnknown, nil
	case err != nil:
		return RoleUnknown, fmt.Errorf("get Node %q: %w", name, err)
	case metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/control-plane"),
		metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/master"):
		return RoleControlPlane, nil
	}
	return RoleWorker, nil
}

// GetExposure returns what the Node authorizer allows node to read through its current pods. On error, the result is
// partial.
func GetExposure(ctx context.Context, client *kube.Client, node string) (Exposure, error) {
	pods, err := listPods(ctx, client, node)
	errs := []error{err}
	e := Exposure{Pods: []string{}, Secrets: []string{}, ServiceAccounts: []string{}}
	for _, pod := range pods {
		e.Pods = append(e.Pods, pod.Namespace+"/"+pod.Name)
		if pod.Spec.ServiceAccountName != "" {
			e.ServiceAccounts = append(e.ServiceAccounts, pod.Namespace+"/"+pod.Spec.ServiceAccountName)
		}
		for _, name := range listPodSecrets(&pod.Spec) {
			e.Secrets = append(e.Secrets, pod.Namespace+"/"+name)
		}
		for _, claim := range listPodClaims(&pod) {
			secrets, err := listClaimSecrets(ctx, client, pod.Namespace, claim)
			e.Secrets = append(e.Secrets, secrets...)
			errs = append(errs, err)
		}
	}
	for _, names := range []*[]string{&e.Pods, &e.Secrets, &e.ServiceAccounts} {
		slices.Sort(*names)
		*names = slices.Compact(*names)
	}
	return e, errors.Join(errs...)
}

func listPodSecrets(spec *corev1.PodSpec) (names []string) {
	for _, reference := range spec.ImagePullSecrets {
		names = append(names, reference.Name)
	}
	containers := slices.Concat(spec.InitContainers, spec.Containers)
	for _, container := range spec.EphemeralContainers {
		containers = append(containers, corev1.Container(container.EphemeralContainerCommon))
	}
	for _, container := range containers {
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				names = append(names, source.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				names = append(names, variable.ValueFrom.SecretKeyRef.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		names = append(names, listVolumeSecrets(&volume.VolumeSource)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// getValue returns the value that pointer points to, or the zero value if pointer is nil.
func getValue[T any](pointer *T) T { return *cmp.Or(pointer, new(T)) }

// listVolumeSecrets returns the Secret names in v, and "" for each reference that is not set.
//
//nolint:staticcheck // The Node authorizer still grants the Secrets of deprecated volume types.
func listVolumeSecrets(v *corev1.VolumeSource) []string {
	names := []string{getValue(v.Secret).SecretName, getValue(v.AzureFile).SecretName}
	for _, source := range getValue(v.Projected).Sources {
		names = append(names, getValue(source.Secret).Name)
	}
	for _, reference := range []*corev1.LocalObjectReference{
		getValue(v.CSI).NodePublishSecretRef, getValue(v.CephFS).SecretRef, getValue(v.Cinder).SecretRef,
		getValue(v.FlexVolume).SecretRef, getValue(v.ISCSI).SecretRef, getValue(v.RBD).SecretRef,
		getValue(v.ScaleIO).SecretRef, getValue(v.StorageOS).SecretRef,
	} {
		names = append(names, getValue(reference).Name)
	}
	return names
}

func listPodClaims(pod *corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, pod.Name+"-"+volume.Name)
		}
	}
	return claims
}

// listClaimSecrets returns the Secrets with which a kubelet mounts the PersistentVolume that is bound to claimName.
//
//nolint:staticcheck // The Node authorizer still grants the Secrets of deprecated volume types.
func listClaimSecrets(ctx context.Context, client *kube.Client, namespace, claimName string) ([]string, error) {
	if !events.IsValidNodeName(claimName) { // claims have the same name format, but a pod's reference is not validated
		return nil, nil
	}
	claim, err := kube.GetJSON[corev1.PersistentVolumeClaim](ctx, client,
		"/api/v1/namespaces", namespace, "persistentvolumeclaims", claimName)
	var volume corev1.PersistentVolume
	if err == nil && claim.Spec.VolumeName != "" {
		volume, err = kube.GetJSON[corev1.PersistentVolume](ctx, client,
			"/api/v1/persistentvolumes", claim.Spec.VolumeName)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("get the volume of PersistentVolumeClaim %s/%s: %w", namespace, claimName, err)
	}
	v := volume.Spec
	azure := getValue(v.AzureFile)
	storageOS := getValue(getValue(v.StorageOS).SecretRef)
	var secrets []string
	for _, reference := range []*corev1.SecretReference{
		getValue(v.CSI).NodePublishSecretRef, getValue(v.CSI).NodeStageSecretRef, getValue(v.CSI).NodeExpandSecretRef,
		getValue(v.CephFS).SecretRef, getValue(v.Cinder).SecretRef, getValue(v.FlexVolume).SecretRef,
		getValue(v.ISCSI).SecretRef, getValue(v.RBD).SecretRef, getValue(v.ScaleIO).SecretRef,
		{Namespace: getValue(azure.SecretNamespace), Name: azure.SecretName},
		{Namespace: storageOS.Namespace, Name: storageOS.Name},
	} {
		if getValue(reference).Name != "" {
			secrets = append(secrets, cmp.Or(reference.Namespace, namespace)+"/"+reference.Name)
		}
	}
	return secrets, nil
}
