package publisher

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
)

// initialChecksPerSecond limits the rate of checks at startup, so that their TLS handshakes do not compete with a
// backlog of CSRs. 5,000 Nodes take about four minutes.
const initialChecksPerSecond = 20

func newCheckObservation(node events.Ref, round int64) *events.Observation {
	return &events.Observation{Change: events.NodeDue, Node: node, Instance: fmt.Sprint(" turn ", round)}
}

func newNodeRef(node *kube.Node) events.Ref {
	return events.Ref{Name: node.Name, UID: string(node.UID), Version: kube.ParseResourceVersion(node.ResourceVersion)}
}

// scheduleChecks enqueues a check of every Node at startup, and then once per CheckInterval. A Node's offset in the
// interval is a hash of its name, which spreads the load and makes all publishers send the same message.
func (p *publisher) scheduleChecks(ctx context.Context) {
	enqueueCheck := func(node *kube.Node, round int64, delay time.Duration) {
		p.checkQueue.AddAfter(newCheckObservation(events.Ref{Name: node.Name, UID: string(node.UID)}, round), delay)
	}
	lastTick := time.Now()
	for i, node := range p.Informers.Nodes.List() {
		enqueueCheck(node, lastTick.Unix(), time.Duration(i)*time.Second/initialChecksPerSecond)
	}
	wait.RunPeriodically(ctx, p.CheckInterval/60, func() {
		now := time.Now()
		for _, node := range p.Informers.Nodes.List() {
			if round := p.computeRound(node.Name, now); round > p.computeRound(node.Name, lastTick) {
				enqueueCheck(node, round, 0)
			}
		}
		lastTick = now
	})
}

// computeRound returns the number of check intervals from the Unix epoch to at, shifted by the node's offset.
func (p *publisher) computeRound(node string, at time.Time) int64 {
	digest := sha256.Sum256([]byte(node))
	offset := time.Duration(binary.BigEndian.Uint64(digest[:]) % uint64(p.CheckInterval))
	return at.Add(offset).UnixNano() / int64(p.CheckInterval)
}
