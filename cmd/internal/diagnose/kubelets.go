package diagnose

import (
	"context"
	"fmt"
	"slices"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/verify"
)

const (
	kubeletsCheck  = "kubelets"
	explainNodeFix = "run countersign explain node/NAME"

	deletedNodeFix     = "shut the machine down, or run countersign block with the deleted Node's name"
	untrustedIssuerFix = "countersign certs --problem UntrustedIssuer prints the fix for each certificate"
	overruledFix       = "review them with countersign audit --overruled"
)

var (
	healthyKubelet  = Finding{kubeletsCheck, OK, "a signed serving certificate", ""}
	expiringKubelet = Finding{kubeletsCheck, Fault, "a serving certificate whose renewal is held or denied",
		explainNodeFix}
	proxiedKubelet = Finding{
		kubeletsCheck, Unknown, "a certificate that cannot be inspected through the API server proxy",
		"run check from a host that can reach port 10250",
	}
	serviceCheckedKubelet = Finding{
		kubeletsCheck, Warning,
		"a kubelet that is unreachable from this host but passed the service's check in the last 3h", "",
	}
	uncheckedKubelet = Finding{
		kubeletsCheck, Warning, "a signed serving certificate that could not be looked up in the record", "",
	}
	kubeletProblems = map[certificates.Problem]Finding{
		certificates.Unrecorded: {
			kubeletsCheck, Fault, "a cluster-signed serving certificate that is missing from the record",
			"list them with countersign certs --problem Unrecorded, and identify who signed them",
		},
		certificates.NodeGoneInUse: {
			kubeletsCheck, Fault, "an address that serves a deleted Node's certificate", deletedNodeFix,
		},
		certificates.UntrustedIssuer: {
			kubeletsCheck, Fault, "a serving certificate from a CA that the cluster no longer trusts",
			untrustedIssuerFix,
		},
		certificates.Overruled: {
			kubeletsCheck, Warning, "a serving certificate that was approved while Countersign held it", overruledFix,
		},
		certificates.WrongNode: {
			kubeletsCheck, Fault, "an address that serves another node's certificate",
			"delete the Node if its machine no longer exists",
		},
		certificates.Expired: {kubeletsCheck, Fault, "an expired serving certificate", explainNodeFix},
		certificates.RenewalOverdue: {kubeletsCheck, Fault, "a serving certificate that is overdue for renewal",
			explainNodeFix},
		certificates.NoCertificate: {kubeletsCheck, Fault, "no serving certificate", explainNodeFix},
		certificates.SelfSigned: {
			kubeletsCheck, Fault, "a self-signed serving certificate, which metrics-server rejects", SelfSignedFix,
		},
		certificates.OtherIssuer: {
			kubeletsCheck, Fault, "a serving certificate not signed by the kubelet CA",
			"set kubelet.caConfigMap or --kubelet-ca if kubelets use a separate CA",
		},
		certificates.Unreachable: {
			kubeletsCheck, Unknown, "an unreachable kubelet",
			"if its Node is Ready, run check from a host that can reach its port 10250; otherwise " + explainNodeFix,
		},
	}
)

// CheckKubelets checks each kubelet's serving certificate, and groups nodes with the same result into one Finding.
func (d *Diagnoser) CheckKubelets(ctx context.Context, open OpenRecord) []Finding {
	report, err := d.ListCertificates(ctx, open, CertificateQuery{Refresh: true})
	if err != nil {
		return []Finding{NewUnknownFinding(kubeletsCheck, err)}
	}
	clientFindings := checkClientCertificates(report)
	expiries := d.findExpiredNodes(report.Rows)
	// Retain only the rows that come from a handshake, of which each Node has exactly one.
	rows := slices.DeleteFunc(report.Rows, func(r certificates.Row) bool { return r.SeenAt.IsZero() })
	results, err := mapConcurrently(ctx, rows, d.checkKubelet)
	if err != nil {
		return []Finding{NewUnknownFinding(kubeletsCheck, err)}
	}
	affected := map[Finding][]string{}
	order := []Finding{healthyKubelet}
	for i, f := range results {
		name := rows[i].Node
		if notAfter, expired := expiries[name]; expired {
			f = expiredNode
			name += " (" + formatExpiry(notAfter) + ")"
		} else if f == healthyKubelet && report.RecordErr != nil {
			f = uncheckedKubelet
		} else if f == healthyKubelet && report.Direct[rows[i].Node].Served.State == events.ServesUnreachable {
			f = serviceCheckedKubelet
		}
		if !slices.Contains(order, f) {
			order = append(order, f)
		}
		affected[f] = append(affected[f], name)
	}
	var findings []Finding
	for _, f := range order {
		if names := affected[f]; len(names) > 0 {
			f.Detail = fmt.Sprintf("%d of %d nodes with %s: %s", len(names), len(rows), f.Detail,
				formatNames(names))
			findings = append(findings, f)
		}
	}
	return slices.Concat(findings, clientFindings, d.checkProof(report))
}

// checkClientCertificates reports the problems of client certificates, which no handshake shows.
func checkClientCertificates(report *CertificateReport) (findings []Finding) {
	const check = "certificates"
	if report.TrustErr != nil {
		findings = append(findings, NewUnknownFinding(check, report.TrustErr))
	}
	for _, entry := range []struct {
		problem certificates.Problem
		finding Finding
	}{
		{certificates.NodeGoneInUse, Finding{check, Fault, "deleted Nodes that request a renewal", deletedNodeFix}},
		{certificates.UntrustedIssuer, Finding{
			check, Fault, "client certificates from a CA that the cluster no longer trusts", untrustedIssuerFix,
		}},
		{certificates.Overruled, Finding{
			check, Warning, "client certificates that were approved while Countersign held them", overruledFix,
		}},
	} {
		var holders []string
		for _, r := range report.Rows {
			if r.Kind != certificates.Serving && r.HasProblem(entry.problem) {
				holders = append(holders, r.String())
			}
		}
		if len(holders) > 0 {
			entry.finding.Detail += ": " + formatNames(holders)
			findings = append(findings, entry.finding)
		}
	}
	return findings
}

func (d *Diagnoser) checkKubelet(ctx context.Context, r certificates.Row) (Finding, error) {
	node := d.Cache.Nodes.Get(r.Node)
	if r.HasProblem(certificates.Unreachable) && node != nil && d.Checker.MayProxy() {
		proxy := *d.Checker
		proxy.Mode = verify.Proxy
		served, err := proxy.Inspect(ctx, node)
		if problem, hasProblem := certificates.GetProblem(served.State); hasProblem {
			return kubeletProblems[problem], err
		}
		return proxiedKubelet, err
	}
	renewal, err := d.getCSRStatus(ctx, r.Node, events.Serving)
	held := renewal.Step == Held || renewal.Step == Denied
	for _, problem := range r.Problems {
		yieldsToHold := problem == certificates.RenewalOverdue || problem == certificates.Overruled
		if f, ok := kubeletProblems[problem]; ok && (!held || !yieldsToHold) {
			return f, err
		}
	}
	if held {
		return expiringKubelet, err
	}
	return healthyKubelet, err
}
