package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// Step is the point in the join sequence at which a node is blocked, or Working.
type Step string

// The values appear in JSON output. Every value except Working names an unmet condition.
const (
	NoClientRequest  Step = "no client request"
	ClientExpired    Step = "client certificate expired"
	NoServingRequest Step = "no serving request"
	Undecided        Step = "not decided"
	Held             Step = "held"
	Denied           Step = "denied"
	NeverIssued      Step = "never issued"
	NotAnswering     Step = "not answering"
	Working          Step = "working"
)

// SelfSignedFix describes how to make a kubelet request a signed serving certificate.
const SelfSignedFix = "set serverTLSBootstrap: true in the kubelet's configuration and restart it"

// NodeReport is the status of one node.
type NodeReport struct {
	Node   string `json:"node"`
	Step   Step   `json:"step"`
	Detail string `json:"detail,omitempty"`
	// Request is the name of the CSR that Step refers to, if any.
	Request string         `json:"request,omitempty"`
	Notes   []string       `json:"notes,omitempty"`
	Serves  *events.Served `json:"serves,omitempty"`
}

// DiagnoseNode reports the first step that the named node has not completed. The client certificate and the serving
// certificate are evaluated separately.
func (d *Diagnoser) DiagnoseNode(ctx context.Context, name string) (NodeReport, error) {
	r := NodeReport{Node: name, Step: Working}
	node := d.Cache.Nodes.Get(name)
	live := false
	if node != nil {
		serving, err := d.Checker.Inspect(ctx, node)
		if err != nil {
			return r, err
		}
		r.Serves = &serving
		if live, err = d.Evaluator.Leases.IsLive(ctx, node); err != nil {
			return r, err
		}
	}
	client, err := d.getCSRStatus(ctx, name, events.Bootstrap, events.Recovery, events.Renewal)
	if err != nil {
		return r, err
	}
	// A Node stays Ready for up to a minute after its kubelet has lost its credential.
	live = live && !client.isAwaitingRecovery
	if node != nil && !live && (client.Step == "" || client.Step == NotAnswering) {
		client = cmp.Or(d.getExpiredStatus(ctx, name), client)
	}
	serving, err := d.getCSRStatus(ctx, name, events.Serving)
	if err != nil {
		return r, err
	}
	responding := r.Serves != nil && slices.Contains([]events.ServedState{
		events.ServesSigned, events.ServesSelfSigned, events.ServesOtherIssuer, events.ServesUnseen,
	}, r.Serves.State)
	switch {
	// A kubelet that has just rejoined accepts connections several seconds before it renews its Lease.
	case live, responding && client.Step == NotAnswering && d.Client.Now().Sub(client.issuedAt) < leaseGracePeriod:
		r.addNote(client)
	case client.Step == "":
		r.addNote(serving)
		return r.withStatus(csrStatus{Step: NoClientRequest, Detail: describeMissingClientCSR(node)}), nil
	case client.Step == NotAnswering:
		client.Detail = "client certificate issued, but the Node is not registered or its Lease is not renewed"
		fallthrough
	default:
		return r.withStatus(client), nil
	}

	switch {
	case responding:
		r.addNote(serving)
		if r.Serves.State == events.ServesSelfSigned && serving.Step == "" {
			r.Notes = append(r.Notes, "kubelet uses a self-signed certificate and has no serving CSR: "+SelfSignedFix)
		}
		return r, nil
	case serving.Step == "" && r.Serves.State != events.ServesUnreachable && r.Serves.State != events.ServesWrongNode:
		serving.Step = NoServingRequest
		fallthrough
	case serving.Step == "", serving.Step == NotAnswering:
		serving.Step = cmp.Or(serving.Step, NotAnswering)
		serving.Detail = "kubelet serves " + r.Serves.String()
	}
	return r.withStatus(serving), nil
}

// leaseGracePeriod is the time allowed between issuing a client certificate and the first Lease renewal.
const leaseGracePeriod = 20 * time.Second

func describeMissingClientCSR(node *kube.Node) string {
	if node == nil {
		return "Node not found, and no client CSR exists for this name; to join it, create a credential with " +
			"countersign bootstrap --node"
	}
	return "Node is down and has no client CSR; if the machine is running, its client certificate has probably " +
		"expired: " + formatRejoinFix(node.Name)
}

// csrStatus is the status of a node's newest CSR. Step is empty if the node has no CSR, and NotAnswering once the
// certificate is issued.
type csrStatus struct {
	Step            Step
	Detail, Request string
	issuedAt        time.Time
	// isAwaitingRecovery is true for a recovery CSR that is held only because its Node still appears live.
	isAwaitingRecovery bool
}

func (r NodeReport) withStatus(s csrStatus) NodeReport {
	r.Step = s.Step
	r.Detail = s.Detail
	r.Request = s.Request
	return r
}

// addNote reports a CSR that has not been issued but does not determine the node's Step.
func (r *NodeReport) addNote(s csrStatus) {
	if s.Step != "" && s.Step != NotAnswering {
		r.Notes = append(r.Notes, fmt.Sprintf("CSR %s: %s: %s", events.QuoteUnprintable(s.Request), s.Step, s.Detail))
	}
}

// getCSRStatus returns the status of node's newest CSR among the given kinds.
func (d *Diagnoser) getCSRStatus(ctx context.Context, node string, kinds ...events.Kind) (csrStatus, error) {
	var csrs []*kube.CSR
	for _, kind := range kinds {
		csrs = slices.Concat(csrs, d.Cache.CSRs.ListByIdentity(cache.NewNodeIdentity(node, kind)))
	}
	return d.getNewestCSRStatus(ctx, csrs)
}

func (d *Diagnoser) getNewestCSRStatus(ctx context.Context, csrs []*kube.CSR) (csrStatus, error) {
	if len(csrs) == 0 {
		return csrStatus{}, nil
	}
	csr := slices.MaxFunc(csrs, kube.CompareAge)
	s := csrStatus{Request: csr.TruncatedName(), issuedAt: csr.IssuedAt}
	switch csr.Stage() {
	case events.CSRIssued:
		s.Step = NotAnswering
	case events.CSRDenied:
		s.Step = Denied
		s.Detail = events.QuoteUnprintable(csr.ApprovalCondition().Message)
	case events.CSRFailed:
		s.Step = NeverIssued
		s.Detail = "signer failed: " + events.QuoteUnprintable(csr.Condition(certv1.CertificateFailed).Message)
	case events.CSRApproved:
		s.Step = NeverIssued
		s.Detail = "CSR is approved but not signed; check that kube-controller-manager's signer is running"
	default:
		evaluation, err := convertInventoryError(d.Evaluator.Preview(ctx, csr, evidence.Explain))
		if err != nil {
			return s, err
		}
		s.Step = Held
		s.isAwaitingRecovery = evaluation.Kind == events.Recovery &&
			slices.Equal(evaluation.Reasons(), []events.Reason{"NodeIsLive"})
		s.Detail = policy.FormatFindings(evaluation.Findings)
		if evaluation.Verdict == "" {
			s.Step = Undecided
		}
		if evaluation.Verdict == events.Approve {
			s.Step = Undecided
			s.Detail = "CSR passes all rules; check that an approver is running and that the node is within its quota"
			if rejected, description := describeRejection(ctx, d, csr); rejected {
				s.Detail = "CSR passes all rules, but " + description
			}
		}
	}
	return s, nil
}
