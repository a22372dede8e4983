package diagnose

import (
	"fmt"
	"time"

	"github.com/countersign/countersign/events"
)

// CheckSigner reports approved CSRs that the signer failed or did not sign within signingTimeout.
func (d *Diagnoser) CheckSigner() Finding {
	const (
		check          = "signer"
		signingTimeout = 10 * time.Second
	)
	var unsigned []string
	issuedCount := 0
	for _, csr := range d.Cache.CSRs.List() {
		switch stage := csr.Stage(); {
		case stage == events.CSRIssued:
			issuedCount++
		case stage == events.CSRFailed, stage == events.CSRApproved &&
			d.Client.Now().Sub(csr.ApprovalCondition().LastUpdateTime.Time) > signingTimeout:
			unsigned = append(unsigned, csr.Name)
		}
	}
	switch {
	case len(unsigned) > 0:
		return Finding{
			check, Fault, "CSRs approved but not signed: " + formatNames(unsigned),
			"run kube-controller-manager with --cluster-signing-cert-file and --cluster-signing-key-file",
		}
	case issuedCount == 0:
		return Finding{check, Info, "signer not verified: no recently issued CSR found", ""}
	}
	return Finding{check, OK, fmt.Sprintf("recently signed CSRs: %d, overdue: 0", issuedCount), ""}
}
