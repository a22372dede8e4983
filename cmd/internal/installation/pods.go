package installation

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

var errNotInstalled = errors.New("no installation was found")

// ListPods returns the chart's pods. Only namespace is trusted, because any user can label a pod in their own. A
// kubelet can do so in any namespace, but its mirror pods have no service account.
func ListPods(ctx context.Context, client *kube.Client, namespace string) ([]corev1.Pod, error) {
	pods, err := client.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: deploy.AppLabel + "=countersign"})
	if err != nil {
		return nil, client.WrapError(err)
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Spec.ServiceAccountName == "" }), nil
}

func getAuditPort(pod *corev1.Pod) int32 {
	for _, container := range pod.Spec.Containers {
		for _, port := range container.Ports {
			if port.Name == "audit" {
				return port.ContainerPort
			}
		}
	}
	return 0
}

// IsReady reports whether a pod is ready.
func IsReady(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
