package diagnose

import (
	"context"
	"time"

	"github.com/countersign/countersign/cmd/internal/bootstrap"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/certificates"
)

// formatRejoinFix returns the commands that give an expired node a new client certificate. node must be a valid Node
// name or a placeholder, because it is not quoted.
func formatRejoinFix(node string) string {
	return "run countersign rbac apply node-bootstrapper && countersign bootstrap --node " + node +
		" --file bootstrap-kubelet.conf, copy that file to " + bootstrap.KubeletConfigPath +
		" on the node, and restart the kubelet; if no Countersign pod is running, also run countersign approve " + node
}

var expiredNode = Finding{kubeletsCheck, Fault, "an expired client certificate", formatRejoinFix("NAME")}

func formatExpiry(notAfter time.Time) string {
	return "expired at " + notAfter.UTC().Format(time.RFC3339)
}

// getExpiredStatus returns the status of a Node that is down and whose known client certificates have all expired. It
// returns the zero status for any other Node. An unreadable record is not an error, because it only makes the expiry
// unknown.
func (d *Diagnoser) getExpiredStatus(ctx context.Context, node string) csrStatus {
	latest, err := d.Evaluator.FindClientCertificate(ctx, node)
	if err != nil || latest == nil || d.Client.Now().Before(latest.NotAfter) {
		return csrStatus{}
	}
	return csrStatus{
		Step: ClientExpired,
		Detail: "serial " + events.QuoteUnprintable(latest.Serial) + " " + formatExpiry(latest.NotAfter) + "; " +
			formatRejoinFix(node),
	}
}

// findExpiredNodes returns the expiry of the client certificate of each Node that is not Ready and has no valid one.
func (d *Diagnoser) findExpiredNodes(rows []certificates.Row) map[string]time.Time {
	expiries := map[string]time.Time{}
	for _, row := range rows {
		if row.Kind == certificates.Client && row.HasProblem(certificates.Expired) &&
			!d.Cache.Nodes.Get(row.Node).IsReady() {
			expiries[row.Node] = row.NotAfter
		}
	}
	return expiries
}
