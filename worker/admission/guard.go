package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// Guard has the two admission handlers that apply the rules: at CSR creation and at approval.
type Guard struct {
	Client    *kube.Client
	Evaluator *evaluate.Evaluator
	// Strict also rejects the approval of a CSR that the rules would hold, unless the approver may override.
	Strict bool
	// Exempt lists the service accounts of Countersign's workers, which have already applied the rules.
	Exempt []string
	// Self is the user of this process's worker, if it is not in Exempt. A person may share that user, so only its
	// approvals with the condition reason Reason are exempt.
	Self, Reason string
	// Record receives each reviewed outcome, and must not block.
	Record func(events.Data)
}

var handledSigners = registrationv1.MatchCondition{
	Name: "our-signers",
	Expression: fmt.Sprintf(`object.spec.signerName in [%q, %q] || object.spec.signerName == %q && `+
		`[object, oldObject].exists(o, o != null && has(o.metadata.labels) && %q in o.metadata.labels)`,
		certv1.KubeletServingSignerName, certv1.KubeAPIServerClientKubeletSignerName,
		certv1.KubeAPIServerClientSignerName, kube.ClusterLabel),
}

// Register adds the handlers to s.
func (g *Guard) Register(s *Server) error {
	exempt := make([]string, len(g.Exempt))
	for i, user := range g.Exempt {
		exempt[i] = strconv.Quote(user)
	}
	notWorker := registrationv1.MatchCondition{
		Name: "not-our-workers", Expression: "!(request.userInfo.username in [" + strings.Join(exempt, ", ") + "])",
	}
	if g.Self != "" {
		notWorker.Expression += fmt.Sprintf(
			" && !(request.userInfo.username == %q && has(object.status.conditions) && "+
				"object.status.conditions.all(c, has(c.reason) && c.reason == %q))", g.Self, g.Reason)
	}
	return errors.Join(
		s.Register(Route{
			"/create", registrationv1.Create, "certificatesigningrequests",
			[]registrationv1.MatchCondition{handledSigners}, g.reviewCreation,
		}),
		s.Register(Route{
			"/approve", registrationv1.Update, "certificatesigningrequests/approval",
			[]registrationv1.MatchCondition{notWorker, handledSigners}, g.reviewApproval,
		}),
	)
}

// validateCSR returns the violations of the deny rules. Those need no facts, so they apply even if the cache is stale.
func validateCSR(csr *kube.CSR) []events.Finding {
	d := policy.Decide(&events.Inputs{Request: csr.Request()}, policy.NewDefault())
	return slices.DeleteFunc(d.Findings, func(f events.Finding) bool { return !policy.IsDenyReason(f.Reason) })
}

func newDenialResponse(violations []events.Finding) Response {
	return Response{Rejection: "Countersign would deny this request: " + policy.FormatFindings(violations)}
}

func (g *Guard) reviewCreation(_ context.Context, r *Review) (Response, error) {
	o, err := decodeObject[reviewedCSR](r.Object)
	if err != nil {
		return Response{}, err
	}
	csr := o.toPendingCSR()
	violations := validateCSR(csr)
	if len(violations) == 0 {
		return Response{}, nil
	}
	return g.recordReview(r, events.Creation, csr, violations, newDenialResponse(violations)), nil
}

func (g *Guard) reviewApproval(ctx context.Context, r *Review) (Response, error) {
	after, err := decodeObject[approvalUpdate](r.Object)
	if err != nil {
		return Response{}, err
	}
	before, err := decodeObject[reviewedCSR](r.OldObject)
	if err != nil {
		return Response{}, err
	}
	if !after.Status.isApproved() || before.Status.isApproved() || slices.Contains(g.Exempt, r.UserInfo.Username) {
		return Response{}, nil
	}
	// An approval can also change the labels, so the CSR is classified with both the old and the new ones.
	csr := before.toPendingCSR()
	if cache.ClassifyCSR(csr) == "" {
		before.Metadata.Labels = after.Metadata.Labels
		csr = before.toPendingCSR()
		if cache.ClassifyCSR(csr) == "" {
			return Response{}, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, responseTimeout)
	defer cancel()
	if r.Authenticated {
		ctx = kube.WithPriority(ctx)
	}
	findings, response := g.evaluateApproval(ctx, r, csr)
	return g.recordReview(r, events.Approval, csr, findings, response), nil
}

// The API server admits a request if the webhook exceeds its timeout, so the handler must respond earlier.
const (
	reviewSeconds   = 3
	responseTimeout = reviewSeconds*time.Second - 500*time.Millisecond
	evaluateTimeout = responseTimeout - time.Second // the remaining second is for the override permission check
)

func (g *Guard) evaluateApproval(ctx context.Context, r *Review, csr *kube.CSR) ([]events.Finding, Response) {
	var findings []events.Finding
	var warnings []string
	evaluateCtx, cancel := context.WithTimeout(ctx, evaluateTimeout)
	defer cancel()
	evaluation, err := g.Evaluator.Preview(evaluateCtx, csr, evidence.Explain)
	// The platform's approver must be allowed to approve a CSR that is held only as LeftToPlatform.
	if err == nil && (evaluation.Verdict == events.Approve ||
		slices.Equal(evaluation.Reasons(), []events.Reason{policy.LeftToPlatform})) {
		return nil, Response{}
	}
	if violations := validateCSR(csr); len(violations) > 0 {
		return violations, newDenialResponse(violations)
	}
	if err != nil {
		warnings = []string{"Countersign could not check this request: " + events.QuoteUnprintable(err.Error())}
	} else {
		findings = evaluation.Findings
	}
	for _, f := range findings {
		warnings = append(warnings, "Countersign would hold this request: "+string(f.Reason)+": "+f.Actual)
	}
	if !g.Strict {
		return findings, Response{Warnings: warnings}
	}
	approver := kube.Subject{Client: g.Client, UserInfo: r.UserInfo}
	if allowed, _ := kube.IsAuthorizedForSigner(ctx, approver.IsAuthorized, "override", csr.Spec.SignerName); allowed {
		return findings, Response{Warnings: warnings}
	}
	return findings, Response{
		Rejection: strings.Join(warnings, "; ") + "; approving it requires the verb override on signers/" +
			csr.Spec.SignerName,
	}
}

// recordReview records r unless it is a dry run or unauthenticated, and returns the response a.
func (g *Guard) recordReview(
	r *Review, operation events.Operation, csr *kube.CSR, findings []events.Finding, a Response,
) Response {
	if !r.Authenticated || r.DryRun != nil && *r.DryRun {
		return a
	}
	data := cache.DescribeCSR(csr)
	data.User = r.UserInfo.Username
	data.Operation = operation
	data.Allowed = new(a.Rejection == "")
	data.Findings = findings
	data.Reasons = policy.Decision{Findings: findings}.Reasons()
	data.Message = data.User + " may not " + string(operation) + " it"
	if *data.Allowed {
		data.Approver = data.User
		data.Message = data.User + " approved it"
	}
	if len(findings) > 0 {
		data.Message += " (" + events.JoinReasons(data.Reasons) + ")"
	}
	g.Record(data)
	return a
}
