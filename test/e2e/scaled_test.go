package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// startExternalNATS starts an external nats-server, and points w.audit at it.
func (w *testEnv) startExternalNATS() (*harness.NATS, jetstream.JetStream) {
	natsServers := w.NewNATS(1, nil)
	w.audit = harness.NewCountersignCommand("", "audit", "--nats-url", natsServers.URL())
	return natsServers, natsServers.Connect()
}

// generateLoad creates count valid serving CSRs, and an invalid one for every tenth node. It calls midway once, after
// half of them.
func (w *testEnv) generateLoad(fakeKubelet *harness.FakeKubelet, first, count int, midway func()) {
	var half sync.Once
	harness.RunParallel(count, 4, func(i int) {
		node := fakeKubelet.RegisterNode(sample.NewNumberedNode("n", first+i))
		harness.Must(fakeKubelet.RequestCertificate(node, node.Name))
		if i%10 == 0 {
			bad := node.NewServingRequest()
			bad.Name = "bad-" + node.Name
			bad.DNS = []string{"vault.example"}
			bad.CA = i%20 == 0
			w.SubmitCSR(bad)
		}
		if i >= count/2 {
			half.Do(midway)
		}
	})
}

func TestPublishersAndWorkersShareQueue(t *testing.T) {
	runWithKubelet(t, harness.ClusterOptions{}, func(w *testEnv, host *harness.Host) {
		natsServers, js := w.startExternalNATS()
		w.startKubeadmControllers()
		var workers []*harness.Process
		for range 3 {
			workers = append(workers, w.StartService("worker", "--nats-url", natsServers.URL()))
		}
		first := w.StartService("publisher", "--nats-url", natsServers.URL())
		w.StartService("publisher", "--nats-url", natsServers.URL())
		host.StartKubelet()
		w.assertNodeJoins(host, events.ProbeTLS)

		fakeKubelet := harness.NewFakeKubelet(w.Cluster, "")
		w.generateLoad(fakeKubelet, 0, 100, workers[0].Kill)
		w.waitForInvariants(false)
		for _, worker := range workers[1:] {
			assertContains(t, worker.ReadLog(), `"verified"`)
		}

		w.generateLoad(fakeKubelet, 100, 100, func() {
			first.Restart()
			for _, name := range []string{"OUTCOMES", "OBSERVED"} {
				harness.CheckError(js.DeleteStream(w.Ctx, name))
			}
		})
		w.waitForInvariants(true)

		before := len(w.readRecord())
		for _, name := range []string{"decide", "follow"} {
			harness.CheckError(js.DeleteConsumer(w.Ctx, "OBSERVED", name))
		}
		harness.Must(fakeKubelet.RequestCertificate(fakeKubelet.RegisterNode(sample.NewNumberedNode("n", 200)), "last"))
		w.waitForInvariants(true)
		if after := w.readRecord(); len(after) > before+5 {
			t.Errorf("redelivery grew the record from %d to %d outcomes, expected at most 5 more", before, len(after))
		}
	})
}

func TestPublishersDeduplicateMessages(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		natsServers, js := w.startExternalNATS()
		count := func(filter string) (n uint64) {
			info := harness.Must(harness.Must(js.Stream(w.Ctx, "OBSERVED")).Info(w.Ctx,
				jetstream.WithSubjectFilter("countersign.observed.service.decide."+filter)))
			for _, messages := range info.State.Subjects {
				n += messages
			}
			return n
		}
		node := w.AddNode(sample.NewNumberedNode("n", 0))
		w.SubmitCSR(node.NewServingRequest())
		first := w.StartService("publisher", "--nats-url", natsServers.URL())
		second := w.StartService("publisher", "--nats-url", natsServers.URL())
		w.WaitUntil("the request's message", func() bool { return count(">") == 1 })

		// Only the restarted publisher remains, so it has republished the first CSR before it publishes the second.
		first.Restart()
		w.WaitUntil("the restart", func() bool { return strings.Count(first.ReadLog(), `"started"`) == 2 })
		second.Stop()
		w.SubmitCSR(w.AddNode(sample.NewNumberedNode("n", 2)).NewServingRequest())
		w.WaitUntil("the next request's message", func() bool { return count(">")-count("*.node") >= 2 })
		for i := range 3 {
			patch := fmt.Sprintf(`{"metadata":{"labels":{"zone":"%d"}},`+
				`"status":{"conditions":[{"type":"Ready","status":"True",`+
				`"lastHeartbeatTime":"2030-01-01T00:00:0%dZ"}]}}`,
				i, i)
			w.RunCommand(w.NewKubectl("patch", "node", node.Name, "--subresource", "status", "-p", patch))
		}
		node.Addresses = append(node.Addresses, "ExternalIP=192.0.2.1")
		w.AddNode(node)
		w.AddNode(sample.NewNumberedNode("n", 1))
		w.WaitUntil("the second Node's message", func() bool { return count("n-1.node") == 1 && count("n-0.node") > 0 })
		assertEqual(t, "messages for three heartbeats and one new address", count("n-0.node"), 1)
		assertEqual(t, "messages about requests", count(">")-count("*.node"), 2)
	})
}
