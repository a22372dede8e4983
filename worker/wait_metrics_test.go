package worker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func TestWaitMetricsIgnoreCSRsOfDeletedNodes(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		metrics := c.StartWorker(fake.WorkerOptions{}).Metrics
		held := c.AddNode(node).NewServingRequest()
		held.IPs = append(held.IPs, "192.0.2.250") // not an address of the Node
		c.SubmitCSR("serving", held)
		c.AdvanceClock(time.Minute)
		assertEqual(t, "series for a short wait", metrics.ReadValue("holder_wait_seconds"), -1)
		c.AdvanceClock(10 * time.Minute)
		assertEqual(t, "the node's wait", metrics.ReadValue("holder_wait_seconds", "node/"+node.Name) >= 660, true)

		c.Delete(fake.Nodes, node.Name)
		c.AdvanceClock(tick)
		assertEqual(t, "longest wait after deletion", metrics.ReadValue("longest_wait_seconds"), 0)
		assertEqual(t, "series after deletion", metrics.ReadValue("holder_wait_seconds"), -1)
		c.AddNode(node)
		assertEqual(t, "longest wait after re-creation", metrics.ReadValue("longest_wait_seconds"), 0)
	})
}

func TestWaitMetricsReportTenOldestHolders(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		metrics := c.StartWorker(fake.WorkerOptions{}).Metrics
		for i := range 11 {
			name := fmt.Sprint("joining-", i)
			c.SubmitCSR(name, sample.Node{Name: name}.NewBootstrapRequest())
		}
		c.AdvanceClock(11 * time.Minute)
		assertEqual(t, "the tenth holder's wait", metrics.ReadValue("holder_wait_seconds", "node/joining-9") > 0, true)
		assertEqual(t, "the eleventh holder's wait", metrics.ReadValue("holder_wait_seconds", "node/joining-10"), -1)
	})
}
