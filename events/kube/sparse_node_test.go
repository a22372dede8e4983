package kube

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/test/sample"
)

func encodeNodeList() []byte {
	node := sample.Node{
		Name: "n", Addresses: []string{"InternalIP=192.0.2.1", "Hostname=n"}, RealSize: true, Uninitialized: true,
	}.Build()
	node.UID = "uid"
	node.ResourceVersion = "7"
	node.CreationTimestamp = metav1.Now()
	node.DeletionTimestamp = new(metav1.Now())
	node.Labels["node-role.kubernetes.io/control-plane"] = ""
	node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet"}}
	list := corev1.NodeList{ResourceVersion: "9", Continue: "next", Items: []corev1.Node{*node, {Name: "empty"}}}
	return sample.Must(list.Marshal())
}

func TestSparseNodeOmitsOnlyUnreadFields(t *testing.T) {
	var full corev1.NodeList
	var sparse sparseNodeList
	encoded := encodeNodeList()
	if fullErr, sparseErr := full.Unmarshal(encoded), sparse.Unmarshal(encoded); fullErr != nil || sparseErr != nil {
		t.Fatal(fullErr, sparseErr)
	}
	if !reflect.DeepEqual(sparse.ListMeta, full.ListMeta) || len(sparse.Items) != len(full.Items) {
		t.Fatalf("list has %+v and %d items, expected %+v and 2", sparse.ListMeta, len(sparse.Items), full.ListMeta)
	}
	for i, expected := range full.Items {
		actual := sparse.Items[i].Node
		if !reflect.DeepEqual(TrimNode(&actual), TrimNode(&expected)) {
			t.Errorf("trimmed Node is %+v, expected %+v", TrimNode(&actual), TrimNode(&expected))
		}
		expected.Annotations = nil
		expected.ManagedFields = nil
		expected.Status.Capacity = nil
		expected.Status.Allocatable = nil
		expected.Status.Images = nil
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("Node is %+v, expected %+v", actual, expected)
		}
	}
	if err := new(sparseNodeList).Unmarshal(encoded[:len(encoded)-1]); err == nil {
		t.Error("a truncated list was decoded, expected an error")
	}
}

func BenchmarkDecodeNodeList(b *testing.B) {
	encoded := encodeNodeList()
	for name, decode := range map[string]func() error{
		"full":   func() error { return new(corev1.NodeList).Unmarshal(encoded) },
		"sparse": func() error { return new(sparseNodeList).Unmarshal(encoded) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := decode(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
