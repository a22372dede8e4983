package e2e

import (
	"testing"

	"github.com/countersign/countersign/events"
)

// TestKubeadmNodeIdentity runs the node identity subtests, on one cluster. Select one with -run
// TestKubeadmNodeIdentity/NAME.
func TestKubeadmNodeIdentity(t *testing.T) {
	runWithKubeadm(t, []kubeadmSubtest{
		{"ChurnRaisesNoAlert", testChurnRaisesNoAlert}, // first, because it counts the certificates of deleted Nodes
		{"NamedNodeJoins", testNamedNodeJoins},
		{"BlockContainsNode", testBlockContainsNode},
		// These subtests leave the cluster in strict mode.
		{"StrictModeHoldsJoinWithoutPods", testStrictModeHoldsJoinWithoutPods},
		{"ExpiredWorkersRecover", testExpiredWorkersRecover},
		{"ExpiredControlPlaneRecovers", testExpiredControlPlaneRecovers},
	})
}

func testNamedNodeJoins(e *kubeadmEnv) {
	worker := e.joinWorker("named-1")
	e.waitForOutcome(events.Issued, worker.Name, events.Bootstrap)
	e.assertExit(0, e.newAdminCommand("certs", worker.Name))
}
