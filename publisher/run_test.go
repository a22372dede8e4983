package publisher_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

var node = sample.NewNodeAt("n", "192.0.2.1")

// expectObservations advances the clock by delay, and compares the messages in OBSERVED with expected, ignoring order.
func expectObservations(t *testing.T, c *fake.Cluster, delay time.Duration, expected ...string) {
	t.Helper()
	c.AdvanceClock(delay)
	observed := sample.Must(c.ConnectJetStream().Stream(t.Context(), "OBSERVED"))
	var actual []string
	for sequence := uint64(1); ; sequence++ {
		m, err := observed.GetMsg(t.Context(), sequence)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		}
		o := sample.Must(events.ParseObservation(m.Data))
		description := o.CSR.Name
		if o.Change == events.NodeChanged {
			description = fmt.Sprint(o.Node.Name, o.Released)
		}
		actual = append(actual, string(o.Change)+" "+description)
	}
	slices.Sort(actual)
	slices.Sort(expected)
	if !slices.Equal(actual, expected) {
		t.Fatalf("published %s\nexpected %s", strings.Join(actual, ", "), strings.Join(expected, ", "))
	}
}

func TestPublishersDeduplicateEachStage(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SubmitCSR("r", node.NewServingRequest())
		foreign := node.NewServingRequest()
		foreign.Signer = "mesh.example/workload"
		c.SubmitCSR("foreign", foreign)
		stop := c.StartPublisher()
		c.StartPublisher()
		expectObservations(t, c, 0, "pending r")
		c.SetCondition("r", certv1.CertificateApproved)
		expectObservations(t, c, 0, "pending r", "approved r")
		c.SignCSR("r")
		stop()
		c.StartPublisher()
		expectObservations(t, c, 6*time.Minute, "pending r", "approved r", "issued r")
	})
}

func TestPublisherReportsDeletionOfUnfinishedCSR(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SubmitCSR("open", node.NewServingRequest())
		c.SubmitCSR("closed", node.NewServingRequest())
		c.SetCondition("closed", certv1.CertificateDenied)
		c.StartPublisher()
		c.Delete(fake.CSRs, "open")
		c.Delete(fake.CSRs, "closed")
		expectObservations(t, c, 0, "pending open", "denied closed", "deleted open")
	})
}

func TestPublisherIgnoresIrrelevantNodeUpdates(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		c.StartPublisher()
		c.AddNode(node)
		expectObservations(t, c, 0)
		c.AddNode(sample.NewNodeAt("n", "192.0.2.2"))
		expectObservations(t, c, 0, "node n[192.0.2.1]")
		c.Delete(fake.Nodes, "n")
		expectObservations(t, c, 0, "node n[192.0.2.1]", "node n[192.0.2.2 n]")
	})
}

func TestPublisherResyncsRecreatedStream(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SubmitCSR("r", node.NewServingRequest())
		c.StartPublisher()
		c.AdvanceClock(time.Second)
		if err := c.ConnectJetStream().DeleteStream(t.Context(), "OBSERVED"); err != nil {
			t.Fatal(err)
		}
		expectObservations(t, c, 2*time.Second, "pending r")
	})
}
