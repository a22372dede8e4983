package kube

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// sparseNode is a Node that is decoded without the large fields that TrimNode does not read. They are nine tenths of
// a real Node, and every process decodes every Node.
type sparseNode struct {
	corev1.Node `json:",inline"`
}

type sparseNodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []sparseNode `json:"items"`
}

// These are field numbers in the protobuf schemas of k8s.io/api, which never change.
const (
	metadataField, specField, itemsField, statusField protowire.Number = 1, 2, 2, 3

	annotationsField, managedFieldsField         protowire.Number = 12, 17
	capacityField, allocatableField, imagesField protowire.Number = 1, 2, 8
)

func newSparseNodeScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	s.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("Node"), &sparseNode{})
	s.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("NodeList"), &sparseNodeList{})
	metav1.AddToGroupVersion(s, corev1.SchemeGroupVersion)
	return s
}

// Unmarshal decodes a protobuf Node.
func (n *sparseNode) Unmarshal(message []byte) error {
	return visitFields(message, func(number protowire.Number, _, value []byte) error {
		switch number {
		case metadataField:
			return unmarshalExcept(value, n.ObjectMeta.Unmarshal, annotationsField, managedFieldsField)
		case specField:
			return n.Spec.Unmarshal(value)
		case statusField:
			return unmarshalExcept(value, n.Status.Unmarshal, capacityField, allocatableField, imagesField)
		}
		return nil
	})
}

// Unmarshal decodes a protobuf NodeList.
func (l *sparseNodeList) Unmarshal(message []byte) error {
	return visitFields(message, func(number protowire.Number, _, value []byte) error {
		switch number {
		case metadataField:
			return l.ListMeta.Unmarshal(value)
		case itemsField:
			l.Items = append(l.Items, sparseNode{})
			return l.Items[len(l.Items)-1].Unmarshal(value)
		}
		return nil
	})
}

// Reset is called by the protobuf serializer before Unmarshal.
func (l *sparseNodeList) Reset() { *l = sparseNodeList{} }

// DeepCopyObject implements runtime.Object. It shares the items, which the informer never modifies.
func (l *sparseNodeList) DeepCopyObject() runtime.Object { return new(*l) }

// unmarshalExcept passes each field of message that is not in skipped to unmarshal, which must merge it.
func unmarshalExcept(message []byte, unmarshal func([]byte) error, skipped ...protowire.Number) error {
	return visitFields(message, func(number protowire.Number, field, _ []byte) error {
		if slices.Contains(skipped, number) {
			return nil
		}
		return unmarshal(field)
	})
}

// visitFields calls visit with the encoding of each field of message, and with its value if that is length-delimited.
func visitFields(message []byte, visit func(number protowire.Number, field, value []byte) error) error {
	for len(message) > 0 {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		var value []byte
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ = protowire.ConsumeBytes(message[tagLength:])
		}
		if err := visit(number, message[:length], value); err != nil {
			return err
		}
		message = message[length:]
	}
	return nil
}
