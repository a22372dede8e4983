package diagnose

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

func TestListNodesToProbeSkipsOnlyReusableChecks(t *testing.T) {
	newCheck := func(state events.ServedState, age time.Duration) *events.KubeletCheck {
		return &events.KubeletCheck{
			Time: time.Now().Add(-age), Served: events.Served{State: state, SignedBy: events.Issuer{KeyID: "ca"}},
		}
	}
	signed := newCheck(events.ServesSigned, time.Minute)
	unreachable := newCheck(events.ServesUnreachable, time.Minute)
	withoutIssuer := newCheck(events.ServesSigned, time.Minute)
	withoutIssuer.Served.SignedBy = events.Issuer{}
	for name, c := range map[string]struct {
		check, otherChecks *events.KubeletCheck
		nodeAge            time.Duration
		expectedProbe      bool
	}{
		"signed":                  {signed, signed, time.Hour, false},
		"never checked":           {nil, signed, time.Hour, true},
		"outdated":                {newCheck(events.ServesSigned, 2*time.Hour), signed, 3 * time.Hour, true},
		"recreated Node":          {signed, signed, time.Second, true},
		"unknown issuer":          {withoutIssuer, signed, time.Hour, true},
		"self-signed":             {newCheck(events.ServesSelfSigned, time.Minute), signed, time.Hour, true},
		"one unreachable kubelet": {unreachable, signed, time.Hour, false},
		"service without a route": {unreachable, unreachable, time.Hour, true},
	} {
		nodes := []*kube.Node{{}, {}, {}}
		for i, node := range nodes {
			node.Name = fmt.Sprint(i)
		}
		nodes[0].CreationTimestamp.Time = time.Now().Add(-c.nodeAge)
		probed := listNodesToProbe(nodes, func(node string) *events.KubeletCheck {
			if node == nodes[0].Name {
				return c.check
			}
			return c.otherChecks
		})
		if actual := slices.Contains(probed, nodes[0]); actual != c.expectedProbe {
			t.Errorf("%s: expected probe=%t, actual %t", name, c.expectedProbe, actual)
		}
	}
}
