package policy_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
)

const (
	certificateLifetime = 365 * 24 * time.Hour
	signerBackdate      = 5 * time.Minute
)

// model is a cluster, its network and its record. It implements history.Cluster.
type model struct {
	now   time.Time
	hosts []*host
	// responders has the host that responds at each reachable address.
	responders map[string]*host
	// signed has every certificate that the cluster signed, by the Certificate field of its outcome.
	signed map[string]events.Data
	record modelRecord
	// isRecordDelayed withholds the next issued outcome until the one after it is recorded.
	isRecordDelayed bool
	delayed         *history.Issuance
}

// host is one machine and its Node.
type host struct {
	name           string
	isControlPlane bool
	// created is when the Node was created, or zero if there is no Node.
	created         time.Time
	listed          []string // sorted, and includes name
	isUninitialized bool
	isDown          bool
	isQuotaExceeded bool
	served          *certificate
	inCluster       []*history.Issuance
	entitlement
}

// certificate is a serving certificate.
type certificate struct {
	names    []string
	issuedAt time.Time
}

func (h *host) listsName(name string) bool {
	return !h.created.IsZero() && containsAlias(h.listed, name)
}

// containsAlias reports whether names has name, or a UUID name with the same first label.
func containsAlias(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool {
		return other == name || slices.Contains(uuidNames, name) && slices.Contains(uuidNames, other) &&
			other[:36] == name[:36]
	})
}

func isIPAddress(name string) bool {
	return slices.Contains(privateAddresses, name) || isPublicAddress(name) || name == linkLocalAddress
}

// modelRecord has each node's issued outcomes, in the order of storage.
type modelRecord map[string][]*events.Outcome

func (r modelRecord) Issued(_ context.Context, node string) iter.Seq2[*events.Outcome, error] {
	return func(yield func(*events.Outcome, error) bool) {
		for _, outcome := range slices.Backward(r[node]) {
			if !yield(outcome, nil) {
				return
			}
		}
	}
}

func (m *model) getHost(name string) *host {
	return m.hosts[slices.IndexFunc(m.hosts, func(h *host) bool { return h.name == name })]
}

func (m *model) ListIssuances(node string) []*history.Issuance { return m.getHost(node).inCluster }
func (m *model) GetCreationTime(node string) time.Time         { return m.getHost(node).created }
func (m *model) Now() time.Time                                { return m.now }

func (m *model) VerifyCertificate(_ context.Context, node string, issued *events.Data) (bool, error) {
	signed, found := m.signed[issued.Certificate]
	return found && signed.Node == node && (signed.Kind == events.Serving) == (issued.Kind == events.Serving) &&
		signed.NotBefore.Equal(issued.NotBefore) && signed.NotAfter.Equal(issued.NotAfter) &&
		slices.Equal(signed.Names, issued.Names), nil
}

func (m *model) isExpired(c *certificate) bool {
	return m.now.After(c.issuedAt.Add(certificateLifetime))
}

// signCertificate returns a new certificate of h, which is not recorded yet.
func (m *model) signCertificate(h *host, kind events.Kind, names []string) *history.Issuance {
	serial := fmt.Sprint(len(m.signed))
	data := events.Data{
		Kind: kind, Node: h.name, Serial: serial, Certificate: serial, Uninitialized: h.isUninitialized,
		NotBefore: m.now.Add(-signerBackdate), NotAfter: m.now.Add(certificateLifetime),
		Names: append([]string{events.NodePrefix + h.name}, names...),
	}
	m.signed[serial] = data
	return &history.Issuance{Data: data, Time: m.now, InCluster: true}
}

// publishIssuance adds issuance to the cluster's CSRs and to the record.
func (m *model) publishIssuance(issuance *history.Issuance) {
	h := m.getHost(issuance.Node)
	cached := *issuance
	cached.ContestedNames = nil // only the record has the overruled hold's names
	h.inCluster = append(h.inCluster, &cached)
	if m.isRecordDelayed && m.delayed == nil && !issuance.Manual {
		m.isRecordDelayed = false
		m.delayed = issuance
		return
	}
	m.recordIssuance(issuance)
	m.flushRecord()
}

func (m *model) flushRecord() {
	if m.delayed != nil {
		m.recordIssuance(m.delayed)
		m.delayed = nil
	}
}

func (m *model) recordIssuance(issuance *history.Issuance) {
	outcome := &events.Outcome{Type: events.Issued, Time: m.now, Data: issuance.Data}
	if issuance.Kind == events.Serving {
		reader := history.Reader{Cluster: m, Records: []history.Record{m.record}}
		outcome.Data.Lineage = sample.Must(reader.ComputeLineage(context.Background(), issuance))
	}
	m.record[issuance.Node] = append(m.record[issuance.Node], outcome)
}

// requestCache has the requests by node and names, because signing one costs more than deciding it.
var requestCache = map[string]events.Request{}

func buildServingRequest(node string, names []string) events.Request {
	key := node + " " + strings.Join(names, " ")
	if _, found := requestCache[key]; !found {
		request := sample.NewNodeWith(node, names...).NewServingRequest()
		request.Key = "ed25519"
		object, _ := request.Build()
		requestCache[key] = kube.TrimCSR(object).Request()
	}
	return requestCache[key]
}

// describeNodes returns the facts that the cache and the Leases provide for a request of h.
func (m *model) describeNodes(h *host, names []string) events.Facts {
	listLabels := func(h *host) []string {
		if h.isControlPlane {
			return []string{"node-role.kubernetes.io/control-plane="}
		}
		return nil
	}
	facts := events.Facts{
		Review: &events.Review{Allowed: true}, ServiceCIDRs: []string{sample.ServiceRange},
		Node: &events.Node{Addresses: h.listed, Labels: listLabels(h), Uninitialized: h.isUninitialized},
	}
	for _, name := range names {
		hasSameKey := func(listed string) bool { return policy.GetClaimKey(listed) == policy.GetClaimKey(name) }
		for _, other := range m.hosts {
			if other == h || other.created.IsZero() || !slices.ContainsFunc(other.listed, hasSameKey) {
				continue
			}
			claim := events.Claim{Name: name, Node: other.name, IsName: name == other.name, Labels: listLabels(other)}
			claim.Down = &events.Down{Older: other.created.Before(h.created)}
			if other.isDown {
				claim.Down.Seconds = 600
			}
			facts.Claims = append(facts.Claims, claim)
		}
	}
	return facts
}

func (m *model) probeAddress(requester *host, address string) events.ProbeResult {
	result := events.ProbeResult{Address: address}
	switch responder := m.responders[address]; {
	case requester.isQuotaExceeded:
		result.Result = events.ProbeSkipped
	case responder == nil:
		result.Result = events.ProbeNoResponse
	case responder.served == nil:
		result.Result = events.ProbeNoCertificate
	default:
		result.Result = events.ProbeSigned
		result.Node = responder.name
		result.Expired = m.isExpired(responder.served)
		if responder == requester {
			result.Names = responder.served.names
		}
	}
	return result
}

// modelDecision is a decision with its inputs.
type modelDecision struct {
	policy.Decision
	inputs    *events.Inputs
	heldNames []string
}

var defaultPolicy = policy.NewDefault()

// decideRequest runs the history, the probes and the rules for a request of h, as the evaluator does.
func (m *model) decideRequest(h *host, names []string, facts events.Facts, record modelRecord) (d modelDecision) {
	d.inputs = &events.Inputs{Request: buildServingRequest(h.name, names), Facts: facts}
	reader := history.Reader{Cluster: m, Records: []history.Record{record}}
	if err := reader.AddFacts(context.Background(), h.name, names, &d.inputs.Facts); err != nil {
		panic(err)
	}
	d.Decision, d.heldNames = policy.DecideEachName(d.inputs, defaultPolicy, func(targets policy.ProbeTargets) {
		for _, address := range targets.Addresses {
			d.inputs.Facts.Proof.ProbeResults = append(d.inputs.Facts.Proof.ProbeResults, m.probeAddress(h, address))
		}
		for _, name := range targets.Names {
			d.inputs.Facts.Resolved = append(d.inputs.Facts.Resolved, events.Resolution{Name: name})
		}
	})
	return d
}
