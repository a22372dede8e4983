package sample

import (
	"cmp"
	"crypto/tls"
	_ "embed" // for the scenario files
	"fmt"
	"net"
	"net/netip"
	"slices"

	"sigs.k8s.io/yaml"
)

var (
	//go:embed scenarios.yaml
	scenariosYAML string
	//go:embed ownership-scenarios.yaml
	ownershipScenariosYAML string
)

// listenRanges have the addresses at which a kubelet listens by default.
var listenRanges = []netip.Prefix{
	netip.MustParsePrefix("10.200.0.0/16"), netip.MustParsePrefix("192.0.2.192/26"),
	netip.MustParsePrefix("2001:db8:200::/48"),
}

// Scenario is a sequence of events on a few nodes. The scenario files document the step types.
type Scenario struct {
	Name  string `json:"story"`
	Why   string
	Steps []Step
}

// Step is one event in a scenario. Each action field has the name of the node that it applies to.
type Step struct {
	Node              *Node
	ListenAddresses   []string `json:"at"`
	Request           string   `json:"ask"`
	Expected          string   `json:"want"`
	Manual            bool     `json:"byHand"`
	Stop              string
	Partition         string `json:"cut"`
	DeleteCertificate string `json:"wipe"`
	DeleteNode        string `json:"drop"`
	Forge             string
	ForgedIdentity    string `json:"as"`
	Bootstrap         string
	Names             []string
	Discard           bool
	Relay, To         string
}

// LoadScenarios parses the scenario files followed by extraYAML, which has the same format.
func LoadScenarios(extraYAML string) (all []Scenario) {
	if err := yaml.UnmarshalStrict([]byte(scenariosYAML+ownershipScenariosYAML+extraYAML), &all); err != nil {
		panic(fmt.Errorf("parse scenarios: %w", err))
	}
	return all
}

// Environment is the cluster and network in which scenarios run.
type Environment interface {
	// UpdateNode writes a Node and its Lease. The Lease is ten minutes old if the Node is not ready.
	UpdateNode(Node)
	DeleteNode(name string)
	// StartListener starts a kubelet TLS listener at host:port. If c is nil, every handshake fails.
	StartListener(address string, c *tls.Certificate)
	StopListener(address string)
	// ForgeCertificate creates a certificate for node that the cluster CA did not sign.
	ForgeCertificate(node string) *tls.Certificate
	// RequestCertificate creates a CSR, checks Countersign's verdict against approval, and deletes the CSR. If a
	// certificate is issued, onIssued is called with it before the deletion.
	RequestCertificate(request Request, approval Approval, onIssued func(*tls.Certificate)) error
	// WaitForNextSecond waits until the next second starts, because creationTimestamp has a resolution of one second.
	WaitForNextSecond()
}

// Approval is the expected verdict of a CSR, and whether an operator then approves it manually.
type Approval struct {
	// Expected is "approved" or "pending", or empty to accept any verdict.
	Expected string
	Manual   bool
}

type kubeletState struct {
	node            Node
	listenAddresses []string
	certificate     *tls.Certificate
}

// Runner runs one scenario.
type Runner struct {
	Scenario
	env      Environment
	next     int
	kubelets map[string]*kubeletState
	// relays has, by a kubelet's host:port, the host:port pairs that forward to it. A relay is simulated by a second
	// listener with the kubelet's certificate.
	relays map[string][]string
}

// NewRunner returns a runner for the scenario in env, positioned at the first step.
func (s Scenario) NewRunner(env Environment) *Runner {
	return &Runner{Scenario: s, env: env, kubelets: map[string]*kubeletState{}, relays: map[string][]string{}}
}

// RunStepsUntil runs the remaining steps with an index below end. It returns an error at the first unexpected verdict.
func (r *Runner) RunStepsUntil(end int) error {
	for ; r.next < end; r.next++ {
		if err := r.runStep(&r.Steps[r.next], fmt.Sprint(r.Name, "-", r.next+1)); err != nil {
			return fmt.Errorf("%s, step %d: %w", r.Name, r.next+1, err)
		}
		for _, k := range r.kubelets {
			r.env.UpdateNode(k.node)
		}
		r.env.WaitForNextSecond()
	}
	return nil
}

func (r *Runner) runStep(s *Step, csrName string) error {
	k := r.kubelets[cmp.Or(s.Request, s.Stop, s.Partition, s.DeleteCertificate, s.DeleteNode, s.Forge)]
	switch {
	case s.Node != nil:
		k = cmp.Or(r.kubelets[s.Node.Name], &kubeletState{})
		r.kubelets[s.Node.Name] = k
		k.node = *s.Node
		listenAddresses := s.ListenAddresses
		for _, address := range k.node.NewServingRequest().IPs {
			containsAddress := func(prefix netip.Prefix) bool { return prefix.Contains(netip.MustParseAddr(address)) }
			if s.ListenAddresses == nil && slices.ContainsFunc(listenRanges, containsAddress) {
				listenAddresses = append(listenAddresses, net.JoinHostPort(address, "10250"))
			}
		}
		r.replaceListeners(k, listenAddresses, k.certificate)
	case s.Stop != "":
		r.replaceListeners(k, nil, k.certificate)
		k.node.NotReady = true
	case s.Partition != "":
		k.node.NotReady = true
	case s.DeleteCertificate != "":
		r.replaceListeners(k, k.listenAddresses, nil)
	case s.Forge != "":
		r.replaceListeners(k, k.listenAddresses, r.env.ForgeCertificate(s.ForgedIdentity))
	case s.DeleteNode != "":
		r.replaceListeners(k, nil, nil)
		delete(r.kubelets, s.DeleteNode)
		r.env.DeleteNode(s.DeleteNode)
	case s.Bootstrap != "":
		request := Node{Name: s.Bootstrap}.NewBootstrapRequest()
		request.Name = csrName
		return r.env.RequestCertificate(request, Approval{Manual: true}, func(*tls.Certificate) {})
	case s.Relay != "":
		r.startRelay(s.Relay, s.To)
	case s.Request != "":
		request := k.node.NewServingRequest()
		if s.Names != nil {
			request = NewNodeWith(k.node.Name, s.Names...).NewServingRequest()
		}
		request.Name = csrName
		return r.env.RequestCertificate(request, Approval{s.Expected, s.Manual}, func(c *tls.Certificate) {
			if !s.Discard {
				r.replaceListeners(k, k.listenAddresses, c)
			}
		})
	}
	return nil
}

func (r *Runner) startRelay(address, target string) {
	r.relays[target] = append(r.relays[target], address)
	for _, k := range r.kubelets {
		if slices.Contains(k.listenAddresses, target) {
			r.env.StartListener(address, k.certificate)
		}
	}
}

func (r *Runner) replaceListeners(k *kubeletState, listenAddresses []string, c *tls.Certificate) {
	for _, address := range r.addRelays(k.listenAddresses) {
		r.env.StopListener(address)
	}
	k.listenAddresses = listenAddresses
	k.certificate = c
	for _, address := range r.addRelays(listenAddresses) {
		r.env.StartListener(address, c)
	}
}

// addRelays returns targets and the addresses that forward to them.
func (r *Runner) addRelays(targets []string) []string {
	addresses := slices.Clone(targets)
	for _, target := range targets {
		addresses = append(addresses, r.relays[target]...)
	}
	return addresses
}
