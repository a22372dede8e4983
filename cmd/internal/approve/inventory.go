package approve

import (
	"context"
	"errors"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/inventory"
)

// checkInventory returns an error if a pending CSR in csrs needs an inventory that this command cannot query. The
// worker would otherwise retry until the command's timeout.
func checkInventory(ctx context.Context, d *diagnose.Diagnoser, csrs []*kube.CSR) error {
	if machines := d.Evaluator.Policy().Machines; machines == nil || !machines.FromInventory {
		return nil
	}
	for _, csr := range csrs {
		if !csr.IsPending() {
			continue
		}
		_, err := d.Evaluator.EvaluateAsAuthorized(ctx, csr, evidence.Survey)
		if errors.Is(err, inventory.ErrUnavailable) {
			return err
		}
	}
	return nil
}
