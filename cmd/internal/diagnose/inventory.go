package diagnose

import (
	"errors"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/inventory"
)

// inventoryHint applies whenever this command cannot query the inventory, which the service may still reach.
const inventoryHint = "kubectl describe csr NAME shows why the service holds a CSR"

// convertInventoryError returns an evaluation with no verdict and one finding if err is an inventory failure, so that
// one such CSR does not fail the entire report. Otherwise it returns its arguments.
func convertInventoryError(evaluation *evaluate.Evaluation, err error) (*evaluate.Evaluation, error) {
	if !errors.Is(err, inventory.ErrUnavailable) {
		return evaluation, err
	}
	finding := events.Finding{Reason: "InventoryUnavailable", Actual: err.Error(), Fix: inventoryHint}
	return &evaluate.Evaluation{Findings: []events.Finding{finding}}, nil
}
