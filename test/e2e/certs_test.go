package e2e

import (
	"fmt"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestCertsReportsOverruledHoldAndDeletedNode(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		w.StartService("run", "--cluster-name", "east")
		certs := w.NewCommandAs(deploy.Auditor, "certs")
		kubelet := harness.NewFakeKubelet(w.Cluster, "")
		node := kubelet.RegisterNode(sample.NewNumberedNode("n", 0))
		w.waitForHistory(harness.Must(kubelet.RequestCertificate(node, "serving")).Name, verifiedHistory)
		w.RunCommand(w.NewKubectl("delete", "node", node.Name))
		assertEqual(t, "rows after the deletion",
			w.assertExit(0, certs.WithArgs("--no-headers"), "deleted Nodes: 1").Stdout, "")
		w.assertExit(0, certs.WithArgs("--problem", "NodeGone", "--cluster-name", "east"), "east     node/"+node.Name)

		renewal := w.SubmitCSR(node.NewRenewalRequest())
		w.waitForHistory(renewal.Name, "hold:NodeNotFound")
		w.assertExit(1, certs, "NodeGoneInUse", renewal.Name)
		w.RunCommand(w.NewKubectl("certificate", "approve", renewal.Name))
		serial := w.waitForOutcome(events.Issued, node.Name, events.Renewal).Data.Serial
		rows := runJSON[[]certificateRow](w, 1, certs.WithArgs("--problem", "Overruled"))
		assertEqual(t, "overruled row", fmt.Sprint(len(rows), rows[0].Problems, rows[0].Serial),
			"1 [NodeGoneInUse Overruled]"+serial)

		var overruled []string
		for _, o := range w.ReadOutcomes(w.audit.WithArgs("--overruled")) {
			overruled = append(overruled, o.ClusterName+" "+o.Type.ShortName()+" "+events.JoinReasons(o.Data.Overruled))
		}
		assertEqual(t, "audit --overruled", fmt.Sprint(overruled),
			"[east approved NodeNotFound east issued NodeNotFound]")
	})
}
