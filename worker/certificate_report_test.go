package worker_test

import (
	"encoding/json"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
)

func publishCABundle(c *fake.Cluster, ca *fake.Authority) {
	configMap := corev1.ConfigMap{Data: map[string]string{"ca.crt": string(ca.PEM())}}
	c.SetResponse("/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt",
		string(sample.Must(json.Marshal(configMap))))
}

func TestIssuedOutcomeRecordsIssuerAndOverruledHold(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		publishCABundle(c, c.CA)
		c.AddNode(node)
		c.StartPublisher()
		w := c.StartWorker(fake.WorkerOptions{})
		c.SubmitCSR("held", newUnlistedAddressRequest())
		c.AdvanceClock(tick)
		c.SetCondition("held", certv1.CertificateApproved)
		issuer := events.DescribeIssuer(c.SignCSR("held").Leaf)
		c.AdvanceClock(10 * time.Second)

		outcomes := c.ReadOutcomes()
		assertEqual(t, "outcome count", len(outcomes), 3)
		holdReasons := events.JoinReasons(outcomes[0].Data.Reasons)
		assertEqual(t, "overruled of the approved outcome", events.JoinReasons(outcomes[1].Data.Overruled), holdReasons)
		issued := outcomes[2].Data
		assertEqual(t, "overruled of the issued outcome", events.JoinReasons(issued.Overruled), holdReasons)
		assertEqual(t, "issuer", issued.Issuer, events.Issuer{Subject: "CN=cluster-ca", KeyID: issuer.KeyID})
		assertEqual(t, "keyAlgorithm", issued.KeyAlgorithm, "ECDSA-P-256")
		assertEqual(t, "problems", formatProblems(w), "Overruled=1")

		publishCABundle(c, fake.NewAuthority())
		c.AdvanceClock(31 * time.Second)
		assertEqual(t, "problems after the CA's removal", formatProblems(w), "UntrustedIssuer=1 Overruled=1")
	})
}
