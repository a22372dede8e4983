package main

import (
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// approveWithoutDecision makes only the two API calls of an approval for each CSR in pending, with a concurrency of 64.
func approveWithoutDecision(b *bench, address string, pending backlog) {
	client := harness.NewClient(b.WriteKubeconfig(address, b.CreateToken(deploy.AllInOne))).Client
	ctx := kube.WithPriority(b.Ctx) // bypasses the client's concurrency limits
	harness.RunParallel(len(pending), 64, func(i int) {
		csr := pending[i]
		requester := kube.Subject{Client: client, Username: csr.Spec.Username, Groups: csr.Spec.Groups}
		harness.Must(requester.IsAuthorized(ctx, authzv1.ResourceAttributes{
			Verb: "create", Group: certv1.GroupName, Resource: "certificatesigningrequests",
			Subresource: "selfnodeclient",
		}))
		csr.ManagedFields = nil
		csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{
			{Type: certv1.CertificateApproved, Status: "True"},
		}
		harness.CheckError(client.UpdateApproval(ctx, csr))
	})
}

func measureRates(b *bench) {
	address := b.NewProxy(b.Address, 2*time.Millisecond).Address
	startRun := func(backlog) []*harness.Process { return []*harness.Process{b.startRun(address)} }
	serving := &rateTrial{newRequest: sample.Node.NewServingRequest, start: startRun}
	renewal := &rateTrial{newRequest: sample.Node.NewRenewalRequest, start: startRun}
	baseline := &rateTrial{newRequest: sample.Node.NewRenewalRequest, start: func(backlog) []*harness.Process {
		return []*harness.Process{b.startBaseline(address)}
	}}
	limit := &rateTrial{newRequest: sample.Node.NewRenewalRequest, start: func(pending backlog) []*harness.Process {
		approveWithoutDecision(b, address, pending)
		return nil
	}}
	b.runRateTrials(b.addRealisticNodes(0, 2000, b.AddNode), serving, baseline, renewal, limit)

	speedups := renewal.rates.computeRatios(baseline.rates)
	b.report.addRow("Serving requests approved a second", "%s", serving.rates.formatSummary(0, ""))
	b.report.addRow("Client renewals approved a second",
		"%s, which is %s kube-controller-manager's %s, and %s of the API server's limit of %s",
		renewal.rates.formatSummary(0, ""), speedups.formatSummary(2, "x"), baseline.rates.formatSummary(0, ""),
		renewal.rates.computeRatios(limit.rates).formatSummary(2, ""), limit.rates.formatSummary(0, ""))
	b.report.addRow("CPU for each approval", "Serving: %s. Renewal: %s, against kube-controller-manager's %s",
		serving.cpuMillis.formatSummary(2, " ms"), renewal.cpuMillis.formatSummary(2, " ms"),
		baseline.cpuMillis.formatSummary(2, " ms"))
	b.report.addHeadline("It approves a backlog of serving requests at %.0f a second, with the API server 2 ms away "+
		"and no signer running.", serving.rates.getMedian())
	b.report.addHeadline("It approves client renewals %.1f times as fast as an unthrottled kube-controller-manager, "+
		"which decides no serving requests.", speedups.getMedian())
}
