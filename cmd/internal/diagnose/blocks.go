package diagnose

import (
	"context"
	"errors"
	"slices"

	"github.com/countersign/countersign/cmd/internal/block"
	blocksource "github.com/countersign/countersign/worker/evidence/block"
)

// Blocked is the Step of a node that countersign block has blocked.
const Blocked Step = "blocked"

// ListBlocks returns the active blocks of the named nodes, or of all nodes if names is empty. It returns none if the
// cluster has no API for blocks or the user may not watch them, which CheckBlocks reports.
func (d *Diagnoser) ListBlocks(ctx context.Context, open OpenRecord, names ...string) ([]block.Status, error) {
	entries, err := d.Evaluator.Blocks.ListEntries()
	entries = slices.DeleteFunc(entries.ListActiveBlocks(), func(e block.Entry) bool {
		return len(names) > 0 && !slices.Contains(names, e.Node)
	})
	switch {
	case errors.Is(err, blocksource.ErrUnavailable):
		return nil, nil
	case len(entries) == 0:
		return nil, err
	}
	return block.ListStatuses(ctx, entries, d.Cache.CSRs.List(), open, d.Client.Now()), nil
}

// CheckBlocks verifies that blocks are readable, and that the admission policy and its binding enforce them. It returns
// no finding if no node is blocked.
func (d *Diagnoser) CheckBlocks(ctx context.Context) []Finding {
	const check = "blocks"
	entries, err := d.Evaluator.Blocks.ListEntries()
	if errors.Is(err, blocksource.ErrUnavailable) {
		return []Finding{{
			Check: check, Grade: Warning, Detail: err.Error(),
			Fix: "blocks require Kubernetes 1.30 or later, and the roles that countersign rbac prints",
		}}
	} else if err != nil {
		return []Finding{NewUnknownFinding(check, err)}
	}
	var names []string
	for _, entry := range entries.ListActiveBlocks() {
		names = append(names, entry.Node)
	}
	if len(names) == 0 {
		return nil
	}
	switch err := (block.Store{Client: d.Client}).CheckSpecs(ctx); {
	case errors.Is(err, block.ErrNotEnforced):
		return []Finding{{
			Check: check, Grade: Fault, Detail: err.Error(),
			Fix: "restore it with countersign block " + names[0] + " --why REASON",
		}}
	case err != nil:
		return []Finding{NewUnknownFinding(check, err)}
	}
	return []Finding{{Check: check, Grade: OK, Detail: "blocked nodes: " + formatNames(names)}}
}
