package policy

import (
	"net/netip"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
)

// Policy is a compiled policy file. It adds evidence and conditions, and never affects validation or authorization.
// Decided outcomes store its JSON encoding: see Excerpt.
type Policy struct {
	Hash    string   `json:"-"`
	Groups  []Group  `json:"groups,omitempty"`
	Shared  []Shared `json:"shared,omitempty"`
	Reserve NameSet  `json:"reserved,omitzero"`
	// ReuseAfter is how long a Node must be down before a newer Node may use its address. Zero disables reuse.
	ReuseAfter time.Duration `json:"reuseAfterNs,omitempty"`
	DNS        *DNS          `json:"dns,omitempty"`
	Machines   *Machines     `json:"machines,omitempty"`
	Bootstrap  []Admission   `json:"bootstrap,omitempty"`
	Clusters   []Admission   `json:"clusters,omitempty"`

	index *groupIndex // derived from Groups; nil to scan them
}

// NewDefault returns the policy of an installation without a policy file.
func NewDefault() *Policy { return &Policy{Hash: "none"} }

// Group limits what its nodes may request. A node in several groups may request what any of them allows.
type Group struct {
	Name   string   `json:"name"`
	Nodes  Patterns `json:"nodes,omitempty"`
	Labels []string `json:"labels,omitempty"` // key=value pairs that a kubelet cannot set
	// Allowed holds the allowed names. If it has no name patterns, a DNS name must resemble the node's name.
	Allowed NameSet `json:"allowed,omitzero"`
	// MustResemble requires a DNS name to resemble the node's name in addition to matching a pattern.
	MustResemble bool          `json:"mustResemble,omitempty"`
	MaxLifetime  time.Duration `json:"maxLifetimeNs,omitempty"` // zero for no limit
	// RequireProof makes the group only a restriction: an allowed name must still pass the default rules.
	RequireProof bool `json:"requireProof,omitempty"`
	// KubeletPort, if not zero, is the port at which the addresses of the group's nodes are probed.
	KubeletPort int `json:"kubeletPort,omitempty"`
	// Requesters are the service accounts that may request serving certificates for the group's nodes.
	Requesters []string `json:"requesters,omitempty"`
}

// Shared allows several nodes to have the same DNS names or IP addresses.
type Shared struct {
	Nodes Patterns `json:"nodes"`
	NameSet
}

// NameSet is a set of DNS names and IP addresses.
type NameSet struct {
	Names  Patterns       `json:"names,omitempty"`
	Ranges []netip.Prefix `json:"ranges,omitempty"`
}

// containsName reports whether s contains the canonical name. node and addresses expand the patterns' placeholders.
func (s *NameSet) containsName(name, node string, addresses []string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return slices.ContainsFunc(s.Ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
	return slices.ContainsFunc(s.Names, func(p Pattern) bool { return p.matchExpandedPattern(name, node, addresses) })
}

// DNS requires DNS names to resolve to the node's own addresses.
type DNS struct {
	Server string   `json:"server,omitempty"` // empty for the system resolver
	Except Patterns `json:"except,omitempty"`
}

// RequiresLookup reports whether the canonical name must resolve. node and addresses expand the placeholders in
// d.Except.
func (d *DNS) RequiresLookup(name, node string, addresses []string) bool {
	return d != nil && !isAddress(name) && !(&NameSet{Names: d.Except}).containsName(name, node, addresses)
}

// Machines configures Machine objects or an HTTP inventory as evidence for this cluster's nodes.
type Machines struct {
	MachineSource   `json:"-"`
	BootstrapWindow time.Duration `json:"bootstrapWindowNs"`
	Except          Patterns      `json:"except,omitempty"` // nodes that have no Machine
	// AllowProven allows a proven address that the Machine does not list.
	AllowProven bool `json:"allowProvenAddresses,omitempty"`
	// Rejoin allows a Machine's node to bootstrap again while its Node is down.
	Rejoin bool `json:"rejoin,omitempty"`
	// FromInventory is true if the source is an inventory, which is never queried for a node in Except.
	FromInventory bool `json:"fromInventory,omitempty"`
}

// The API groups that define a Machine resource.
const (
	ClusterAPI          = "cluster.x-k8s.io"
	OpenShiftMachineAPI = "machine.openshift.io"
)

// MachineSource selects either the Machine objects to watch, or an inventory. No rule reads it.
type MachineSource struct {
	APIGroup, Namespace, ClusterName string
	Inventory                        InventoryEndpoint
}

// InventoryEndpoint locates an HTTP inventory. URL has no trailing slash, and the files are optional.
type InventoryEndpoint struct{ URL, CAFile, TokenFile string }

// Admission allows the first request of the nodes or clusters that match Names.
type Admission struct {
	Names Patterns `json:"names"`
	// If Users and Groups are both empty, any bootstrapper may request a node's certificate.
	Users  []string `json:"users,omitempty"`
	Groups []string `json:"groups,omitempty"`
	Rejoin bool     `json:"rejoin,omitempty"`
}

func (a *Admission) listsRequester(r *events.Request) bool {
	return slices.Contains(a.Users, r.Username) ||
		slices.ContainsFunc(a.Groups, func(group string) bool { return slices.Contains(r.Groups, group) })
}

func (a *Admission) admitsRequest(name string, r *events.Request) bool {
	return a.Names.matchName(name) && (len(a.Users)+len(a.Groups) == 0 || a.listsRequester(r))
}

func isAdmitted(admissions []Admission, name string, r *events.Request) bool {
	return slices.ContainsFunc(admissions, func(a Admission) bool { return a.admitsRequest(name, r) })
}

func isRejoinAdmitted(admissions []Admission, name string, r *events.Request) bool {
	return slices.ContainsFunc(admissions, func(a Admission) bool { return a.Rejoin && a.admitsRequest(name, r) })
}

// RestrictsBootstrap reports whether the policy specifies which nodes may join, by name or by Machine.
func (p *Policy) RestrictsBootstrap() bool { return len(p.Bootstrap) > 0 || p.Machines != nil }

// ExpectsNode reports whether the policy could expect node, given its machines, for any requester.
func (p *Policy) ExpectsNode(node string, machines *events.Machines) bool {
	return machines != nil && len(machines.Found) > 0 ||
		slices.ContainsFunc(p.Bootstrap, func(a Admission) bool { return a.Names.matchName(node) })
}

// AllowsWithoutProof reports whether node's Machine or one of its groups can allow a new address without proof.
func (p *Policy) AllowsWithoutProof(node string, labels []string) bool {
	return p.Machines != nil && !p.Machines.Except.matchName(node) ||
		len(p.getMembership(node, labels).excludeProofGroups().groups) > 0
}

// AllowsSharing reports whether sharedAddresses allows node to have name. addresses are the IP addresses that node
// lists.
func (p *Policy) AllowsSharing(node, name string, addresses []string) bool {
	return slices.ContainsFunc(p.Shared, func(shared Shared) bool {
		// A kubelet can list any address, so only an address that is itself shared may expand a placeholder.
		isUnshared := func(address string) bool { return !shared.containsName(address, node, nil) }
		return shared.Nodes.matchName(node) &&
			shared.containsName(name, node, slices.DeleteFunc(slices.Clone(addresses), isUnshared))
	})
}
