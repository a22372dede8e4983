package publisher

import (
	"fmt"
	"strings"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

func TestSortFairlyInterleavesRequesters(t *testing.T) {
	var csrs []*kube.CSR
	for i, requester := range strings.Fields("a b flood flood flood") {
		csr := &kube.CSR{Version: uint64(i)}
		csr.Spec.Username = requester
		csrs = append(csrs, csr)
	}
	var order []string
	for _, csr := range interleaveByRequester(csrs) {
		order = append(order, fmt.Sprint(csr.Spec.Username, csr.Version))
	}
	if actual, expected := strings.Join(order, " "), "flood4 b1 a0 flood3 flood2"; actual != expected {
		t.Errorf("order is %s, expected %s", actual, expected)
	}
}

func TestNodeChangeLimiterMergesChangesAfterBurst(t *testing.T) {
	limiter := newNodeChangeLimiter()
	for i := range nodeBurst {
		o, delay := limiter.addChange(events.Ref{Name: "n"}, nil)
		if o == nil || delay > 0 {
			t.Fatalf("change %d is delayed by %s, expected no delay within the burst", i, delay)
		}
		limiter.markObservationInFlight(o)
	}
	first, delay := limiter.addChange(events.Ref{Name: "n", Version: 1}, []string{"a"})
	merged, _ := limiter.addChange(events.Ref{Name: "n", Version: 2}, []string{"b"})
	actual := fmt.Sprint(first.Node.Version, first.Released)
	if delay <= 0 || merged != nil || actual != "2 [a b]" {
		t.Errorf("after the burst: observation %s, delay %s, next %v; expected one delayed, merged observation",
			actual, delay, merged)
	}
	if _, delay := limiter.addChange(events.Ref{Name: "other"}, nil); delay > 0 {
		t.Errorf("another Node is delayed by %s, expected no delay", delay)
	}
}
