package certificates

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
)

const day = 24 * time.Hour

var now = time.Now()

type outcomes = []events.Outcome

// newIssuedOutcome returns the issued outcome of node n, or of cluster c, from the trusted CA with key ID "new".
func newIssuedOutcome(kind events.Kind, serial string, age, lifetime time.Duration, nodeUID string) events.Outcome {
	start := now.Add(-age)
	o := events.New(events.Issued, events.Data{
		Node: "n", Kind: kind, Serial: serial, NodeUID: nodeUID, Names: []string{"cn"},
		NotBefore: start.Add(-signerBackdate), NotAfter: start.Add(lifetime),
		Issuer: events.Issuer{KeyID: "new"}, IssuerTrusted: true,
	})
	o.Time = start
	if kind == events.Cluster {
		o.Data.Holder = events.Holder{Cluster: "c"}
	}
	return o
}

func withIssuer(o events.Outcome, keyID string, trusted bool) events.Outcome {
	o.Data.Issuer.KeyID = keyID
	o.Data.IssuerTrusted = trusted
	return o
}

func withOverruled(o events.Outcome) events.Outcome {
	o.Data.Overruled = []events.Reason{"UnprovenName"}
	return o
}

func newObservedOutcome(served events.Served) events.Outcome {
	return events.New(events.Observed, events.Data{Node: "n", NodeUID: "uid", Served: &served})
}

func newSignedCertificateOutcome(serial string, age time.Duration) events.Outcome {
	return newObservedOutcome(events.Served{
		State: events.ServesSigned, Serial: serial, NotBefore: now.Add(-age), NotAfter: now.Add(400 * day),
	})
}

func newSnapshot(nodeExists bool, csrs ...*kube.CSR) *Snapshot {
	s := &Snapshot{
		Now: now, CSRs: csrs, TrustedKeyIDs: []string{"new"},
		IsUnrecordedExpected: func(string, string) bool { return false },
	}
	if nodeExists {
		node := &kube.Node{}
		node.Name = "n"
		node.UID = "uid"
		node.CreationTimestamp.Time = now.Add(-50 * day)
		s.Nodes = []*kube.Node{node}
	}
	return s
}

func loadInventory(record outcomes) *Inventory {
	inventory := NewInventory(now.Add(-100 * day))
	for i := range record {
		inventory.AddOutcome(&record[i])
	}
	return inventory
}

// formatRows omits the rows of unknown certificates that have no problem, and parenthesizes the inactive ones.
func formatRows(rows []Row) string {
	SortRows(rows)
	var formatted []string
	for _, r := range rows {
		text := fmt.Sprintf("%s %s %v", r.Kind, r.Serial, r.Problems)
		if r.Inactive {
			formatted = append(formatted, "("+text+")")
		} else if r.Serial != "" || len(r.Problems) > 0 {
			formatted = append(formatted, text)
		}
	}
	return strings.Join(formatted, ", ")
}

func TestReportListsProblems(t *testing.T) {
	client := newIssuedOutcome(events.Renewal, "a", 2*day, 9*day, "uid")
	serving := newIssuedOutcome(events.Serving, "a", 2*day, 9*day, "uid")
	renewed := newIssuedOutcome(events.Renewal, "b", day, 9*day, "uid")
	for name, c := range map[string]struct {
		record   outcomes
		deleted  bool
		expected string
	}{
		"empty record": {nil, false, ""},
		"superseded":   {outcomes{renewed, client}, false, "(client a []), client b []"},
		"at 89%":       {outcomes{newIssuedOutcome(events.Renewal, "a", 89*day, 100*day, "uid")}, false, "client a []"},
		"at 91%": {
			outcomes{newIssuedOutcome(events.Renewal, "a", 91*day, 100*day, "uid")}, false, "client a [RenewalOverdue]",
		},
		"expired": {outcomes{newIssuedOutcome(events.Cluster, "a", 9*day, day, "")}, true, "cluster a [Expired]"},
		"deleted": {
			outcomes{newIssuedOutcome(events.Serving, "expired", 9*day, day, "uid"), serving, renewed}, true,
			"(serving a [NodeGone]), (client b [NodeGone])",
		},
		"joining": {outcomes{newIssuedOutcome(events.Bootstrap, "a", time.Second, day, "")}, true, "client a []"},
		"joined": {outcomes{newIssuedOutcome(events.Bootstrap, "a", 50*day+time.Second, 99*day, "")}, false,
			"client a []"},
		"recreated and renewed": {
			outcomes{newIssuedOutcome(events.Renewal, "a", 2*day, 9*day, "old"), renewed}, false,
			"(client a [NodeGone]), client b []",
		},
		"recreated and still in use": {
			outcomes{newIssuedOutcome(events.Renewal, "a", 2*day, 9*day, "old")}, false, "client a []",
		},
		"recreated, with no recorded Node UID": {
			outcomes{newIssuedOutcome(events.Renewal, "a", 51*day, 99*day, ""), renewed}, false,
			"(client a [NodeGone]), client b []",
		},
		"served by a deleted Node": {
			outcomes{newObservedOutcome(events.Served{State: events.ServesWrongNode, AnswersAs: "deleted"})}, false,
			"serving  [NodeGoneInUse WrongNode]",
		},
		"signed before the record": {outcomes{newSignedCertificateOutcome("a", 200*day)}, false, "serving a []"},
		"signed without a CSR":     {outcomes{newSignedCertificateOutcome("a", day)}, false, "serving a [Unrecorded]"},
		"backdated": {
			outcomes{newSignedCertificateOutcome("a", 200*day), newSignedCertificateOutcome("b", 300*day)}, false,
			"serving b [Unrecorded], (serving a [])",
		},
		"recorded late":  {outcomes{newSignedCertificateOutcome("a", day), serving}, false, "serving a []"},
		"removed issuer": {outcomes{withIssuer(client, "old", true)}, false, "client a [UntrustedIssuer]"},
		"removed issuer, renewed": {
			outcomes{withIssuer(client, "old", true), renewed}, false, "(client a []), client b []",
		},
		"removed issuer, served": {
			outcomes{withIssuer(serving, "old", true), newObservedOutcome(events.Served{
				State: events.ServesOtherIssuer, Serial: "a", NotBefore: now, NotAfter: now.Add(day),
				SignedBy: events.Issuer{KeyID: "old"},
			})}, false, "serving a [UntrustedIssuer]",
		},
		"issuer that was never in the bundle": {outcomes{withIssuer(client, "separate", false)}, false, "client a []"},
		"overruled":                           {outcomes{withOverruled(client)}, false, "client a [Overruled]"},
		"overruled, served": {
			outcomes{withOverruled(serving), newSignedCertificateOutcome("a", day)}, false, "serving a [Overruled]",
		},
		"overruled, renewed": {outcomes{withOverruled(client), renewed}, false, "(client a [Overruled]), client b []"},
	} {
		t.Run(name, func(t *testing.T) {
			// Adding the outcomes a second time must change nothing.
			for _, record := range []outcomes{c.record, slices.Concat(c.record, c.record)} {
				actual := formatRows(loadInventory(record).BuildReport(newSnapshot(!c.deleted)).Rows)
				if actual != c.expected {
					t.Errorf("rows of %d outcomes: expected %q, actual %q", len(record), c.expected, actual)
				}
			}
		})
	}
}

func TestReportIgnoresIssuersWithoutBundle(t *testing.T) {
	snapshot := newSnapshot(true)
	snapshot.TrustedKeyIDs = nil
	report := loadInventory(outcomes{newIssuedOutcome(events.Renewal, "a", day, 9*day, "uid")}).BuildReport(snapshot)
	if actual := formatRows(report.Rows); actual != "client a []" {
		t.Errorf("expected no problem, actual %q", actual)
	}
}

func newCSR(request sample.Request, age time.Duration, issued *x509.Certificate) *kube.CSR {
	csr, _ := request.Build()
	csr.CreationTimestamp.Time = now.Add(-age)
	if issued != nil {
		csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{
			{Type: certv1.CertificateApproved, LastUpdateTime: csr.CreationTimestamp},
		}
		csr.Status.Certificate = sample.Must(cert.EncodeCertificates(issued))
	}
	return kube.TrimCSR(csr)
}

func TestReportDetectsRenewalOfDeletedNode(t *testing.T) {
	node := sample.NewNodeAt("n", "192.0.2.1")
	issued := sample.Must(cert.NewSelfSignedCACert(cert.Config{CommonName: "n"}, sample.NewKey("")))
	serial := issued.SerialNumber.Text(16)
	serving := newIssuedOutcome(events.Serving, "a", day, 9*day, "uid")
	earlier := newCSR(node.NewServingRequest(), time.Minute, nil)
	newDecided := func(facts *events.Node) events.Outcome {
		inputs := &events.Inputs{Facts: events.Facts{Node: facts}}
		return events.New(events.Decided, events.Data{Node: "n", UID: string(earlier.UID), Inputs: inputs})
	}
	evicted := newCSR(node.NewRenewalRequest(), time.Minute, nil)
	evicted.Status.Conditions = []certv1.CertificateSigningRequestCondition{
		{Type: certv1.CertificateDenied, Reason: "NodeBlocked"},
	}
	for name, c := range map[string]struct {
		csr      *kube.CSR
		record   outcomes
		expected bool
	}{
		"pending":                     {newCSR(node.NewRenewalRequest(), time.Minute, nil), nil, true},
		"pending and outdated":        {newCSR(node.NewRenewalRequest(), time.Hour, nil), nil, false},
		"denied by eviction":          {evicted, nil, false},
		"bootstrap":                   {newCSR(node.NewBootstrapRequest(), time.Minute, nil), nil, false},
		"first serving":               {newCSR(node.NewServingRequest(), time.Minute, nil), nil, false},
		"serving renewal":             {newCSR(node.NewServingRequest(), time.Minute, nil), outcomes{serving}, true},
		"decided before the deletion": {earlier, outcomes{serving, newDecided(&events.Node{})}, false},
		"decided after the deletion":  {earlier, outcomes{serving, newDecided(nil)}, true},
		"issued before the deletion": {
			newCSR(node.NewRenewalRequest(), time.Minute, issued),
			outcomes{newIssuedOutcome(events.Renewal, serial, time.Minute, day, "uid")}, false,
		},
		"issued after the deletion": {
			newCSR(node.NewRenewalRequest(), time.Minute, issued),
			outcomes{newIssuedOutcome(events.Renewal, serial, time.Minute, day, "")}, true,
		},
	} {
		snapshot := newSnapshot(false, c.csr)
		if len(snapshot.ListHolders()) == 0 {
			c.record = nil
		}
		rows := loadInventory(c.record).BuildReport(snapshot).Rows
		actual := slices.ContainsFunc(rows, func(r Row) bool { return r.NeedsAction() && r.HasProblem(NodeGoneInUse) })
		if actual != c.expected {
			t.Errorf("%s: expected NodeGoneInUse=%t, actual rows %q", name, c.expected, formatRows(rows))
		}
	}
}

func TestReportCountsCertificatesOfRemovedHolder(t *testing.T) {
	inventory := loadInventory(outcomes{
		newIssuedOutcome(events.Renewal, "a", 2*day, 9*day, "uid"),
		newIssuedOutcome(events.Serving, "b", day, 9*day, "uid"),
		newIssuedOutcome(events.Cluster, "c", day, 9*day, ""),
	})
	assertGoneCount := func(nodeExists bool, expected int) {
		t.Helper()
		snapshot := newSnapshot(nodeExists)
		snapshot.ValidCount = 7
		if actual := inventory.BuildReport(snapshot).GoneCount; actual != expected {
			t.Errorf("GoneCount: expected %d, actual %d", expected, actual)
		}
	}
	assertGoneCount(true, 5)
	assertGoneCount(false, 7)
	inventory.RemoveHolder(events.Holder{Node: "n"})
	assertGoneCount(false, 7)
	if actual := formatRows(inventory.BuildReport(newSnapshot(false)).Rows); actual != "cluster c []" {
		t.Errorf("expected only the cluster's row after RemoveHolder, actual %q", actual)
	}
}

func TestCountMetricBoundsSeries(t *testing.T) {
	var rows []Row
	for i := range 1000 {
		rows = append(rows, Row{Kind: Serving, Issuer: events.Issuer{KeyID: fmt.Sprint(i)}},
			Row{Kind: Client, Issuer: events.Issuer{KeyID: "ca"}, KeyAlgorithm: "RSA-2048"})
	}
	counts := countByLabels(rows)
	if len(counts) != maxGroups+1 || counts[[3]string{"client", "ca", "RSA-2048"}] != 1000 ||
		counts[[3]string{"serving", "other", "other"}] != 1000-(maxGroups-1) {
		t.Errorf("expected %d groups and the rest merged, actual %v", maxGroups, counts)
	}
}
