package installation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/policygen"
	"github.com/countersign/countersign/events/kube"
)

type deploymentList struct {
	Items []struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}
}

// FindOtherApprover returns the container of the cluster's kubelet-csr-approver as JSON, with its
// ConfigMap references resolved, and the name of its Deployment.
func FindOtherApprover(ctx context.Context, client *kube.Client) (container []byte, source string, _ error) {
	deployments, err := kube.GetJSON[deploymentList](ctx, client, "/apis/apps/v1/deployments")
	if err != nil {
		return nil, "", fmt.Errorf("list Deployments to find kubelet-csr-approver: %w", client.WrapError(err))
	}
	var found []string
	for _, d := range deployments.Items {
		for _, c := range d.Spec.Template.Spec.Containers {
			if !policygen.IsApproverImage(c.Image) && !policygen.IsApproverImage(c.Name) {
				continue
			}
			found = append(found, d.Metadata.Namespace+"/"+d.Metadata.Name)
			if err := resolveConfigMaps(ctx, client, d.Metadata.Namespace, &c); err != nil {
				return nil, "", err
			}
			container, _ = json.Marshal(c) // API types always encode
		}
	}
	switch len(found) {
	case 0:
		return nil, "", errors.New("no Deployment runs kubelet-csr-approver: pass a file with its settings")
	case 1:
		return container, "Deployment " + found[0], nil
	}
	return nil, "", fmt.Errorf("several Deployments run kubelet-csr-approver (%s): pass the YAML of one as a file",
		strings.Join(found, ", "))
}

// resolveConfigMaps leaves Secret references unresolved, so that the translation reports them.
func resolveConfigMaps(ctx context.Context, client *kube.Client, namespace string, c *corev1.Container) (err error) {
	read := func(name string) map[string]string {
		found, failure := client.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
		err = cmp.Or(err, failure)
		return found.Data
	}
	for i, v := range c.Env {
		if from := v.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			c.Env[i] = corev1.EnvVar{Name: v.Name, Value: read(from.ConfigMapKeyRef.Name)[from.ConfigMapKeyRef.Key]}
		}
	}
	var shared []corev1.EnvVar
	c.EnvFrom = slices.DeleteFunc(c.EnvFrom, func(from corev1.EnvFromSource) bool {
		if from.ConfigMapRef != nil {
			for name, value := range read(from.ConfigMapRef.Name) {
				shared = append(shared, corev1.EnvVar{Name: from.Prefix + name, Value: value})
			}
		}
		return from.ConfigMapRef != nil
	})
	c.Env = append(shared, c.Env...)
	return err
}
