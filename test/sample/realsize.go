package sample

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// addRealisticFields adds the fields that a real kubelet, cloud provider and network plugin set.
func addRealisticFields(node *corev1.Node) {
	digest := sha256.Sum256([]byte(node.Name))
	node.Labels = map[string]string{"kubernetes.io/hostname": node.Name}
	node.Annotations = map[string]string{}
	for i := range 16 {
		node.Labels[fmt.Sprint("fleet.example/label-", i)] = fmt.Sprint("value-", i)
		node.Annotations[fmt.Sprint("network.example/setting-", i)] = fmt.Sprintf("%x", digest[:i+4])
	}
	for _, kind := range []corev1.NodeConditionType{
		corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
	} {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: "KubeletHasEnough",
			Message:           "kubelet has enough available",
			LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	node.Status.Capacity = corev1.ResourceList{
		"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi"), "pods": resource.MustParse("110"),
		"ephemeral-storage": resource.MustParse("200Gi"),
	}
	node.Status.Allocatable = node.Status.Capacity
	node.Status.NodeInfo = corev1.NodeSystemInfo{
		MachineID: fmt.Sprintf("%x", digest[:16]), KernelVersion: "6.8.0", KubeletVersion: "v1.34.3",
	}
	for i := range 50 {
		name := fmt.Sprint("registry.example/", strings.Repeat("team/", 2+int(digest[0])%18), "service-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", name, digest), name + ":v1.2.3"}, SizeBytes: 100 << 20,
		})
	}
}
