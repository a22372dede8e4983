package cache

import (
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// ClassifyCSR returns the kind of csr, or "" if Countersign does not handle it.
func ClassifyCSR(csr *kube.CSR) events.Kind {
	request := csr.ClassificationFields()
	return policy.ClassifyRequest(&request, csr.CommonName)
}

// DescribeCSR returns the outcome fields that identify csr.
func DescribeCSR(csr *kube.CSR) events.Data {
	return events.Data{
		CSR: csr.TruncatedName(), UID: string(csr.UID), Kind: ClassifyCSR(csr), Requester: csr.Spec.Username,
		Holder: csr.Holder,
	}
}

// Identity is one kind of certificate for one node or cluster.
type Identity struct {
	events.Holder
	Kind events.Kind
	// SelfRequested is true if the requester is the holder. Other requesters are indexed separately, so that they
	// cannot exhaust the holder's quota.
	SelfRequested bool
}

// GetIdentity returns the Identity that csr requests.
func GetIdentity(csr *kube.CSR) Identity {
	identity := NewNodeIdentity(csr.Holder.Node, ClassifyCSR(csr))
	identity.Holder = csr.Holder
	identity.SelfRequested = identity.SelfRequested && csr.Spec.Username == csr.CommonName
	return identity
}

// NewNodeIdentity returns the Identity of a valid CSR of kind from the kubelet of node.
func NewNodeIdentity(node string, kind events.Kind) Identity {
	return Identity{Holder: events.Holder{Node: node}, Kind: kind, SelfRequested: policy.LookupKind(kind).SelfRequested}
}

// HasNodeCredential reports whether the requester of csr is a bootstrap credential for the node that csr names.
func HasNodeCredential(csr *kube.CSR) bool {
	return policy.GetCredentialNode(csr.Spec.Username, csr.Spec.Groups) == csr.Holder.Node
}

// GetApprovalTime returns when csr was approved, or the zero time.
func GetApprovalTime(csr *kube.CSR) time.Time {
	if condition := csr.Condition(certv1.CertificateApproved); condition != nil {
		return condition.LastUpdateTime.Time
	}
	return time.Time{}
}
