package main

import (
	"context"
	"fmt"
	"time"

	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// statusInterval is how often a kubelet reports its status while nothing changes.
const statusInterval = 5 * time.Minute

// addRealisticNodes creates numbered Nodes of realistic size, and updates their status until the benchmark ends.
func (b *bench) addRealisticNodes(first, count int, register func(sample.Node) sample.Node) []sample.Node {
	nodes := make([]sample.Node, count)
	harness.RunParallel(count, 32, func(i int) {
		node := sample.NewNumberedNode("n", first+i)
		node.RealSize = true
		nodes[i] = register(node)
	})
	ctx, stop := context.WithCancel(b.Ctx)
	b.AddCleanup(stop)
	b.StartTask(func() {
		next := 0
		wait.RunPeriodically(ctx, statusInterval/time.Duration(count), func() {
			patch := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`,
				time.Now().Format(time.RFC3339))
			_, _ = b.Admin.CoreV1().Nodes().PatchStatus(ctx, nodes[next%count].Name, patch) // fails once ctx has ended
			next++
		})
	})
	return nodes
}
