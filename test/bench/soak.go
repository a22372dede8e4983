package main

import (
	"flag"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

var soakDuration = flag.Duration("soak", 30*time.Minute, "duration of the soak test")

// runSoak adds two nodes per second, and deletes each with its CSRs a minute later. Every fifth CSR is held. The
// queue's retention is ten minutes instead of a week, so that its size reaches a steady state within the run.
func runSoak(b *bench) {
	const nodeCount, joinInterval = 120, 500 * time.Millisecond
	stateDir, listen, kubelet := b.Path("record"), harness.AllocateAddress(), harness.NewFakeKubelet(b.Cluster, "")
	b.StartControllers("csrsigning")
	service := b.StartService("run", "--state-dir", stateDir, "--listen", listen, "--work-retention", "10m")
	conn := harness.ConnectStateDir(stateDir)
	defer conn.Close()
	js := harness.Must(jetstream.New(conn))

	fmt.Println("| Minute | Resident MiB | Heap goal MiB | Goroutines | Open files | OBSERVED KiB | Outcomes " +
		"|\n|---|---|---|---|---|---|---|")
	startTime, reports := time.Now(), 0
	for i := 0; reports < 10; i++ {
		wait.Sleep(b.Ctx, time.Until(startTime.Add(time.Duration(i)*joinInterval)))
		node := kubelet.RegisterNode(sample.NewNumberedNode("n", i))
		if i%5 == 0 {
			node.Addresses = append(node.Addresses, "InternalDNS=unlisted")
		}
		harness.Must(kubelet.RequestCertificate(node, node.Name))
		if removedName := sample.NewNumberedNode("n", i-nodeCount).Name; i >= nodeCount {
			harness.CheckError(b.CSRs().Delete(b.Ctx, removedName, metav1.DeleteOptions{}))
			harness.CheckError(b.Admin.CoreV1().Nodes().Delete(b.Ctx, removedName, metav1.DeleteOptions{}))
		}
		if elapsed := time.Since(startTime); elapsed >= *soakDuration*time.Duration(reports+1)/10 {
			reports++
			getState := func(name string) jetstream.StreamState {
				return harness.Must(js.Stream(b.Ctx, name)).CachedInfo().State
			}
			fmt.Printf("| %.0f | %d | %.0f | %.0f | %.0f | %d | %d |\n", elapsed.Minutes(),
				service.ReadProcStatus("VmRSS")>>10,
				harness.SumMetric(listen, "go_memstats_next_gc_bytes")/(1<<20),
				harness.SumMetric(listen, "go_goroutines"), harness.SumMetric(listen, "process_open_fds"),
				getState("OBSERVED").Bytes>>10, getState("OUTCOMES").Msgs)
		}
	}
}
