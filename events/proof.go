package events

import "time"

// Proof is the evidence for a serving decision that a kubelet cannot write: past certificates and probe results.
type Proof struct {
	Version          int           `json:"version,omitempty" jsonschema:"The version of the serving rules that the evidence was gathered for. Absent for version 1."`
	FirstRequest     bool          `json:"firstRequest,omitempty" jsonschema:"The node has had no certificate since its latest bootstrap, or only ones approved under the uninitialized taint, which is now gone."`
	LastCertificates []Certificate `json:"lastCertificates,omitempty" jsonschema:"The node's last serving certificate among the cluster's requests, and the record's if that is later. A name that is missing from any of them is new."`
	RecordUnreadable bool          `json:"recordUnreadable,omitempty" jsonschema:"The record could not be read, so the certificate that the kubelet serves counts as a last certificate."`
	AwaitingCopy     bool          `json:"awaitingCopy,omitempty" jsonschema:"This replica had not yet replicated the record from a peer. If the kubelet serves no certificate, its last certificate is treated as having no names."`
	ProbeResults     []ProbeResult `json:"answers,omitempty" jsonschema:"The result of each probe."`
}

// ProofVersion is the Proof.Version of new decisions.
const ProofVersion = 2

// Certificate is a serving certificate that was issued to a node.
type Certificate struct {
	Serial    string    `json:"serial"`
	NotBefore time.Time `json:"notBefore"`
	Names     []string  `json:"names" jsonschema:"Its DNS names and addresses."`
	Expired   bool      `json:"expired,omitempty"`
	Verified  bool      `json:"verified,omitempty" jsonschema:"It was read from the API server, or its signature was checked. The signature is checked only if a rule depends on it."`
	Trust
}

// Trust is what a serving certificate inherits from the node's earlier certificates and from operators' approvals.
type Trust struct {
	PublicIPv4  bool     `json:"publicIPv4,omitempty" jsonschema:"The node's first certificate since its bootstrap had a public IPv4 address, or an operator approved one."`
	ManualNames []string `json:"manualNames,omitempty" jsonschema:"The names that an operator approved despite another Node's listing, and that every later certificate kept."`
}

// Lineage summarizes a node's serving certificates up to one of them, so that a decision reads no earlier outcome.
type Lineage struct {
	Excluded    bool `json:"excluded,omitempty" jsonschema:"Someone else approved this certificate with a reserved name that the Node did not list, so it is not the kubelet's."`
	Superseded  bool `json:"superseded,omitempty" jsonschema:"The node had a later certificate when this one was recorded."`
	Initialized bool `json:"initialized,omitempty" jsonschema:"A certificate since the latest bootstrap was approved without the uninitialized taint."`
	Trust
}

// ProbeResult is the result of a TLS handshake with one address.
type ProbeResult struct {
	Address string      `json:"address"`
	Port    int         `json:"port"`
	Result  ProbeStatus `json:"result"`
	Node    string      `json:"node,omitempty" jsonschema:"signed: the node that the certificate is for."`
	Expired bool        `json:"expired,omitempty" jsonschema:"signed: the certificate is not valid now."`
	Names   []string    `json:"names,omitempty" jsonschema:"signed: the certificate's DNS names and addresses, if it is the requester's."`
	Detail  string      `json:"detail,omitempty" jsonschema:"other: a description of the response. notAsked: why the probe was skipped."`

	OnOtherMachine bool `json:"onOtherMachine,omitempty" jsonschema:"Another node's Machine has the address."`
}

// ProbeStatus classifies the response to a probe.
type ProbeStatus string

// The probe statuses.
const (
	ProbeSigned        ProbeStatus = "signed"        // a kubelet certificate that the cluster signed
	ProbeNoCertificate ProbeStatus = "noCertificate" // a kubelet that has no certificate yet
	ProbeOtherResponse ProbeStatus = "other"         // any other response
	ProbeNoResponse    ProbeStatus = "silent"
	ProbePending       ProbeStatus = "pending" // the handshake is in progress
	ProbeSkipped       ProbeStatus = "notAsked"
)
