package block

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
)

// OpenRecord returns the record, which the caller must not close.
type OpenRecord = func(context.Context) (*record.Record, error)

// recordTimeout is short, because an unreachable record must not delay a block.
const recordTimeout = 5 * time.Second

// Certificate is a certificate that the cluster signed for a node.
type Certificate struct {
	Kind     events.Kind `json:"kind"`
	Serial   string      `json:"serial"`
	NotAfter time.Time   `json:"notAfter"`
}

// Expiry describes when a node's certificates expire.
type Expiry struct {
	// Valid lists the known unexpired certificates, sorted by expiry time.
	Valid []Certificate `json:"validCertificates"`
	// LastExpiry is the latest expiry of any known certificate, or zero if none is known.
	LastExpiry time.Time `json:"lastExpiry,omitzero"`
	// Incomplete, if not empty, is the reason why the node may have a certificate that is not known.
	Incomplete string `json:"incomplete,omitempty"`
	// Removable is true if every certificate of the node is known and has expired.
	Removable bool `json:"removable"`
}

// Status is an active block with the expiry of its node's certificates.
type Status struct {
	Node    string             `json:"node"`
	Blocked events.BlockAction `json:"blocked"`
	Expiry
}

// String describes the block, and when it can be removed. Callers must escape it with events.QuoteUnprintable.
func (s *Status) String() string { return s.Blocked.String() + "; " + s.FormatAdvice() }

// FormatAdvice returns a message that states whether the node's last certificate has expired, so that its
// block can be removed.
func (e *Expiry) FormatAdvice() string {
	lastExpiry := e.LastExpiry.UTC().Format(time.DateTime)
	switch {
	case e.Removable:
		return "the last certificate expired at " + lastExpiry + ", so the block can be removed"
	case e.Incomplete == "":
		return "keep the block until the last certificate expires at " + lastExpiry
	}
	advice := "keep the block for the signer's maximum duration (one year by default)"
	if len(e.Valid) > 0 {
		advice += ", and at least until " + lastExpiry
	}
	return advice + ", because " + e.Incomplete
}

// ListStatuses returns the Status of each entry. csrs are the CSRs in the cluster.
func ListStatuses(ctx context.Context, entries []Entry, csrs []*kube.CSR, open OpenRecord, now time.Time) []Status {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout+time.Duration(len(entries))*100*time.Millisecond)
	defer cancel()
	statuses := make([]Status, len(entries))
	for i, entry := range entries {
		certificates, err := readRecordedCertificates(ctx, open, entry.Node)
		certificates = append(certificates, listCSRCertificates(csrs, entry.Node)...)
		statuses[i] = Status{Node: entry.Node, Blocked: entry.Blocked, Expiry: computeExpiry(certificates, err, now)}
	}
	return statuses
}

// ReadStatuses is ListStatuses for a caller that has no cache of CSRs.
func ReadStatuses(ctx context.Context, client *kube.Client, entries []Entry, open OpenRecord) []Status {
	var csrs []*kube.CSR
	err := forEachCSR(ctx, client, func(full *certv1.CertificateSigningRequest) {
		if len(full.Status.Certificate) == 0 {
			return
		}
		csr := kube.TrimCSR(full.DeepCopy())
		if slices.ContainsFunc(entries, func(e Entry) bool { return e.Node == csr.Holder.Node }) {
			csrs = append(csrs, csr)
		}
	})
	statuses := ListStatuses(ctx, entries, csrs, open, client.Now())
	for i := range statuses {
		if err != nil {
			statuses[i].Incomplete = "the CSRs are unreadable: " + err.Error()
			statuses[i].Removable = false
		}
	}
	return statuses
}

func computeExpiry(certificates []Certificate, recordErr error, now time.Time) Expiry {
	slices.SortFunc(certificates, func(a, b Certificate) int {
		return cmp.Or(a.NotAfter.Compare(b.NotAfter), cmp.Compare(a.Serial, b.Serial))
	})
	certificates = slices.CompactFunc(certificates, func(a, b Certificate) bool { return a.Serial == b.Serial })
	e := Expiry{Valid: []Certificate{}}
	for _, certificate := range certificates {
		e.LastExpiry = certificate.NotAfter
		if now.Before(certificate.NotAfter) {
			e.Valid = append(e.Valid, certificate)
		}
	}
	// A known renewal does not bound the expiry of an earlier certificate, because a node can request a short lifetime.
	if recordErr != nil {
		e.Incomplete = "the record is unreadable or incomplete: " + recordErr.Error()
	} else if !slices.ContainsFunc(certificates, func(c Certificate) bool { return c.Kind == events.Bootstrap }) {
		e.Incomplete = "the node's first client certificate is not in the record"
	}
	e.Removable = e.Incomplete == "" && len(e.Valid) == 0
	return e
}

func listCSRCertificates(csrs []*kube.CSR, node string) (certificates []Certificate) {
	for _, csr := range csrs {
		if csr.Holder.Node != node {
			continue
		}
		if issued, err := csr.ParseCertificate(); err == nil {
			certificates = append(certificates,
				Certificate{cache.ClassifyCSR(csr), issued.SerialNumber.Text(16), issued.NotAfter.UTC()})
		}
	}
	return certificates
}

// readRecordedCertificates returns the certificates of node that were issued or observed. It also returns an error if
// the record has a gap in which a certificate may have been issued.
func readRecordedCertificates(ctx context.Context, open OpenRecord, node string) ([]Certificate, error) {
	r, err := open(ctx)
	if err != nil {
		return nil, err
	}
	var certificates []Certificate
	query := record.Query{Node: node, Types: []events.Type{events.Issued, events.Observed}}
	err = r.Read(ctx, query, func(e *record.Entry) error {
		if e.Type == events.Issued {
			certificates = append(certificates, Certificate{e.Data.Kind, e.Data.Serial, e.Data.NotAfter.UTC()})
		} else if served := e.Data.Served; served != nil && served.IsClusterSigned() {
			certificates = append(certificates, Certificate{events.Serving, served.Serial, served.NotAfter.UTC()})
		}
		return nil
	})
	gaps, gapsErr := r.ListOpenGaps(ctx, &record.Query{})
	if len(gaps) > 0 {
		gapsErr = fmt.Errorf("gap %s", gaps[len(gaps)-1].Detail())
	}
	return certificates, cmp.Or(err, gapsErr, r.CheckCompleteness(ctx))
}
