package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestRecordSurvivesReplicaReplacement(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		original := harness.NewReplica(w.Cluster, "cp-1", "--verify-timeout", "1s")
		w.audit = original.NewAuditCommand()
		node := w.AddNode(sample.NewNodeAt("n", "192.0.2.1"))
		w.waitForHistory(w.SubmitCSR(node.NewServingRequest()).Name, "approve approved issued failed:NotAnswering")
		w.RunCommand(w.NewKubectl("delete", "csr", "--all"))
		expectedIDs := listOutcomeIDs(w, w.audit)

		// A listener on a non-loopback address requires TLS.
		plaintextConn := harness.Must(net.Dial("tcp", original.Address))
		harness.Must(io.WriteString(plaintextConn, "CONNECT {}\r\nPING\r\n"))
		response, _ := io.ReadAll(plaintextConn)
		assertEqual(t, "lines before the connection closed", strings.Count(string(response), "\n"), 1)
		assertContains(t, string(response), `"tls_required":true`)
		assertEqual(t, "plaintext password warnings", strings.Count(original.ReadLog(), "Plaintext"), 0)

		// A new replica that cannot copy the last certificate does not approve an unproven address.
		original.Stop()
		stopTime := time.Now()
		w.WaitUntil("the next second", func() bool { return time.Since(stopTime) > time.Second })
		replacement := harness.NewReplica(w.Cluster, "cp-2")
		w.audit = replacement.NewAuditCommand()
		unprovenCSR := w.submitAndWaitForVerdict(
			w.AddNode(sample.NewNodeWith("n", "192.0.2.1", "192.0.2.77")).NewServingRequest(), "hold:UnprovenName")
		w.waitForMetric(replacement.MetricsAddress, `countersign_peer_up{address="`+original.Address+`",node="cp-1"}`,
			0)

		original.Restart()
		waitForOutcomeIDs(w, w.audit, expectedIDs)
		original.Kill()
		harness.CheckError(os.RemoveAll(original.StateDir))
		w.submitAndWaitForVerdict(node.NewServingRequest(), "approve")
		assertEqual(t, "state of the CSR with an unproven address", harness.GetCSRState(w.GetCSR(unprovenCSR)),
			"pending")
		w.assertExit(0, harness.NewCountersignCommand("", "replay", "--state-dir", replacement.StateDir))
	})
}

func TestRollingUpgradeLosesNoOutcome(t *testing.T) {
	previousBinary := requireLastReleaseBinary(t)
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		previous := harness.NewReplica(w.Cluster, "cp-1")
		previous.Stop()
		harness.CheckError(os.RemoveAll(previous.StateDir))
		previous.SetBinary(previousBinary)
		previous.Restart()
		current := harness.NewReplica(w.Cluster, "cp-2")

		// Each replica decides a CSR while the other is down, and the other must copy those outcomes. The CSR is
		// invalid, because a replica that has not synced yet would hold a valid one.
		var expectedIDs []string
		for i, pair := range [][2]*harness.Replica{{previous, current}, {current, previous}} {
			recorder, peer := pair[0], pair[1]
			peer.Stop()
			w.audit = recorder.NewAuditCommand()
			request := w.AddNode(sample.NewNumberedNode("n", i)).NewServingRequest()
			request.Key = "p224"
			name := w.SubmitCSR(request).Name
			w.waitForOutcome(events.Denied, request.Node, events.Serving)
			w.RunCommand(w.NewKubectl("delete", "csr", name))
			expectedIDs = listOutcomeIDs(w, w.audit)
			peer.Restart()
			waitForOutcomeIDs(w, peer.NewAuditCommand(), expectedIDs)
		}

		current.Stop()
		previous.Stop()
		previous.SetBinary(harness.GetBinaryPath())
		previous.Restart()
		w.WaitUntil("the migration", func() bool {
			_, err := os.Stat(filepath.Join(previous.StateDir, "jetstream"))
			return errors.Is(err, os.ErrNotExist)
		})
		waitForOutcomeIDs(w, previous.NewAuditCommand(), expectedIDs)
	})
}
