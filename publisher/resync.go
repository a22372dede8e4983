package publisher

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
)

const resyncInterval = 5 * time.Minute

// runResync enqueues every CSR at startup, whenever the stream may have lost messages, and every resyncInterval. The
// stream rejects duplicates, so a resync causes no redundant work.
func (p *publisher) runResync(ctx context.Context) {
	var generation string
	var lastResync time.Time
	resyncIfDue := func() {
		// A relist may follow an etcd restore, after which a resourceVersion can identify different contents.
		current := fmt.Sprint(p.Queue.Generation(), " ", p.Informers.CSRs.ListCount())
		idle := p.decideQueue.Len()+p.verifyQueue.Len() == 0
		isDue := current != generation || idle && time.Since(lastResync) > resyncInterval
		if p.Queue.Err() == nil && isDue {
			generation = current
			lastResync = time.Now()
			for _, csr := range interleaveByRequester(slices.DeleteFunc(p.Informers.CSRs.List(),
				func(c *kube.CSR) bool { return !p.shouldPublish(c) })) {
				p.enqueueCSR(csr)
			}
		}
	}
	resyncIfDue()
	wait.RunPeriodically(ctx, 250*time.Millisecond, resyncIfDue)
}

// interleaveByRequester orders csrs round-robin by requester, newest first, so that one requester's flood does not
// delay the others. Pending CSRs are ranked separately from the rest.
func interleaveByRequester(csrs []*kube.CSR) []*kube.CSR {
	type requesterQueue struct {
		requester string
		pending   bool
	}
	slices.SortFunc(csrs, func(a, b *kube.CSR) int { return kube.CompareAge(b, a) })
	queueLengths := map[requesterQueue]int{}
	rank := make(map[*kube.CSR]int, len(csrs))
	for _, csr := range csrs {
		queue := requesterQueue{csr.Spec.Username, csr.IsPending()}
		rank[csr] = queueLengths[queue]
		queueLengths[queue]++
	}
	slices.SortStableFunc(csrs, func(a, b *kube.CSR) int { return cmp.Compare(rank[a], rank[b]) })
	return csrs
}
