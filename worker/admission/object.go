package admission

import (
	"encoding/json"
	"fmt"
	"slices"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events/kube"
)

// reviewedCSR holds the fields of a reviewed CSR that the webhook reads. It omits the others because some, such as
// condition timestamps, can be encoded by the API server in a form that can't be decoded.
type reviewedCSR struct {
	Metadata struct {
		Name              string
		UID               types.UID
		CreationTimestamp metav1.Time
		ResourceVersion   string
		Labels            map[string]string
	}
	Spec   certv1.CertificateSigningRequestSpec
	Status status
}

// approvalUpdate holds the fields of a CSR that an approval can modify.
type approvalUpdate struct {
	Metadata struct{ Labels map[string]string }
	Status   status
}

type status struct{ Conditions []condition }

type condition struct {
	Type   certv1.RequestConditionType
	Status corev1.ConditionStatus
}

func decodeObject[T reviewedCSR | approvalUpdate](raw runtime.RawExtension) (o T, err error) {
	if err = json.Unmarshal(raw.Raw, &o); err != nil {
		err = fmt.Errorf("decode the reviewed object as a CertificateSigningRequest: %w", err)
	}
	return o, err
}

func (s status) isApproved() bool {
	return slices.ContainsFunc(s.Conditions, func(c condition) bool {
		return c.Type == certv1.CertificateApproved && c.Status != corev1.ConditionFalse
	})
}

// toPendingCSR returns the CSR without its status.
func (o *reviewedCSR) toPendingCSR() *kube.CSR {
	m := &o.Metadata
	return kube.TrimCSR(&certv1.CertificateSigningRequest{
		Name: m.Name, UID: m.UID, CreationTimestamp: m.CreationTimestamp, ResourceVersion: m.ResourceVersion,
		Labels: m.Labels,
		Spec:   o.Spec,
	})
}
