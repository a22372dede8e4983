// Package events defines Countersign's messages: observations, which identify objects to process, and outcomes, which
// form the public record. It imports no other Countersign package, so an external consumer can use it alone.
package events

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Type is an outcome's CloudEvents type.
type Type string

// The outcome types.
const (
	Decided   Type = "countersign.csr.decided"
	Approved  Type = "countersign.csr.approved"
	Denied    Type = "countersign.csr.denied"
	Issued    Type = "countersign.csr.issued"
	Verified  Type = "countersign.node.verified"
	Observed  Type = "countersign.node.observed"
	Failed    Type = "countersign.csr.failed"
	Reviewed  Type = "countersign.csr.reviewed"
	Throttled Type = "countersign.requester.throttled"
	RecordGap Type = "countersign.record.gap"
	Blocked   Type = "countersign.node.blocked"
	Unblocked Type = "countersign.node.unblocked"
)

// ListTypes lists every type of outcome.
func ListTypes() []Type {
	return []Type{
		Decided, Approved, Denied, Issued, Verified, Observed, Failed, Reviewed, Throttled, RecordGap, Blocked,
		Unblocked,
	}
}

// ShortName returns the last segment of the type, which subjects and tables use.
func (t Type) ShortName() string { return string(t[strings.LastIndexByte(string(t), '.')+1:]) }

// DataSchema identifies the version of the format. Within a version, fields are only ever added.
const DataSchema = "urn:countersign:outcome:v1"

// Outcome is one fact in the record: a CloudEvent 1.0 in structured JSON.
type Outcome struct {
	SpecVersion     string    `json:"specversion" jsonschema:"The CloudEvents version."`
	ID              string    `json:"id" jsonschema:"The same for a fact whoever records it."`
	Source          string    `json:"source" jsonschema:"The cluster, by the UID of its kube-system namespace."`
	ClusterName     string    `json:"clustername,omitempty" jsonschema:"The name that the operator gave the cluster, if any."`
	Type            Type      `json:"type" jsonschema:"What happened."`
	Time            time.Time `json:"time" jsonschema:"When it was recorded."`
	DataContentType string    `json:"datacontenttype"`
	DataSchema      string    `json:"dataschema" jsonschema:"The version of this format."`
	DryRun          bool      `json:"dryrun,omitempty" jsonschema:"True if nothing in the cluster was changed for it."`
	DecisionIndex   int       `json:"decisionindex,omitempty" jsonschema:"decided: the position among the request's decisions, from 1."`
	Restarts        int       `json:"restarts,omitempty" jsonschema:"decided: how often an etcd restore has returned the request to an earlier state."`
	Data            Data      `json:"data"`
	Origins         string    `json:"origins,omitempty" jsonschema:"In an export: ORIGIN:SEQUENCE for each process that recorded the outcome, separated by commas. A third field is the origin's highest expired sequence number."`
}

// Data is an outcome's payload. Each field's description names the types that carry it.
type Data struct {
	CSR       string `json:"csr,omitempty" jsonschema:"The request's name, which may contain any character. It is truncated to 253 bytes."`
	UID       string `json:"uid,omitempty" jsonschema:"The request's UID."`
	Kind      Kind   `json:"kind,omitempty" jsonschema:"The kind of request."`
	Requester string `json:"requester,omitempty" jsonschema:"The user who created the request."`
	Holder

	Verdict  Verdict         `json:"verdict,omitempty" jsonschema:"decided: the verdict."`
	Reasons  []Reason        `json:"reasons,omitempty" jsonschema:"decided, reviewed: each violated rule."`
	Findings []Finding       `json:"findings,omitempty" jsonschema:"decided: each violated rule, with the violating value and the fix."`
	Policy   string          `json:"policy,omitempty" jsonschema:"decided: the policy's hash, or none."`
	Excerpt  json.RawMessage `json:"policyExcerpt,omitempty" jsonschema:"decided: the part of the policy that applied to this request, for replay."`
	Inputs   *Inputs         `json:"inputs,omitempty" jsonschema:"decided: everything that the decision read."`

	Override *Override `json:"override,omitempty" jsonschema:"decided: the hold rules that the approver overrode, and why."`

	Overruled []Reason `json:"overruled,omitempty" jsonschema:"approved, issued: the reasons for which Countersign held the request when another approver approved it."`

	Approver string `json:"approver,omitempty" jsonschema:"decided: the user that Countersign ran as. approved, denied: that user, as the condition's message claims. reviewed: the authenticated user of an allowed approval."`
	Manager  string `json:"manager,omitempty" jsonschema:"approved, denied: the program that set the condition, by its self-reported field manager name."`
	Reason   Reason `json:"reason,omitempty" jsonschema:"approved, denied: the condition's reason. failed: the failure reason. throttled: the quota."`
	Message  string `json:"message,omitempty" jsonschema:"approved, denied: the condition's message. throttled: a description of the quota. reviewed: a description of the result."`

	Serial        string    `json:"serial,omitempty" jsonschema:"issued, verified, observed, failed: the certificate's serial number, in lower-case hex with no leading zeros."`
	NotBefore     time.Time `json:"notBefore,omitzero" jsonschema:"issued: the start of validity."`
	NotAfter      time.Time `json:"notAfter,omitzero" jsonschema:"issued: the end of validity."`
	Names         []string  `json:"names,omitempty" jsonschema:"issued: the common name, then the DNS names and addresses."`
	Uninitialized bool      `json:"uninitialized,omitempty" jsonschema:"issued, observed: a cloud provider had not yet initialized the Node."`
	Certificate   string    `json:"certificate,omitempty" jsonschema:"issued: the certificate and any intermediates in PEM, unless they exceed 32 KiB."`
	Lineage       *Lineage  `json:"lineage,omitempty" jsonschema:"issued: what a serving certificate carries forward from the node's earlier ones."`

	Issuer        Issuer `json:"issuer,omitzero" jsonschema:"issued, observed: the CA that signed the certificate."`
	IssuerTrusted bool   `json:"issuerTrusted,omitempty" jsonschema:"issued, observed: the cluster's CA bundle contained the issuer then."`
	KeyAlgorithm  string `json:"keyAlgorithm,omitempty" jsonschema:"issued: the algorithm and size of the certificate's key, such as ECDSA-P-256."`

	NodeUID string  `json:"nodeUID,omitempty" jsonschema:"issued, verified, observed: the UID of the Node that had the name then."`
	Served  *Served `json:"served,omitempty" jsonschema:"observed: the certificate that the kubelet serves."`

	Probe    Probe   `json:"probe,omitempty" jsonschema:"verified, failed: the check that ran last."`
	Attempts int     `json:"attempts,omitempty" jsonschema:"verified, failed: how many attempts were made."`
	Seconds  float64 `json:"seconds,omitempty" jsonschema:"verified, failed: the time since the request was created."`
	Ready    *bool   `json:"ready,omitempty" jsonschema:"verified: whether the Node was Ready."`
	Error    string  `json:"error,omitempty" jsonschema:"failed: the last error."`

	User      string    `json:"user,omitempty" jsonschema:"reviewed: the user that the API server authenticated."`
	Operation Operation `json:"operation,omitempty" jsonschema:"reviewed: the requested operation."`
	Allowed   *bool     `json:"allowed,omitempty" jsonschema:"reviewed: the result. The API server may still have rejected an approval that was allowed."`

	Waiting int `json:"waiting,omitempty" jsonschema:"throttled: how many requests were waiting when the quota was exceeded."`

	Action *BlockAction `json:"action,omitempty" jsonschema:"blocked, unblocked: the user, the reason and the time."`

	Gap *Gap `json:"gap,omitempty" jsonschema:"gap: the period in which outcomes may be missing."`
}

// Operation is an API operation that the webhook reviews.
type Operation string

// The operations.
const (
	Creation Operation = "create"
	Approval Operation = "approve"
)

// Probe is a method of verifying a node.
type Probe string

// The probe methods.
const (
	ProbeTLS       Probe = "tls"
	ProbeProxy     Probe = "proxy"
	ProbeHeartbeat Probe = "heartbeat"
)

// The reasons of a failed outcome.
const (
	NeverIssued    Reason = "NeverIssued"
	SignerFailed   Reason = "SignerFailed"
	BadCertificate Reason = "BadCertificate"
	Deleted        Reason = "Deleted"
	NotAnswering   Reason = "NotAnswering"
)

// The reasons of a throttled outcome.
const (
	ApprovalQuota        Reason = "ApprovalQuota"
	RefusalQuota         Reason = "RefusalQuota"
	FollowQuota          Reason = "FollowQuota"
	RequesterFollowQuota Reason = "RequesterFollowQuota"
)

// New returns an outcome of type t. The stream that records it fills in its ID and Source.
func New(t Type, data Data) Outcome {
	return Outcome{
		SpecVersion: "1.0", Type: t, Time: time.Now().UTC(),
		DataContentType: "application/json", DataSchema: DataSchema, Data: data,
	}
}

// Identity returns only the fields that identify the request.
func (d *Data) Identity() Data {
	return Data{CSR: d.CSR, UID: d.UID, Kind: d.Kind, Requester: d.Requester, Holder: d.Holder}
}

// ParseOutcome decodes and validates one outcome.
func ParseOutcome(raw []byte) (Outcome, error) {
	var o Outcome
	switch err := json.Unmarshal(raw, &o); {
	case err != nil:
		return o, fmt.Errorf("decode outcome: %w", err)
	case o.ID == "" || o.Type == "":
		return o, errors.New("invalid outcome: id or type is missing")
	case o.DataSchema != DataSchema:
		return o, fmt.Errorf("unsupported dataschema %q: expected %s", o.DataSchema, DataSchema)
	}
	return o, nil
}
