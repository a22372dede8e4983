package worker

import (
	"context"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/worker/cache"
)

// handoff moves a CSR that is no longer pending to events.VerifyQueue. A publisher has usually done so already, but if
// none was running and the CSR were then deleted, its chain would never end.
type handoff struct {
	queue           *queue.Queue
	csrs            *cache.CSRs
	shouldHandleCSR func(*kube.CSR) bool
}

// enqueueVerification publishes the current state of the CSR that o refers to.
func (h *handoff) enqueueVerification(ctx context.Context, o events.Observation) error {
	switch csr := h.csrs.Get(o.CSR.UID); {
	case csr == nil:
		o = events.Observation{Change: events.CSRDeleted, CSR: o.CSR, Holder: o.Holder}
	case csr.IsPending() || !h.shouldHandleCSR(csr):
		return nil
	default:
		o = csr.Observation()
	}
	_, err := h.queue.Publish(ctx, &o)
	return err
}
