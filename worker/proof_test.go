package worker_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/quota"
)

// issueFirstCertificate issues the first serving certificate of node, and serves it at kubeletAddress.
func issueFirstCertificate(c *fake.Cluster) *fake.Certificate {
	c.SubmitCSR("first", node.NewServingRequest())
	c.AdvanceClock(tick)
	issued := c.SignCSR("first")
	c.Network.StartListener(kubeletAddress, issued)
	c.AssertHistory(2*time.Second, "first", "approve approved issued verified")
	return issued
}

func TestUnchangedRenewalSkipsProbes(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		issueFirstCertificate(c)
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(tick, "r", "approve approved")
		assertEqual(t, "handshake count, including the first certificate's verification",
			len(c.Network.ListDialedAddresses()),
			1)
	})
}

func TestProberDetectsRecoveredAddress(t *testing.T) {
	for _, outage := range []time.Duration{3 * time.Second, 101 * time.Second, 290 * time.Second} {
		runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
			issued := issueFirstCertificate(c)
			c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", "192.0.2.1", "192.0.2.7")).NewServingRequest())
			c.AssertHistory(outage, "r", "hold:UnprovenName")
			decided := getLastOutcomeData(c)
			result := decided.Inputs.Facts.Proof.ProbeResults[0]
			assertEqual(t, "probed address", result.Address, "192.0.2.7")
			assertEqual(t, "probe result", result.Result, events.ProbeNoResponse)
			finding := decided.Findings[0]
			const fix = `sharedAddresses: [{nodes: ["n"], ipRanges: ["192.0.2.7"]}]`
			if !strings.Contains(finding.Fix, fix) {
				t.Errorf("fix is %q, expected it to contain %s", finding.Fix, fix)
			}
			if reviews := c.CountCalls("/subjectaccessreviews"); reviews > 4+int(outage.Seconds())/12 {
				t.Errorf("%d reviews in %s", reviews, outage)
			}
			c.Network.StartListener("192.0.2.7:10250", issued)
			c.AssertHistory(5*time.Second, "r", "hold:UnprovenName approve approved")
		})
	}
}

func TestProberLimitsAddressesPerNode(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		issueFirstCertificate(c)
		for round := range 4 {
			var addresses []string
			for i := range 500 {
				addresses = append(addresses, fmt.Sprintf("10.%d.%d.%d", round, i/250, i%250+1))
			}
			c.SubmitCSR(fmt.Sprint("r", round), c.AddNode(sample.NewNodeWith("n", addresses...)).NewServingRequest())
			c.AssertHistory(10*time.Second, fmt.Sprint("r", round), "hold:UnprovenName")
		}
		probed := slices.Compact(slices.Sorted(slices.Values(c.Network.ListDialedAddresses()[1:])))
		assertEqual(t, "probed address count", len(probed), quota.AddressesPerHour)
	})
}

func TestDNSResolutionProvesNewName(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(t *testing.T, c *fake.Cluster) {
		issueFirstCertificate(c)
		c.Network.AddDNSRecord("n.here.example", "192.0.2.1")
		c.Network.AddDNSRecord("n.there.example", "192.0.2.9")
		for name, expected := range map[string]string{
			"n.here.example": "approve approved", "n.there.example": "hold:UnprovenName",
			"n.absent.example": "hold:UnprovenName",
		} {
			c.SubmitCSR(name, c.AddNode(sample.NewNodeWith("n", "192.0.2.1", name)).NewServingRequest())
			c.AssertHistory(time.Second, name, expected)
		}
		assertEqual(t, "unlisted address was probed",
			slices.Contains(c.Network.ListDialedAddresses(), "192.0.2.9:10250"), false)
	})
}

func TestProberUsesConfiguredCAAndPort(t *testing.T) {
	fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
		own := fake.NewAuthority()
		c.Put(fake.ConfigMaps, &corev1.ConfigMap{
			Name: "ca", Data: map[string]string{"ca-bundle.crt": string(own.PEM())},
		})
		c.AddNode(node)
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{Evaluation: evaluate.Options{
			Kubelets: kubelet.Options{Port: 10251, CAConfigMap: "kube-system/ca"},
		}})
		c.Network.StartListener("10.0.0.7:10251", issueFirstCertificate(c))
		c.SubmitCSR("r", c.AddNode(sample.NewNodeWith("n", "10.0.0.7")).NewServingRequest())
		c.AssertHistory(time.Second, "r", "hold:UnprovenName")
		// An expired certificate still identifies the node.
		c.Network.StartListener("10.0.0.7:10251", own.IssueCertificate("system:node:n", -time.Minute))
		c.AssertHistory(5*time.Second, "r", "hold:UnprovenName approve approved")
	})
}

func TestHistoryFindsLastCertificateInLargeRecord(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		appender := c.OpenStorage().Record
		issued := func(i int, node string, kind events.Kind, names ...string) {
			data := events.Data{Kind: kind, Node: node, Names: append([]string{"cn"}, names...)}
			data.NotBefore = time.Now().Add(time.Duration(i-9000) * time.Hour)
			data.NotAfter = data.NotBefore.AddDate(2, 0, 0)
			chain := events.Chain{Holder: data.Holder, ID: fmt.Sprint(i)}
			sample.Must(appender.Append(t.Context(), chain, &record.Head{}, events.New(events.Issued, data)))
		}
		// The later certificate is recorded first.
		issued(2, "n", events.Serving, "10.0.0.2")
		issued(1, "n", events.Serving, "10.0.0.3")
		var writing sync.WaitGroup
		for i := 3; i < 5000; i++ {
			writing.Go(func() { issued(i, map[bool]string{true: "n", false: "other"}[i%100 == 0], events.Renewal) })
		}
		writing.Wait()
		c.AddNode(node)
		c.StartPublisher()
		c.StartWorker(fake.WorkerOptions{})
		c.SubmitCSR("r", node.NewServingRequest())
		c.AssertHistory(3*time.Second, "r", "hold:UnprovenName")
		assertEqual(t, "the last certificate",
			fmt.Sprint(getLastOutcomeData(c).Inputs.Facts.Proof.LastCertificates[0].Names), "[10.0.0.2]")
	})
}
