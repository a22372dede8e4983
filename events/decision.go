package events

import "time"

// Kind is a kind of request that Countersign decides.
type Kind string

// The request kinds. Any other request has the empty kind.
const (
	Bootstrap Kind = "bootstrap"
	Renewal   Kind = "renewal"
	Recovery  Kind = "recovery"
	Serving   Kind = "serving"
	Cluster   Kind = "cluster"
)

// Verdict is the result of a decision.
type Verdict string

// The verdicts. Ignore is never recorded.
const (
	Approve Verdict = "approve"
	Hold    Verdict = "hold"
	Deny    Verdict = "deny"
	Ignore  Verdict = "ignore"
)

// Reason is a stable CamelCase identifier for a rule violation or a failure.
type Reason string

// Finding is one rule violation.
type Finding struct {
	Reason Reason `json:"reason"`
	Actual string `json:"seen" jsonschema:"The value that violated the rule."`
	Fix    string `json:"mend" jsonschema:"How to fix the violation."`
}

// Inputs holds everything that a decision reads except the policy, so that it can be replayed from the record.
type Inputs struct {
	Request Request `json:"request"`
	Facts   Facts   `json:"facts"`
}

// MaxRequestBytes is the maximum size of a PEM request that is parsed or recorded. An ML-DSA-87 request is about 10 KB.
const MaxRequestBytes = 16 << 10

// Request is a CertificateSigningRequest as returned by the API server.
type Request struct {
	Name              string    `json:"name,omitempty"`
	ResourceVersion   string    `json:"resourceVersion"`
	Created           time.Time `json:"created"`
	Signer            string    `json:"signer"`
	Username          string    `json:"username"`
	Groups            []string  `json:"groups,omitempty"`
	Usages            []string  `json:"usages,omitempty"`
	ExpirationSeconds int32     `json:"expirationSeconds,omitempty"`
	ClusterLabel      *string   `json:"clusterLabel,omitempty" jsonschema:"The label open-cluster-management.io/cluster-name."`
	AddOn             bool      `json:"addOn,omitempty" jsonschema:"Whether it has the label open-cluster-management.io/addon-name."`
	PEM               string    `json:"pem,omitempty" jsonschema:"The PKCS #10 request, unless it is oversized."`
	OversizedBytes    int       `json:"oversizedBytes,omitempty" jsonschema:"The size of a request that exceeds the size limit."`
}

// Facts is the evidence gathered for a decision. Facts that no rule of the request's kind reads are omitted.
type Facts struct {
	Review             *Review   `json:"review,omitempty" jsonschema:"The SubjectAccessReview of the requester."`
	Node               *Node     `json:"node,omitempty" jsonschema:"The Node that the request names, if it exists."`
	Claims             []Claim   `json:"claims,omitempty" jsonschema:"Other Nodes that have a requested name or address."`
	ServiceCIDRs       []string  `json:"serviceCIDRs,omitempty"`
	LikelyServiceCIDRs []string  `json:"likelyServiceCIDRs,omitempty" jsonschema:"If the cluster has no ServiceCIDRs, the widest range whose first address is the kubernetes Service's."`
	Platform           Platform  `json:"platform,omitempty" jsonschema:"GKE, EKS, AKS or OKD, if the cluster is one."`
	APIServerNames     []string  `json:"apiServerNames,omitempty" jsonschema:"The names in the API server's certificate."`
	Named              bool      `json:"named,omitempty" jsonschema:"An operator passed this node's name to a command."`
	Newer              string    `json:"newer,omitempty" jsonschema:"A newer bootstrap request for the same node."`
	Conflicting        string    `json:"rival,omitempty" jsonschema:"A pending bootstrap request for the same node from another requester."`
	Admitted           time.Time `json:"admitted,omitzero" jsonschema:"When a bootstrap request for the same node was last approved."`
	Override           *Override `json:"override,omitempty" jsonschema:"The hold rules that an operator overrode."`

	Block *BlockAction `json:"block,omitempty" jsonschema:"Present if the node is blocked."`

	Proof          *Proof          `json:"proof,omitempty" jsonschema:"Present for a serving request whose Node exists. Absent from decisions before version 0.3.0."`
	Recovery       *RecoveryFacts  `json:"recovery,omitempty" jsonschema:"Present for a recovery request whose Node exists."`
	Machines       *Machines       `json:"machines,omitempty" jsonschema:"Present if the policy required a Machine lookup."`
	Resolved       []Resolution    `json:"resolved,omitempty" jsonschema:"The DNS names that were resolved, for the policy or as proof."`
	ManagedCluster *ManagedCluster `json:"managedCluster,omitempty" jsonschema:"Present if the policy required a ManagedCluster lookup."`
}

// Review is the result of a SubjectAccessReview.
type Review struct {
	Allowed bool   `json:"allowed"`
	Detail  string `json:"detail,omitempty" jsonschema:"The authorizer's reason, if not allowed."`
}

// Node holds the fields of a Node that the rules read.
type Node struct {
	Addresses     []string `json:"addresses,omitempty" jsonschema:"status.addresses of every type."`
	Labels        []string `json:"labels,omitempty" jsonschema:"The labels that a kubelet can't set, each as key=value."`
	Live          bool     `json:"live,omitempty" jsonschema:"The Node is Ready, has a current Lease, or is too new to have a Lease. Set only if a rule needs it."`
	Uninitialized bool     `json:"uninitialized,omitempty" jsonschema:"The Node has a cloud provider's uninitialized taint."`
}

// Claim records that another Node has a requested name or address.
type Claim struct {
	Name      string   `json:"name"`
	Node      string   `json:"node"`
	IsName    bool     `json:"isName,omitempty" jsonschema:"The name is that Node's name, not only one of its addresses."`
	Labels    []string `json:"labels,omitempty" jsonschema:"That Node's labels that a kubelet can't set."`
	More      bool     `json:"more,omitempty" jsonschema:"Further Nodes list the name, and are not recorded."`
	OnMachine *bool    `json:"onMachine,omitempty" jsonschema:"Whether that Node's Machine has the name, if Machines were looked up."`
	Down      *Down    `json:"down,omitempty" jsonschema:"Present if that Node's liveness was checked."`

	IssuedLater bool `json:"issuedLater,omitempty" jsonschema:"That Node's last certificate has the name, and is later than the requester's."`
}

// Down describes how long another Node has been down.
type Down struct {
	Seconds int64 `json:"seconds" jsonschema:"The time since its Lease expired, or 0 if the Node is live."`
	Older   bool  `json:"older" jsonschema:"The Node was created before the requester's Node."`

	BeforeBootstrap bool `json:"beforeBootstrap,omitempty" jsonschema:"The Node was created before the requester's latest bootstrap."`
}

// Override is an operator's instruction to ignore violations of some hold rules.
type Override struct {
	Reason Reason   `json:"reason"`
	Also   []Reason `json:"also,omitempty" jsonschema:"Further overridden rules."`
	Why    string   `json:"why"`
}

// Reasons returns the reason of every overridden rule.
func (o *Override) Reasons() []Reason { return append([]Reason{o.Reason}, o.Also...) }

// Machines is the result of a Machine lookup for one node.
type Machines struct {
	Found []Machine `json:"found,omitempty"`
}

// Machine holds the fields of a Cluster API or OpenShift Machine that the rules read.
type Machine struct {
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	Addresses []string  `json:"addresses,omitempty"`
	NodeRef   string    `json:"nodeRef,omitempty"`
	Deleting  bool      `json:"deleting,omitempty"`
	InPool    bool      `json:"inPool,omitempty" jsonschema:"The Machine belongs to a MachinePool, so it was created after its instance."`
}

// Resolution is the lookup result for one DNS name. If Addresses and Error are both empty, the name does not exist.
type Resolution struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses,omitempty"`
	Error     string   `json:"error,omitempty" jsonschema:"The lookup error, if it failed or is in progress."`
}

// ManagedCluster holds the fields of an Open Cluster Management ManagedCluster that the rules read.
type ManagedCluster struct {
	Exists      bool `json:"exists"`
	Accepted    bool `json:"accepted,omitempty"`
	Joined      bool `json:"joined,omitempty"`
	Unavailable bool `json:"unavailable,omitempty"`
}
