package diagnose

import (
	"cmp"
	"fmt"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/evidence/kubelet"
)

// checkProof warns about Nodes that would be unable to prove a new address. Reachability comes from the service's
// latest check or, if there is none, from this command's handshake.
func (d *Diagnoser) checkProof(report *CertificateReport) []Finding {
	const check = "proof"
	nodes := d.Cache.Nodes.List()
	port := d.Evaluator.Prober.Port()
	var unprovable []string
	for _, node := range nodes {
		lastCheck := cmp.Or(report.Service[node.Name], report.Direct[node.Name])
		labels := d.Cache.Nodes.ListTrustedLabels(node)
		reachable := lastCheck != nil && lastCheck.Served.State != events.ServesUnreachable &&
			int(cmp.Or(node.Port, kubelet.DefaultPort)) == cmp.Or(d.Evaluator.Policy().GetKubeletPort(node.Name,
				labels), port)
		if !reachable && !d.Evaluator.Policy().AllowsWithoutProof(node.Name, labels) {
			unprovable = append(unprovable, node.Name)
		}
	}
	if len(unprovable) == 0 {
		return nil
	}
	return []Finding{{
		check, Warning,
		fmt.Sprintf("%d of %d nodes were not reached on port %d and the policy does not allow their addresses "+
			"without proof, so address changes will be held: %s",
			len(unprovable), len(nodes), port, formatNames(unprovable)),
		"open the port to Countersign's pods, set --kubelet-port or a node group's kubeletPort, or add the nodes to " +
			"a node group without requireProof",
	}}
}
