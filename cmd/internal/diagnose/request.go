package diagnose

import (
	"bytes"
	"context"
	"fmt"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// Explanation holds the result of every rule for one CSR, evaluated against the current cluster state.
type Explanation struct {
	CSR       string      `json:"csr"`
	Kind      events.Kind `json:"kind,omitempty"`
	Requester string      `json:"requester"`
	events.Holder
	// Stage and Condition are the CSR's actual status. Verdict is the result of evaluating the rules now.
	Stage     events.Change   `json:"stage"`
	Condition string          `json:"condition,omitempty"`
	Verdict   events.Verdict  `json:"verdict"`
	Policy    string          `json:"policy"`
	Rules     []policy.Result `json:"rules"`
	// UpdateRejected is true if the API server rejected a worker's approval or denial of this pending CSR. UpdateError
	// describes that rejection, or the failure to look it up.
	UpdateRejected bool   `json:"updateRejected,omitempty"`
	UpdateError    string `json:"updateError,omitempty"`
}

// ExplainCSR evaluates object as if it were pending. It does not have to exist in the cluster.
func (d *Diagnoser) ExplainCSR(ctx context.Context, object *certv1.CertificateSigningRequest) (*Explanation, error) {
	actual := kube.TrimCSR(object)
	pending := *object
	pending.Status = certv1.CertificateSigningRequestStatus{}
	csr := kube.TrimCSR(&pending)
	review, err := d.Evaluator.Authorize(ctx, csr)
	if err != nil {
		return nil, err
	}
	evaluation, err := d.Evaluator.Evaluate(ctx, csr, review, evidence.Explain)
	if err != nil {
		return nil, err
	}
	e := &Explanation{
		CSR: csr.Name, Kind: evaluation.Kind, Requester: object.Spec.Username, Holder: csr.Holder,
		Stage: actual.Stage(), Verdict: evaluation.Verdict, Policy: evaluation.Policy.Hash,
	}
	if condition := actual.ApprovalCondition(); condition != nil {
		e.Condition = condition.Reason + ": " + condition.Message
	}
	if actual.IsPending() && object.UID != "" && (e.Verdict == events.Approve || e.Verdict == events.Deny) {
		e.UpdateRejected, e.UpdateError = describeRejection(ctx, d, actual)
	}
	_, e.Rules = policy.Explain(evaluation.Inputs, evaluation.Policy)
	return e, nil
}

// describeRejection reports whether the API server rejected a worker's update of csr. A failed lookup is only
// described, because the operator may not have permission to list Events.
func describeRejection(ctx context.Context, d *Diagnoser, csr *kube.CSR) (rejected bool, description string) {
	switch rejection, err := worker.FindUpdateRejection(ctx, d.Client, csr.UID); {
	case err != nil:
		return false, "cannot check for a rejected approval: " + events.QuoteUnprintable(err.Error())
	case rejection != "":
		return true, "the API server rejected Countersign's update: " + rejection
	}
	return false, ""
}

// ParseRequest parses a CertificateSigningRequest manifest or a PEM certificate request. If text has no spec.username,
// the requester defaults to the subject of the certificate request.
func ParseRequest(text []byte) (*certv1.CertificateSigningRequest, error) {
	csr := &certv1.CertificateSigningRequest{}
	isPEM := bytes.Contains(text, []byte("-----BEGIN "))
	if isPEM {
		csr.Name = "(file)"
		csr.Spec.Request = text
	} else if err := yaml.Unmarshal(text, csr); err != nil {
		return nil, err
	} else if csr.Kind != "CertificateSigningRequest" {
		return nil, fmt.Errorf("expected one CertificateSigningRequest or a PEM request, got kind %q", csr.Kind)
	}
	if csr.CreationTimestamp.IsZero() {
		csr.CreationTimestamp = metav1.Now()
	}
	if csr.Spec.Username != "" {
		return csr, nil
	}
	request, err := events.ParseRequest(csr.Spec.Request)
	if err != nil {
		return nil, fmt.Errorf("parse certificate request: %w", err)
	}
	csr.Spec.Username = request.Subject.CommonName
	csr.Spec.Groups = append(request.Subject.Organization, "system:authenticated")
	if isPEM {
		csr.Spec.SignerName = certv1.KubeletServingSignerName
		csr.Spec.Usages = []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth}
		if len(request.DNSNames)+len(request.IPAddresses) == 0 {
			csr.Spec.SignerName = certv1.KubeAPIServerClientKubeletSignerName
			csr.Spec.Usages[1] = certv1.UsageClientAuth
		}
	}
	return csr, nil
}
