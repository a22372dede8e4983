package main

import (
	"time"

	"github.com/countersign/countersign/test/harness"
)

// measureLatency submits one CSR at a time, in alternating runs of Countersign and the baseline.
func measureLatency(b *bench) {
	nodes := b.addRealisticNodes(0, 150, b.AddNode)
	measureMedian := func(start func() *harness.Process) float64 {
		b.deleteCSRs()
		defer start().Kill()
		b.WaitForState(b.SubmitCSR(nodes[0].NewRenewalRequest()).Name, "approved")
		watcher := b.watchApprovals()
		for _, node := range nodes {
			time.Sleep(25 * time.Millisecond)
			b.SubmitCSR(node.NewRenewalRequest())
		}
		watcher.waitForCount(len(nodes))
		return watcher.listLatencies().getMedian()
	}
	var millis, baselineMillis series
	for range getComparisonRounds() {
		millis.addSample(measureMedian(func() *harness.Process { return b.startRun(b.Address) }))
		baselineMillis.addSample(measureMedian(func() *harness.Process { return b.startBaseline(b.Address) }))
	}
	b.report.addRow("A single renewal, from created to approved", "%s, against kube-controller-manager's %s",
		millis.formatSummary(1, " ms"), baselineMillis.formatSummary(1, " ms"))
}
