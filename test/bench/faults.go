package main

import (
	"slices"
	"time"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// measureFlood submits 20,000 CSRs from one node at the maximum rate, in batches, and measures the approval latency of
// another node's CSR after each batch.
func measureFlood(b *bench) {
	const floodSize = 20_000
	nodes := b.addRealisticNodes(0, 2, b.AddNode)
	template, _ := nodes[0].NewRenewalRequest().Build()
	b.startRun(b.Address).WaitForLog(`"started"`)
	seconds := repeatTrial(func() float64 {
		harness.RunParallel(floodSize / *rounds, 32, func(int) { harness.Must(b.CreateCSR(template.DeepCopy())) })
		watcher := b.watchApprovals()
		startTime := time.Now()
		name := b.SubmitCSR(nodes[1].NewRenewalRequest()).Name
		watcher.waitUntil(func() bool { return !watcher.approved[name].IsZero() })
		return watcher.approved[name].Sub(startTime).Seconds()
	})
	b.report.addRow("A valid request's wait behind one node's flood of up to 20,000", "%s",
		seconds.formatSummary(2, " s"))
}

// measureFailover kills one of two workers while it has CSRs in flight, which the added latency ensures.
func measureFailover(b *bench) {
	nodes := b.addRealisticNodes(0, 400, b.AddNode)
	natsURL := b.NewNATS(1, nil).URL()
	command := b.NewCommandVia(b.NewProxy(b.Address, 20*time.Millisecond).Address, deploy.Worker, "worker",
		"--nats-url", natsURL)
	workers := []*harness.Process{b.StartProcess("worker", command), b.StartProcess("worker", command)}
	b.StartService("publisher", "--nats-url", natsURL)
	seconds := repeatTrial(func() float64 {
		b.deleteCSRs()
		watcher := b.watchApprovals()
		for i, node := range nodes {
			b.SubmitCSR(node.NewRenewalRequest())
			if i == len(nodes)/2 {
				workers[0].Kill()
			}
		}
		watcher.waitForCount(len(nodes))
		workers[0].Restart()
		slices.Reverse(workers) // one worker may receive all the work
		return slices.Max(watcher.listLatencies()) / 1000
	})
	b.report.addRow("The longest wait when one of two workers is killed", "%s", seconds.formatSummary(1, " s"))
}

// measureScaling limits each worker to two requests at a time with added latency, so that workers are the bottleneck.
func measureScaling(b *bench) {
	address := b.NewProxy(b.Address, 25*time.Millisecond).Address
	newTrial := func(workerCount int) *rateTrial {
		return &rateTrial{newRequest: sample.Node.NewRenewalRequest, start: func(backlog) (all []*harness.Process) {
			natsServers := b.NewNATS(1, nil)
			for i := range workerCount {
				all = append(all, b.StartProcess("worker", b.NewCommandVia(address, deploy.Worker, "worker",
					"--nats-url", natsServers.URL(), "--concurrency", "2")))
				all[i].WaitForLog(`"started"`)
			}
			return append(all, b.StartService("publisher", "--nats-url", natsServers.URL()), natsServers.Servers[0])
		}}
	}
	single := newTrial(1)
	scaled := newTrial(4)
	b.runRateTrials(b.addRealisticNodes(0, 160, b.AddNode), single, scaled)
	b.report.addRow("The rate of four workers against one, while workers are the bottleneck", "%s",
		scaled.rates.computeRatios(single.rates).formatSummary(1, "x"))
}
