// Package certificates builds an inventory of certificates from outcomes and kubelet checks, and detects their
// problems. It does no I/O, so `countersign certs`, `countersign check` and the metrics report the same results.
package certificates

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy"
)

// ListOutcomeTypes returns the outcome types that an Inventory needs, in the order in which to add them.
func ListOutcomeTypes() []events.Type {
	return []events.Type{events.Issued, events.Verified, events.Observed}
}

// signerBackdate is how far kube-controller-manager backdates NotBefore.
const signerBackdate = 5 * time.Minute

// certificate is a certificate signed by the cluster.
type certificate struct {
	kind                          events.Kind
	serial, nodeUID               string
	notBefore, notAfter, issuedAt time.Time
	names                         []string
	issuer                        events.Issuer
	keyAlgorithm                  string
	// overruled has the reasons of the hold that another approver overruled.
	overruled []events.Reason
	// observed is true if the certificate is known only from a TLS handshake.
	observed bool
}

func describeServedCertificate(s *events.Served) *certificate {
	return &certificate{
		kind: events.Serving, serial: s.Serial, notBefore: s.NotBefore, notAfter: s.NotAfter, names: s.Names,
		issuer: s.SignedBy, keyAlgorithm: s.KeyAlgorithm, observed: true,
	}
}

func (c *certificate) getRowKind() Kind {
	if policy.LookupKind(c.kind).Signer == certv1.KubeAPIServerClientKubeletSignerName {
		return Client
	}
	return Kind(c.kind)
}

// history has the certificates and checks of one node or cluster.
type history struct {
	// certificates has the unexpired certificates and the latest of each kind, sorted by notBefore.
	certificates []*certificate
	// recordedCheck is the latest check in the record. latestCheck also includes unrecorded checks.
	recordedCheck, latestCheck *events.KubeletCheck
	// firstSigned is the earliest recorded check that returned a certificate signed by the cluster.
	firstSigned *events.KubeletCheck
	// decidedWithNode has the UIDs of the CSRs that were decided while the Node existed.
	decidedWithNode []string
}

func (h *history) findBySerial(serial string) *certificate {
	for _, c := range slices.Backward(h.certificates) {
		if c.serial == serial {
			return c
		}
	}
	return nil
}

func (h *history) findLatestCertificate(kind Kind) *certificate {
	for _, c := range slices.Backward(h.certificates) {
		if c.getRowKind() == kind {
			return c
		}
	}
	return nil
}

func (h *history) countValidCertificates(now time.Time) (count int) {
	for _, c := range h.certificates {
		if !c.observed && now.Before(c.notAfter) {
			count++
		}
	}
	return count
}

func (h *history) addCertificate(c *certificate) {
	if existing := h.findBySerial(c.serial); existing != nil {
		if !c.observed {
			c.nodeUID = cmp.Or(c.nodeUID, existing.nodeUID)
			*existing = *c
		}
		return
	}
	index := len(h.certificates)
	for index > 0 && h.certificates[index-1].notBefore.After(c.notBefore) {
		index--
	}
	h.certificates = slices.Insert(h.certificates, index, c)
	now := time.Now()
	last := h.findLatestCertificate(c.getRowKind())
	h.certificates = slices.DeleteFunc(h.certificates, func(old *certificate) bool {
		return old != last && old.notAfter.Before(now) && old.getRowKind() == c.getRowKind()
	})
}

func (h *history) addRecordedCheck(check *events.KubeletCheck) {
	h.recordedCheck = selectLatestCheck(h.recordedCheck, check)
	h.latestCheck = selectLatestCheck(h.latestCheck, check)
	if check.Served.IsClusterSigned() && (h.firstSigned == nil || check.Time.Before(h.firstSigned.Time)) {
		h.firstSigned = check
	}
}

func selectLatestCheck(existing, next *events.KubeletCheck) *events.KubeletCheck {
	if existing != nil && next.Time.Before(existing.Time) {
		return existing
	}
	return next
}

// Inventory indexes certificates by holder. It is safe for concurrent use.
type Inventory struct {
	mu          sync.Mutex
	recordStart time.Time
	holders     map[events.Holder]*history
	// onceTrusted has the key ID of each issuer that was in the cluster's CA bundle when an outcome was recorded.
	onceTrusted map[string]bool
}

// NewInventory returns an empty Inventory for a record that starts at recordStart.
func NewInventory(recordStart time.Time) *Inventory {
	return &Inventory{recordStart: recordStart, holders: map[events.Holder]*history{}, onceTrusted: map[string]bool{}}
}

// RemoveHolder discards the certificates and checks of holder.
func (i *Inventory) RemoveHolder(holder events.Holder) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.holders, holder)
}

// PruneHistory deletes the history of each holder that is not in nodes and has no certificate that a Report would list.
func (i *Inventory) PruneHistory(nodes []*kube.Node, now time.Time) {
	exists := (&Snapshot{Nodes: nodes}).indexNodeNames()
	isListed := func(c *certificate) bool {
		return now.Before(c.notAfter) || c.getRowKind() == Cluster && now.Sub(c.notAfter) < ExpiredClusterRetention
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.holders, func(holder events.Holder, h *history) bool {
		return !exists[holder.Node] && !slices.ContainsFunc(h.certificates, isListed)
	})
}

// findHistory returns the history of holder, or an empty one that is not stored.
func (i *Inventory) findHistory(holder events.Holder) *history {
	if h := i.holders[holder]; h != nil {
		return h
	}
	return &history{}
}

func (i *Inventory) ensureHistory(holder events.Holder) *history {
	if i.holders[holder] == nil {
		i.holders[holder] = &history{}
	}
	return i.holders[holder]
}

// AddOutcome applies o to the Inventory. It is idempotent.
func (i *Inventory) AddOutcome(o *events.Outcome) {
	d := &o.Data
	if d.Holder == (events.Holder{}) {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if o.Time.Before(i.recordStart) { // o was copied from an older record
		i.recordStart = o.Time
	}
	if d.IssuerTrusted {
		i.onceTrusted[d.Issuer.KeyID] = true
	}
	switch h := i.ensureHistory(d.Holder); {
	case o.Type == events.Decided:
		if d.Inputs != nil && d.Inputs.Facts.Node != nil && !slices.Contains(h.decidedWithNode, d.UID) {
			h.decidedWithNode = append(h.decidedWithNode, d.UID)
		}
	case o.Type == events.Issued && len(d.Names) > 0:
		h.addCertificate(&certificate{
			kind: d.Kind, serial: d.Serial, nodeUID: d.NodeUID, notBefore: d.NotBefore, notAfter: d.NotAfter,
			names: d.Names, issuer: d.Issuer, keyAlgorithm: d.KeyAlgorithm, overruled: d.Overruled,
			issuedAt: slices.MinFunc([]time.Time{o.Time, d.NotBefore.Add(signerBackdate)}, time.Time.Compare),
		})
	case o.Type == events.Verified:
		c := h.findBySerial(d.Serial)
		if c == nil {
			return
		}
		c.nodeUID = cmp.Or(c.nodeUID, d.NodeUID)
		if d.Probe == events.ProbeTLS {
			h.addRecordedCheck(&events.KubeletCheck{Time: o.Time, Node: d.Node, Served: events.Served{
				State: events.ServesSigned, Probe: d.Probe, Serial: c.serial, NotBefore: c.notBefore,
				NotAfter: c.notAfter, Names: c.names, SignedBy: c.issuer, KeyAlgorithm: c.keyAlgorithm,
			}})
		}
	case o.Type == events.Observed && d.Served != nil:
		s := d.Served
		if s.IsClusterSigned() {
			c := describeServedCertificate(s)
			c.nodeUID = d.NodeUID
			c.issuedAt = o.Time
			h.addCertificate(c)
		}
		h.addRecordedCheck(&events.KubeletCheck{Time: o.Time, Node: d.Node, Served: *s})
	}
}

// AddCheck applies a check that may not be in the record.
func (i *Inventory) AddCheck(check *events.KubeletCheck) {
	i.mu.Lock()
	defer i.mu.Unlock()
	h := i.ensureHistory(events.Holder{Node: check.Node})
	h.latestCheck = selectLatestCheck(h.latestCheck, check)
}

// GetLastCheck returns the latest known check of node, or nil.
func (i *Inventory) GetLastCheck(node string) *events.KubeletCheck {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.findHistory(events.Holder{Node: node}).latestCheck
}

// Change is the difference between a check and the record.
type Change int

// A kubelet that has served only its recorded certificates has NoChange.
const (
	NoChange Change = iota
	NewState
	NewCertificate
)

// CompareCheck returns how check differs from the record, and the time of the node's latest recorded check.
func (i *Inventory) CompareCheck(check *events.KubeletCheck) (_ Change, since time.Time) {
	i.mu.Lock()
	defer i.mu.Unlock()
	h := i.findHistory(events.Holder{Node: check.Node})
	now := &check.Served
	before := cmp.Or(h.recordedCheck, &events.KubeletCheck{Served: events.Served{State: events.ServesSigned}})
	switch c := h.findBySerial(now.Serial); {
	case now.IsClusterSigned() && c == nil && now.Serial != before.Served.Serial:
		return NewCertificate, before.Time
	case now.State != before.Served.State, now.AnswersAs != before.Served.AnswersAs,
		now.IsClusterSigned() && now.Serial != before.Served.Serial &&
			(c.observed || h.isObserved(before.Served.Serial)):
		return NewState, before.Time
	}
	return NoChange, before.Time
}

func (h *history) isObserved(serial string) bool {
	c := h.findBySerial(serial)
	return c != nil && c.observed
}
