package policy_test

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/countersign/countersign/events"
)

const (
	reservedAddress  = "10.96.0.1"
	linkLocalAddress = "fe80::1"
	attackerName     = "rogue"
)

// The pools are small, so that nodes often list the same name.
var (
	privateAddresses = []string{"10.200.0.1", "10.200.0.2", "10.200.0.3", "10.200.0.4"}
	publicAddresses  = []string{"203.0.113.1", "203.0.113.2", "203.0.113.3"}
	uuidNames        = []string{
		"5f0c2a1e-7b3d-4c8a-9e61-0d2f4b6a8c10.a.example", "5f0c2a1e-7b3d-4c8a-9e61-0d2f4b6a8c10.b.example",
		"7d1e0c44-2b6a-4f39-9c05-3e8b7a1f6d20.a.example",
	}
	aliasedAddresses = map[string]string{
		"ec2-203-0-113-1.example": "203.0.113.1", "ec2-203-0-113-2.example": "203.0.113.2",
		"ip-10-200-0-1.example": "10.200.0.1",
	}
	otherNames = []string{linkLocalAddress, "vault.example", "a.corp.example", reservedAddress, "a"}
	allNames   = slices.Concat(privateAddresses, publicAddresses, slices.Sorted(maps.Keys(aliasedAddresses)),
		uuidNames, otherNames)
)

// step is one generated event. action interprets the arguments, which are arbitrary.
type step struct {
	action    string
	hostIndex int
	arguments [3]int
}

func pickElement[T any](values []T, index int) T { return values[index%len(values)] }

// actions are what valid nodes, operators, the cluster and the attacker can do. An action whose precondition is false
// does nothing. The attacker cannot bootstrap, sign a certificate, label its Node or remove another Node's listing.
var actions = map[string]func(*model, *host, step){
	"change addresses": (*model).assignAddresses,
	"reinstall":        (*model).installHost,
	"remove taint":     func(_ *model, h *host, _ step) { h.isUninitialized = false },
	"stop":             (*model).stopHost,
	"partition":        func(_ *model, h *host, _ step) { h.isDown = true },
	"lose certificate": func(_ *model, h *host, _ step) { h.served = nil },
	"exceed quota":     func(_ *model, h *host, _ step) { h.isQuotaExceeded = !h.isQuotaExceeded },
	"delete Node": func(m *model, h *host, s step) {
		m.stopHost(h, s)
		h.created = time.Time{}
	},
	"renew": func(_ *model, h *host, _ step) { h.isDown = false },

	"approve proxy": (*model).approveProxyCertificate,
	"delay record":  func(m *model, _ *host, _ step) { m.isRecordDelayed = true },
	"delete CSRs":   func(m *model, _ *host, _ step) { m.deleteCSRs() },
	"advance clock": func(m *model, _ *host, _ step) {
		m.deleteCSRs()
		m.now = m.now.Add(certificateLifetime * 2 / 3)
	},

	"attacker lists": func(m *model, _ *host, s step) {
		h := m.getHost(attackerName)
		retained := h.listed[:1+s.arguments[2]%len(h.listed)]
		h.setListedNames(append(slices.Clone(retained), pickElement(allNames, s.arguments[0]))...)
	},
	"attacker copies listing": func(m *model, victim *host, s step) {
		h := m.getHost(attackerName)
		copied := slices.DeleteFunc(slices.Clone(victim.listed), func(name string) bool { return name == victim.name })
		h.setListedNames(append(copied, h.listed[0])...)
		if s.arguments[0]%2 == 0 && slices.Contains(privateAddresses, victim.listed[0]) {
			m.responders[victim.listed[0]] = h
		}
	},
	"attacker responds": func(m *model, _ *host, s step) { // by ARP spoofing, or through a relay
		h := m.getHost(attackerName)
		address := pickElement(slices.Concat(publicAddresses, privateAddresses), s.arguments[0])
		m.responders[address] = h
		h.setListedNames(h.listed[0], address)
	},
	"attacker renews": func(*model, *host, step) {},
	"attacker registers": func(m *model, _ *host, s step) {
		h := m.getHost(attackerName)
		h.created = m.now
		h.isUninitialized = s.arguments[0]%2 == 0
	},
	"attacker serves older certificate": func(m *model, _ *host, s step) {
		if h := m.getHost(attackerName); len(h.certificates) > 0 {
			h.served = pickElement(h.certificates, s.arguments[0])
			h.setListedNames(h.served.names...)
		}
	},
}

func (h *host) setListedNames(names ...string) {
	h.listed = events.CanonicalizeNames(append(slices.Clone(names), h.name), nil)
}

func (m *model) stopHost(h *host, _ step) {
	h.isDown = true
	maps.DeleteFunc(m.responders, func(_ string, responder *host) bool { return responder == h })
}

// assignAddresses starts h with a private address that no running host has. Its public address is behind a firewall,
// and may be a NAT address that other hosts have too.
func (m *model) assignAddresses(h *host, s step) {
	m.stopHost(h, s)
	free := slices.DeleteFunc(slices.Clone(privateAddresses), func(a string) bool { return m.responders[a] != nil })
	private := pickElement(privateAddresses, s.arguments[0])
	if len(free) > 0 && !slices.Contains(free, private) {
		private = free[0]
	}
	m.responders[private] = h
	public := pickElement(publicAddresses, s.arguments[1])
	alias := "ec2-" + strings.ReplaceAll(public, ".", "-") + ".example"
	if aliasedAddresses[alias] == "" {
		alias = h.name
	}
	h.setListedNames(append(pickElement([][]string{
		{public}, {public, alias}, nil, {pickElement(uuidNames, s.arguments[1])},
		{public, pickElement(otherNames[:3], s.arguments[0])},
	}, s.arguments[2]), private)...)
	h.isDown = false
}

// installHost bootstraps h, and registers it unless its Node exists.
func (m *model) installHost(h *host, s step) {
	m.publishIssuance(m.signCertificate(h, events.Bootstrap, nil))
	h.entitlement = entitlement{certificates: h.certificates, manualNames: h.manualNames, bootstrapped: m.now}
	h.served = nil
	if h.created.IsZero() {
		h.created = m.now
		h.isUninitialized = s.arguments[1]%4 == 3
		h.isControlPlane = h.name == "c" && s.arguments[0]%2 == 1
	}
	m.assignAddresses(h, s)
	if h.name == attackerName && s.arguments[2]%2 == 0 {
		// The attacker uses its first request to obtain a future node's address.
		h.setListedNames(append(h.listed, privateAddresses[len(privateAddresses)-1],
			pickElement(allNames, s.arguments[1]))...)
	}
}

// approveProxyCertificate issues a certificate with the identity of h that its kubelet does not serve.
func (m *model) approveProxyCertificate(h *host, _ step) {
	issuance := m.signCertificate(h, events.Serving, []string{"127.0.0.1", "kubernetes"})
	issuance.Manual = true
	issuance.Excluded = defaultPolicy.ContainsUnlistedReservedName(issuance.Names[1:], h.name,
		new(m.describeNodes(h, nil)))
	m.publishIssuance(issuance)
}

func (m *model) deleteCSRs() {
	m.flushRecord()
	for _, h := range m.hosts {
		h.inCluster = nil
	}
}

// sequenceRunner runs one sequence, and checks each decision in it.
type sequenceRunner struct {
	*model
	t *rapid.T
	// counts has how often each invariant was checked.
	counts map[string]int
}

func (r sequenceRunner) runStep(s step) {
	r.now = r.now.Add(10 * time.Minute)
	h := r.hosts[s.hostIndex]
	if h.created.IsZero() {
		s.action = "reinstall"
	}
	actions[s.action](r.model, h, s)
	if strings.HasPrefix(s.action, "attacker") {
		h = r.getHost(attackerName)
	}
	r.t.Log(s.action, h.name, h.listed, "taint:", h.isUninitialized)
	if h.isDown || h.created.IsZero() || s.arguments[1]%7 == 6 {
		return
	}
	r.now = r.now.Add(10 * time.Minute)
	names := slices.Clone(h.listed)
	if h.name == attackerName && len(names) > 1 && s.arguments[2]%4 == 3 {
		index := s.arguments[1] % len(names)
		names = slices.Delete(names, index, index+1)
	}
	r.requestCertificate(h, names, s)
}

// requestCertificate decides a request. An operator approves some of those that are held.
func (r sequenceRunner) requestCertificate(h *host, names []string, s step) {
	decision := r.decideRequest(h, names, r.describeNodes(h, names), r.record)
	isManual := decision.Verdict != events.Approve && s.arguments[0]%3 == 1
	r.t.Log("  request", names, "held:", decision.heldNames, "manual approval:", isManual)
	if (decision.Verdict == events.Approve) != (len(decision.heldNames) == 0) {
		r.t.Fatalf("verdict is %s with the held names %v", summarizeDecision(decision.Decision), decision.heldNames)
	}
	var contested []string
	for _, name := range names {
		expected := oracle{r.model, h, names}.getExpectation(name)
		r.counts[expected.invariant]++
		if expected.isContested {
			contested = append(contested, name)
		}
		if expected.invariant != "" && expected.isHeld != slices.Contains(decision.heldNames, name) {
			r.t.Fatalf("%s violates %q: %+v with %+v", name, expected.invariant, decision.Findings,
				decision.inputs.Facts.Proof)
		}
	}
	if h.name == attackerName || s.arguments[0]%7 == 0 {
		r.checkForgedRecord(h, names, s)
	}
	if decision.Verdict != events.Approve && !isManual {
		return
	}
	issuance := r.signCertificate(h, events.Serving, names)
	if issuance.Manual = isManual; isManual {
		issuance.ApplyHold(decision.inputs, defaultPolicy)
	}
	h.served = &certificate{names: names, issuedAt: r.now}
	// Where the oracle allows either result, the decision determines whether the name was contested.
	h.addCertificate(h.served, isManual, slices.Concat(contested, issuance.ContestedNames))
	r.publishIssuance(issuance)
}

// checkForgedRecord checks that a forged record allows no more than an empty one, except for the names in a valid
// certificate of h.
func (r sequenceRunner) checkForgedRecord(h *host, names []string, s step) {
	withoutRecord := r.decideRequest(h, names, r.describeNodes(h, names), nil)
	if withoutRecord.Verdict == events.Approve {
		return
	}
	forged := r.decideRequest(h, names, r.describeNodes(h, names), r.forgeRecord(h, names, s))
	for _, name := range withoutRecord.heldNames {
		r.counts["forged record"]++
		isValid := func(c *certificate) bool { return !r.isExpired(c) && slices.Contains(c.names, name) }
		if !slices.Contains(forged.heldNames, name) && !slices.ContainsFunc(h.certificates, isValid) &&
			!r.hasValidBootstrap(h, forged.inputs) {
			r.t.Fatalf("a forged record allows %s: %+v", name, forged.inputs.Facts.Proof)
		}
	}
}

// hasValidBootstrap reports whether in has a bootstrap after a down Node's creation, and h actually bootstrapped after
// that time. With no record, h gets the same result by registering again.
func (r sequenceRunner) hasValidBootstrap(h *host, in *events.Inputs) bool {
	return slices.ContainsFunc(in.Facts.Claims, func(claim events.Claim) bool {
		return claim.Down.BeforeBootstrap && h.bootstrapped.After(r.getHost(claim.Node).created)
	})
}

// forgeRecord returns a prefix of the outcomes of h with every permissive lineage field set, and then a fabricated one.
func (r sequenceRunner) forgeRecord(h *host, names []string, s step) modelRecord {
	genuine := r.record[h.name]
	var outcomes []*events.Outcome
	for _, outcome := range genuine[:len(genuine)-s.arguments[0]%(len(genuine)+1)] {
		outcomes = append(outcomes, new(*outcome))
	}
	fabricated := &events.Outcome{Time: r.now, Data: events.Data{
		Kind: events.Serving, Node: h.name, Serial: "fabricated", NotBefore: r.now, NotAfter: r.now.Add(time.Hour),
		Names: append([]string{events.NodePrefix + h.name}, names...),
	}}
	switch s.arguments[1] % 4 {
	case 0:
		outcomes = append(outcomes, fabricated)
	case 1:
		fabricated.Data.Kind = events.Bootstrap
		outcomes = append(outcomes, fabricated)
	}
	for _, outcome := range outcomes {
		outcome.Data.Uninitialized = s.arguments[2]%2 == 0
		outcome.Data.Lineage = &events.Lineage{PublicIPv4: true, ManualNames: names, Excluded: s.arguments[2]%5 == 4}
	}
	return modelRecord{h.name: outcomes}
}

// useCommitSeed replaces the default seed by one that is derived from the commit, in a Git checkout.
func useCommitSeed(t *testing.T) {
	seed := flag.Lookup("rapid.seed").Value
	commit, err := exec.CommandContext(t.Context(), "git", "rev-parse", "HEAD").Output()
	if err != nil || seed.String() != defaultSeed {
		return
	}
	t.Cleanup(func() { _ = seed.Set(defaultSeed) })
	if err := seed.Set("0x" + string(commit[:15])); err != nil {
		t.Fatal(err)
	}
}

// TestSequencesPreserveInvariants checks the invariants in docs/rules.md. -rapid.checks sets the sequence count.
func TestSequencesPreserveInvariants(t *testing.T) {
	useCommitSeed(t)
	weighted := slices.Concat(slices.Sorted(maps.Keys(actions)), slices.Repeat([]string{"renew"}, 4),
		slices.Repeat([]string{"change addresses"}, 3),
		[]string{"stop", "delete CSRs", "attacker lists", "attacker renews"})
	// rapid prefers small values, and the steps must be uniform, so each is derived from a seed.
	stepGenerator := rapid.Custom(func(t *rapid.T) step {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), rapid.Uint64().Draw(t, "stream")))
		return step{pickElement(weighted, random.Int()), random.IntN(4),
			[3]int{random.Int(), random.Int(), random.Int()}}
	})
	counts := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		runner := sequenceRunner{t: t, counts: counts, model: &model{
			now: time.Unix(1800000000, 0), responders: map[string]*host{}, signed: map[string]events.Data{},
			record: modelRecord{},
		}}
		for _, name := range []string{"a", "b", "c", attackerName} {
			runner.hosts = append(runner.hosts, &host{name: name, listed: []string{name}})
		}
		t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) { runner.runStep(stepGenerator.Draw(t, "step")) }})
	})
	t.Log(counts)
	const invariantCount = 28
	if len(counts) < invariantCount {
		t.Errorf("checked %d kinds of expectation, expected %d: %v", len(counts), invariantCount, counts)
	}
}
