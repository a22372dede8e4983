package kube

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
)

var oversizedText = strings.Repeat("é", 512<<10)

func TestTrimNodeLimitsAddressCount(t *testing.T) {
	full := &corev1.Node{Status: corev1.NodeStatus{Addresses: make([]corev1.NodeAddress, 50_000)}}
	if actual := TrimNode(full).Addresses; len(actual) != maxAddresses || cap(actual) > 2*maxAddresses {
		t.Errorf("length is %d and capacity %d, expected %d", len(actual), cap(actual), maxAddresses)
	}
}

func TestTrimNodeLimitsStringLengths(t *testing.T) {
	node := TrimNode(&corev1.Node{Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeAddressType(oversizedText), Address: oversizedText}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionStatus(oversizedText)}},
	}})
	if size := len(sample.Must(json.Marshal(node))); size > 1024 {
		t.Errorf("trimmed Node has %d bytes, expected at most 1024", size)
	}
}

func TestTrimCSRLimitsRequesterControlledFields(t *testing.T) {
	for field, enlarge := range map[string]func(*csrObject){
		"name":            func(c *csrObject) { c.Name = oversizedText },
		"generateName":    func(c *csrObject) { c.GenerateName = oversizedText },
		"selfLink":        func(c *csrObject) { c.SelfLink = oversizedText }, //nolint:staticcheck // still decoded
		"labels":          func(c *csrObject) { c.Labels = map[string]string{"key": oversizedText} },
		"annotations":     func(c *csrObject) { c.Annotations = map[string]string{"key": oversizedText} },
		"finalizers":      func(c *csrObject) { c.Finalizers = []string{oversizedText} },
		"ownerReferences": func(c *csrObject) { c.OwnerReferences = []metav1.OwnerReference{{Name: oversizedText}} },
		"managedFields": func(c *csrObject) {
			c.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: oversizedText}}
		},
		"request": func(c *csrObject) { c.Spec.Request = []byte(oversizedText) },
	} {
		for _, signer := range []string{certv1.KubeletServingSignerName, "example.com/other"} {
			full, _ := sample.NewNodeAt("n", "192.0.2.1").NewServingRequest().Build()
			full.Spec.SignerName = signer
			enlarge(full)
			csr := TrimCSR(full)
			if size := csr.Size(); size > 2048 {
				t.Errorf("%s, %s: trimmed CSR has %d bytes, expected at most 2048", field, signer, size)
			}
			if expected := events.TruncateName(full.Name); csr.TruncatedName() != expected {
				t.Errorf("%s, %s: recorded name is %q, expected %q", field, signer, csr.TruncatedName(), expected)
			}
		}
	}
}

func TestCSRClientResolvesTruncatedName(t *testing.T) {
	stored := []csrObject{{Name: oversizedText + "a", UID: "a"}, {Name: oversizedText + "b", UID: "b"}}
	client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		index, _ := strconv.Atoi(r.URL.Query().Get("continue"))
		page := csrList{Items: stored[index : index+1]}
		if index+1 < len(stored) {
			page.Continue = strconv.Itoa(index + 1)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page)
	})
	for _, expected := range stored {
		cached := TrimCSR(&expected)
		actual, err := client.CSRs().Get(t.Context(), cached.Name, metav1.GetOptions{})
		if err != nil || actual.Name != expected.Name || !cached.MetadataTruncated {
			t.Errorf("UID %s: full name not resolved: error %v, truncated %t", expected.UID, err,
				cached.MetadataTruncated)
		}
	}
	deletedName := truncateName(oversizedText, "deleted")
	if _, err := client.CSRs().Get(t.Context(), deletedName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("deleted CSR: error is %v, expected NotFound", err)
	}
	// Occupy the scan semaphore. Get must not return NotFound, which a caller would treat as a deletion and not retry.
	client.csrScans <- struct{}{}
	if _, err := client.CSRs().Get(t.Context(), deletedName, metav1.GetOptions{}); err == nil ||
		apierrors.IsNotFound(err) {
		t.Errorf("during another scan: error is %v, expected a retryable error", err)
	}
}
