package events

import (
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// Change is the type of change that a publisher observed.
type Change string

// The change types: a request's stages and deletion, an update to a Node field that decisions or checks read, and a
// Node that is due for its periodic kubelet check.
const (
	CSRPending  Change = "pending"
	CSRApproved Change = "approved"
	CSRDenied   Change = "denied"
	CSRIssued   Change = "issued"
	CSRFailed   Change = "failed"
	CSRDeleted  Change = "deleted"
	NodeChanged Change = "node"
	NodeDue     Change = "due"
)

// Ref identifies a version of an object in the API server.
type Ref struct {
	Name    string `json:"name"`
	UID     string `json:"uid,omitempty"`
	Version uint64 `json:"version,omitempty"`
}

// Observation identifies an object for a worker to process. It is never evidence: it has no spec and no status.
type Observation struct {
	Change Change `json:"change"`
	CSR    Ref    `json:"csr,omitzero"`
	// Holder locates the outcome chain of a deleted request.
	Holder Holder `json:"holder,omitzero"`
	// Node is the Node that changed or, for a request, the last Node update that the publisher observed. A worker
	// decides only after its cache has reached that version.
	Node Ref `json:"node,omitzero"`
	// Released are names and addresses that another Node may be waiting for: those that this Node no longer has, or
	// all of them if it is no longer Ready.
	Released []string `json:"released,omitempty"`
	// Instance distinguishes the approvals or certificates that one request can have after an etcd restore, and the
	// periodic checks of one Node. It is part of the subject or the message ID, not of the payload.
	Instance string `json:"-"`
}

// Queue is a work queue. Each has its own consumer, so that delayed messages in one never starve another.
type Queue string

// The decide queue has pending requests and Nodes. The verify queue has the requests that are no longer pending. The
// check queue has the Nodes that are due for a kubelet check.
const (
	DecideQueue Queue = "decide"
	VerifyQueue Queue = "follow"
	CheckQueue  Queue = "check"
)

// SignerGrace is the delay before a request that Countersign approved enters the verify queue, unless it is signed
// earlier. The approval is already recorded, so only the issue timeout remains to be enforced.
const SignerGrace = 10 * time.Second

// Partition is a partition of the OBSERVED stream, which isolates an approve command's observations from the service's.
type Partition string

// ServicePartition is the partition of publishers and workers.
const ServicePartition Partition = "service"

// Queue returns the queue that the observation is published to.
func (o *Observation) Queue() Queue {
	switch o.Change {
	case CSRPending, NodeChanged:
		return DecideQueue
	case NodeDue:
		return CheckQueue
	default:
		return VerifyQueue
	}
}

// IsNodeEvent reports whether the observation refers to a Node rather than a request.
func (o *Observation) IsNodeEvent() bool { return o.Change == NodeChanged || o.Change == NodeDue }

// ParseObservation decodes and validates a message from the OBSERVED stream. Every error is permanent.
func ParseObservation(raw []byte) (Observation, error) {
	var o Observation
	if err := json.Unmarshal(raw, &o); err != nil {
		return o, fmt.Errorf("decode observation: %w", err)
	}
	if o.Node != (Ref{}) && !IsValidNodeName(o.Node.Name) {
		return o, fmt.Errorf("invalid observation: node.name %q is not a DNS subdomain", Truncate(o.Node.Name, 64))
	}
	switch o.Change {
	case NodeChanged, NodeDue:
		if o.Node.Name == "" {
			return o, fmt.Errorf("invalid %q observation: node.name is missing", o.Change)
		}
	case CSRPending, CSRApproved, CSRDenied, CSRIssued, CSRFailed, CSRDeleted:
		if o.CSR.UID == "" || o.CSR.Name == "" || len(content.IsPathSegmentName(o.CSR.Name)) > 0 {
			return o, fmt.Errorf("invalid %q observation: csr.name or csr.uid is missing or invalid", o.Change)
		}
	default:
		return o, fmt.Errorf("invalid observation: unknown change %q", Truncate(string(o.Change), 64))
	}
	return o, nil
}

// Attempt is a status message for one failed verification attempt. It is stored in the OBSERVED stream for tracing.
type Attempt struct {
	Time   time.Time `json:"time"`
	Number int       `json:"number"`
	Probe  Probe     `json:"probe"`
	Error  string    `json:"error"`
}
