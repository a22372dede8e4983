package certificates

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/policy"
)

const (
	// joinTimeout is the time allowed between a node's bootstrap certificate and its registration.
	joinTimeout = 10 * time.Minute
	// ExpiredClusterRetention is how long an expired managed cluster is listed. It is indistinguishable from a removed
	// one.
	ExpiredClusterRetention = 30 * 24 * time.Hour
	// requestRetryInterval exceeds the 15 minutes after which a running kubelet replaces a pending CSR.
	requestRetryInterval = 20 * time.Minute
)

// Snapshot is the state of the cluster that an Inventory is compared with.
type Snapshot struct {
	Now   time.Time
	Nodes []*kube.Node
	CSRs  []*kube.CSR
	// TrustedKeyIDs identifies the CAs that the cluster trusts. It is empty if they are unknown.
	TrustedKeyIDs []string
	// ValidCount is the number of unexpired certificates issued to nodes, in the whole record.
	ValidCount int
	// IsUnrecordedExpected reports whether a serving certificate may be missing from the Inventory for a known reason.
	IsUnrecordedExpected func(node, serial string) bool
}

// ListOrphanedCSRs returns the CSRs of deleted Nodes whose decided outcomes an Inventory needs. They show whether a
// CSR was created before the Node's deletion.
func (s *Snapshot) ListOrphanedCSRs() []*kube.CSR {
	return slices.Concat(slices.Collect(maps.Values(s.indexOrphanedCSRs(s.indexNodeNames())))...)
}

// ListHolders returns the nodes whose outcomes an Inventory needs to detect every problem but NodeGone: each existing
// Node, and each deleted Node whose credential has created a CSR.
func (s *Snapshot) ListHolders() []events.Holder {
	holders := make([]events.Holder, len(s.Nodes))
	for i, node := range s.Nodes {
		holders[i].Node = node.Name
	}
	for name := range s.indexOrphanedCSRs(s.indexNodeNames()) {
		holders = append(holders, events.Holder{Node: name})
	}
	return holders
}

func (s *Snapshot) indexNodeNames() map[string]bool {
	exists := make(map[string]bool, len(s.Nodes))
	for _, node := range s.Nodes {
		exists[node.Name] = true
	}
	return exists
}

// indexOrphanedCSRs returns, by node name, the CSRs that a node without a Node created with its own credential: issued
// client renewals, and recent CSRs that were not approved.
func (s *Snapshot) indexOrphanedCSRs(exists map[string]bool) map[string][]*kube.CSR {
	orphaned := map[string][]*kube.CSR{}
	for _, csr := range s.CSRs {
		if csr.Holder.Node == "" || exists[csr.Holder.Node] {
			continue
		}
		identity := cache.GetIdentity(csr)
		isRenewed := identity.Kind == events.Renewal && csr.Stage() == events.CSRIssued
		isWaiting := cache.GetApprovalTime(csr).IsZero() && s.Now.Sub(csr.CreationTimestamp.Time) < requestRetryInterval
		// An eviction denies only CSRs that were created before it deleted the Node.
		isEvicted := csr.Stage() == events.CSRDenied &&
			csr.ApprovalCondition().Reason == string(policy.ReasonNodeBlocked)
		if identity.SelfRequested && (isRenewed || isWaiting && !isEvicted) {
			orphaned[csr.Holder.Node] = append(orphaned[csr.Holder.Node], csr)
		}
	}
	return orphaned
}

// Report lists the certificates in an Inventory.
type Report struct {
	// Rows has, unordered, the current certificates of each Node and managed cluster, and every other valid one.
	Rows []Row
	// GoneCount is the number of valid certificates of deleted Nodes, including those that are not in the Inventory.
	GoneCount int
}

// reportBuilder builds the rows of one Report. The Inventory is locked for its lifetime.
type reportBuilder struct {
	*Snapshot
	inventory *Inventory
	exists    map[string]bool
}

// BuildReport compares the Inventory with s.
func (i *Inventory) BuildReport(s *Snapshot) (report Report) {
	b := &reportBuilder{Snapshot: s, inventory: i, exists: s.indexNodeNames()}
	orphaned := s.indexOrphanedCSRs(b.exists)
	i.mu.Lock()
	defer i.mu.Unlock()
	report.Rows = make([]Row, 0, 2*len(s.Nodes)) // one serving row and one client row per Node
	for _, node := range s.Nodes {
		report.Rows = append(report.Rows, b.buildNodeRows(node)...)
	}
	for name, csrs := range orphaned {
		report.Rows = append(report.Rows, b.buildDeletedNodeRows(events.Holder{Node: name}, csrs)...)
	}
	loadedCount := 0
	for holder, h := range i.holders {
		if holder.Node == "" {
			report.Rows = append(report.Rows, b.buildClusterRows(holder, h)...)
			continue
		}
		loadedCount += h.countValidCertificates(s.Now)
		if !b.exists[holder.Node] && orphaned[holder.Node] == nil {
			report.Rows = append(report.Rows, b.buildDeletedNodeRows(holder, nil)...)
		}
	}
	report.GoneCount = max(0, s.ValidCount-loadedCount)
	for _, r := range report.Rows {
		if r.HasProblem(NodeGone) {
			report.GoneCount++
		}
	}
	return report
}

func (b *reportBuilder) buildNodeRows(node *kube.Node) []Row {
	holder := events.Holder{Node: node.Name}
	h := b.inventory.findHistory(holder)
	client := b.buildCurrentRow(holder, Client, h.findLatestCertificate(Client))
	if client.Serial == "" {
		client.Detail = "unknown: none issued since the start of the record"
	}
	return b.appendInactiveRows([]Row{b.buildServingRow(holder, h), client}, holder, h, func(c *certificate) string {
		if c.predatesNode(node) {
			return "the Node was recreated"
		}
		return ""
	})
}

func (b *reportBuilder) buildClusterRows(holder events.Holder, h *history) []Row {
	var rows []Row
	if c := h.findLatestCertificate(Cluster); c != nil && b.Now.Sub(c.notAfter) < ExpiredClusterRetention {
		rows = append(rows, b.buildCurrentRow(holder, Cluster, c))
	}
	return b.appendInactiveRows(rows, holder, h, func(*certificate) string { return "" })
}

// buildDeletedNodeRows returns the rows of a node that has no Node. csrs are its orphaned CSRs.
func (b *reportBuilder) buildDeletedNodeRows(holder events.Holder, csrs []*kube.CSR) []Row {
	h := b.inventory.findHistory(holder)
	client := h.findLatestCertificate(Client)
	var rows []Row
	if index := slices.IndexFunc(csrs, h.isRenewalWithoutNode); index >= 0 {
		r := buildRow(holder, Client, client)
		r.addProblem(NodeGoneInUse, "the Node was deleted, and its credential created CSR "+csrs[index].TruncatedName())
		rows = append(rows, r)
	} else if client != nil && client.kind == events.Bootstrap && client.nodeUID == "" &&
		b.Now.Sub(client.issuedAt) < joinTimeout && h.findLatestCertificate(Serving) == nil {
		rows = append(rows, b.buildCurrentRow(holder, Client, client))
	}
	return b.appendInactiveRows(rows, holder, h, func(*certificate) string { return "the Node was deleted" })
}

// isRenewalWithoutNode reports whether the orphaned csr is a renewal that can't be attributed to the time before the
// Node's deletion. A first serving CSR is not a renewal: a joining kubelet may create it before its Node.
func (h *history) isRenewalWithoutNode(csr *kube.CSR) bool {
	if issued, err := csr.ParseCertificate(); err == nil {
		c := h.findBySerial(issued.SerialNumber.Text(16))
		return c != nil && c.nodeUID == ""
	}
	if slices.Contains(h.decidedWithNode, string(csr.UID)) {
		return false
	}
	return cache.ClassifyCSR(csr) == events.Renewal || h.findLatestCertificate(Serving) != nil
}

// appendInactiveRows appends each valid certificate of h that is not in current. describeGone returns the detail of a
// certificate's NodeGone problem, or "" if it has none.
func (b *reportBuilder) appendInactiveRows(
	current []Row, holder events.Holder, h *history, describeGone func(*certificate) string,
) []Row {
	rows := current
	for _, c := range h.certificates {
		if !b.Now.Before(c.notAfter) || slices.ContainsFunc(current, func(r Row) bool { return r.Serial == c.serial }) {
			continue
		}
		r := buildRow(holder, c.getRowKind(), c)
		r.Inactive = true
		if detail := describeGone(c); detail != "" {
			r.addProblem(NodeGone, detail)
		}
		rows = append(rows, r)
	}
	return rows
}

// predatesNode reports whether c belongs to a previous Node with the same name. Without a recorded UID it compares the
// signer's clock with the API server's, which may be skewed.
func (c *certificate) predatesNode(node *kube.Node) bool {
	if c.nodeUID != "" {
		return c.nodeUID != string(node.UID)
	}
	tolerance := time.Minute
	if c.kind == events.Bootstrap {
		tolerance = joinTimeout
	}
	return node.CreationTimestamp.Sub(c.issuedAt) > tolerance
}

// buildRow describes c, which is nil if the certificate is unknown.
func buildRow(holder events.Holder, kind Kind, c *certificate) Row {
	c = cmp.Or(c, &certificate{})
	r := Row{
		Holder: holder, Kind: kind, Serial: c.serial, NotAfter: c.notAfter.UTC(), Issuer: c.issuer,
		KeyAlgorithm: c.keyAlgorithm, Names: append([]string{}, c.names...), Problems: []Problem{},
	}
	if len(c.overruled) > 0 {
		r.addProblem(Overruled, "approved while held for "+events.JoinReasons(c.overruled))
	}
	return r
}

// untrustedIssuerFixes has the fix of UntrustedIssuer for each kind.
var untrustedIssuerFixes = map[Kind]string{
	Serving: "delete /var/lib/kubelet/pki/kubelet-server-current.pem and restart the kubelet",
	Client:  "it can't renew, so bootstrap the kubelet again (countersign bootstrap --node NAME)",
	Cluster: "it can't renew, so bootstrap the cluster's agent again",
}

// buildCurrentRow is buildRow for a certificate that holder uses, and is expected to renew.
func (b *reportBuilder) buildCurrentRow(holder events.Holder, kind Kind, c *certificate) Row {
	r := buildRow(holder, kind, c)
	if c == nil {
		return r
	}
	// A kubelet renews at a random point between 70% and 90% of the lifetime, and a cluster's agent before that.
	if b.Now.After(c.notAfter) {
		r.addProblem(Expired, "")
	} else if c.notAfter.Sub(b.Now) < c.notAfter.Sub(c.notBefore)/10 {
		r.addProblem(RenewalOverdue, "")
	}
	if b.isIssuerRemoved(c.issuer) {
		r.addProblem(UntrustedIssuer, "its CA was removed: "+untrustedIssuerFixes[kind])
	}
	return r
}

// isIssuerRemoved reports whether issuer was in the cluster's CA bundle and no longer is. An issuer that was never in
// it, such as an intermediate or a separate client CA, may be trusted through an API server flag.
func (b *reportBuilder) isIssuerRemoved(issuer events.Issuer) bool {
	return len(b.TrustedKeyIDs) > 0 && b.inventory.onceTrusted[issuer.KeyID] &&
		!slices.Contains(b.TrustedKeyIDs, issuer.KeyID)
}

// buildServingRow describes the certificate that the kubelet serves, or the latest recorded one if the check returned
// none for this node.
func (b *reportBuilder) buildServingRow(holder events.Holder, h *history) Row {
	check := cmp.Or(h.latestCheck, &events.KubeletCheck{})
	s := &check.Served
	c := h.findLatestCertificate(Serving)
	if s.Serial != "" && s.State != events.ServesWrongNode {
		c = describeServedCertificate(s)
		if known := h.findBySerial(s.Serial); known != nil {
			c.overruled = known.overruled
		}
	}
	r := b.buildCurrentRow(holder, Serving, c)
	r.SeenAt = check.Time.UTC()
	switch problem, found := GetProblem(s.State); {
	case problem == WrongNode:
		r.addProblem(WrongNode, "the address is served by node "+s.AnswersAs)
		if !b.exists[s.AnswersAs] {
			r.addProblem(NodeGoneInUse, "that Node was deleted")
		}
	case problem == OtherIssuer && r.HasProblem(UntrustedIssuer):
	case problem == OtherIssuer && slices.Contains(b.TrustedKeyIDs, s.SignedBy.KeyID):
		r.addProblem(OtherIssuer, "it names a CA in the cluster's bundle, so the kubeconfig's CA may be outdated")
	case found && problem != Expired:
		r.addProblem(problem, s.Error)
	case s.IsClusterSigned() && b.isUnrecorded(h, s) && !b.IsUnrecordedExpected(holder.Node, s.Serial):
		r.addProblem(Unrecorded, "signed by the cluster CA, but no CSR is recorded")
	}
	return r
}

// isUnrecorded reports whether s was signed after the record's start and has no recorded CSR. A manual signer can
// backdate NotBefore, so a certificate that replaced an observed one also counts.
func (b *reportBuilder) isUnrecorded(h *history, s *events.Served) bool {
	c := h.findBySerial(s.Serial)
	isRecorded := c != nil && !c.observed
	isDiscarded := c == nil && b.Now.After(s.NotAfter) // expired certificates are not retained
	if isRecorded || isDiscarded {
		return false
	}
	return !s.NotBefore.Before(b.inventory.recordStart) ||
		h.firstSigned != nil && h.firstSigned.Served.Serial != s.Serial
}
