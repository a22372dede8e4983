package main

import (
	"crypto/rand"
	"time"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// massJoin holds the measurements of runs in which every node requests a serving certificate before the service starts.
// A run ends when all certificates are verified.
type massJoin struct {
	seconds, peakMiB series
	// stateDir has the record of the last run.
	stateDir string
}

func runMassJoin(b *bench, kubelet *harness.FakeKubelet, nodes []sample.Node) (result massJoin) {
	defer b.StartControllers("csrsigning").Kill()
	for range *rounds {
		b.deleteCSRs()
		harness.RunParallel(len(nodes), 32, func(i int) {
			harness.Must(kubelet.RequestCertificate(nodes[i], "csr-"+rand.Text()))
		})
		listen := harness.AllocateAddress()
		result.stateDir = b.Path(rand.Text())
		startTime := time.Now()
		service := b.StartService("run", "--state-dir", result.stateDir, "--listen", listen)
		b.waitForVerifiedCount(listen, len(nodes))
		result.seconds.addSample(time.Since(startTime).Seconds())
		result.peakMiB.addSample(readPeakMiB(service))
		service.Stop()
	}
	return result
}

// measureLargeClusters measures the service and the commands on clusters of 500 and 5,000 Nodes.
func measureLargeClusters(b *bench) {
	kubelet := harness.NewFakeKubelet(b.Cluster, "")
	nodes := b.addRealisticNodes(0, 500, kubelet.RegisterNode)
	small := runMassJoin(b, kubelet, nodes)
	nodes = append(nodes, b.addRealisticNodes(500, 4500, kubelet.RegisterNode)...)
	large := runMassJoin(b, kubelet, nodes)
	b.report.addRow("From start until every node's serving certificate is approved, signed and verified",
		"500 Nodes: %s. 5,000 Nodes: %s", small.seconds.formatSummary(0, " s"), large.seconds.formatSummary(0, " s"))
	b.report.addRow("Peak memory during that", "500 Nodes: %s. 5,000 Nodes: %s", small.peakMiB.formatSummary(0, " MiB"),
		large.peakMiB.formatSummary(0, " MiB"))
	b.report.addHeadline("When every node needs a certificate at once, its memory peaks at %.0f MiB with 500 Nodes, "+
		"and at %.0f MiB with 5,000.", small.peakMiB.getMedian(), large.peakMiB.getMedian())

	service := b.StartService("run", "--state-dir", large.stateDir, "--check-interval", "0")
	const window = 5 * time.Second
	time.Sleep(window) // excludes startup
	var residentMiB series
	millicores := repeatTrial(func() float64 {
		startCPU := service.ReadCPUTime()
		time.Sleep(window)
		residentMiB.addSample(float64(service.ReadProcStatus("VmRSS")) / 1024)
		return 1000 * (service.ReadCPUTime() - startCPU).Seconds() / window.Seconds()
	})
	b.report.addRow("With 5,000 Nodes, no new requests and no kubelet checks", "%s and %s",
		millicores.formatSummary(0, " millicores"), residentMiB.formatSummary(0, " MiB"))

	// certs exits 1 if a fake kubelet's last handshake timed out, which can happen while the cores are saturated.
	certsSeconds := b.timeCommand(b.NewCommandAs(deploy.Auditor, "certs", "--state-dir", large.stateDir), 1)
	status := b.NewCommandAs(deploy.Auditor, "status", "--state-dir", large.stateDir)
	statusSeconds := b.timeCommand(status, 0)
	service.Stop()
	held := b.createBacklog(nodes, func(n sample.Node) sample.Request {
		request := n.NewServingRequest()
		request.DNS = []string{"unlisted"}
		return request
	})
	heldSeconds := b.timeCommand(status, 0)
	b.report.addRow("Commands with 5,000 Nodes", "`certs`: %s. `status`: %s, and with %d held requests %s",
		certsSeconds.formatSummary(1, " s"), statusSeconds.formatSummary(1, " s"), len(held),
		heldSeconds.formatSummary(1, " s"))
}
