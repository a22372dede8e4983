package worker_test

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
)

// putManagedCluster stores the ManagedCluster "prod". Its Available condition has just changed to available.
func putManagedCluster(c *fake.Cluster, accepted bool, available string) {
	object := &unstructured.Unstructured{}
	text := fmt.Sprintf(`{kind: ManagedCluster, metadata: {name: prod}, spec: {hubAcceptsClient: %t}, status: `+
		`{conditions: [{type: ManagedClusterConditionAvailable, status: %q, lastTransitionTime: %q}]}}`,
		accepted, available, time.Now().UTC().Format(time.RFC3339))
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		panic(err)
	}
	c.Put(fake.ManagedClusters, object)
}

func TestWorkerApprovesClusterOnAcceptanceAndVerifiesAvailability(t *testing.T) {
	options := evaluate.Options{Policy: mustParsePolicy("clusters: [{names: [prod], users: [agent]}]")}
	runWithService(t, fake.WorkerOptions{Evaluation: options}, func(_ *testing.T, c *fake.Cluster) {
		putManagedCluster(c, false, "Unknown")
		c.SubmitCSR("r", sample.Request{Kind: events.Cluster, Cluster: "prod", Requester: "agent"})
		c.AssertHistory(5*time.Second, "r", "hold:ClusterNotAccepted")
		putManagedCluster(c, true, "Unknown")
		c.AssertHistory(100*time.Millisecond, "r", "hold:ClusterNotAccepted approve approved")
		c.SignCSR("r")
		c.AssertHistory(5*time.Second, "r", "hold:ClusterNotAccepted approve approved issued")
		putManagedCluster(c, true, "True")
		c.AssertHistory(time.Minute, "r", "hold:ClusterNotAccepted approve approved issued verified")
	})
}

func TestWorkerVerifiesClusterRenewalByLease(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		// writeLease sets the Lease's creation time to age ago, and its last write to now.
		writeLease := func(age time.Duration) {
			c.SetResponse("/apis/coordination.k8s.io/v1/namespaces/prod/leases/managed-cluster-lease", fmt.Sprintf(
				`{"metadata": {"creationTimestamp": %q, "managedFields": [{"time": %q}]}}`,
				time.Now().Add(-age).Format(time.RFC3339), time.Now().Format(time.RFC3339)))
		}
		issueCertificate := func(name string) {
			c.SubmitCSR(name, sample.Request{Kind: events.Cluster, Cluster: "prod"})
			c.AdvanceClock(2 * time.Second)
			c.SignCSR(name)
			c.AssertHistory(5*time.Second, name, "approve approved issued")
		}
		putManagedCluster(c, true, "True")
		issueCertificate("renewed")
		writeLease(0)
		c.AssertHistory(time.Minute, "renewed", "approve approved issued")
		writeLease(time.Minute)
		c.AssertHistory(time.Minute, "renewed", "approve approved issued verified")
		issueCertificate("unused")
		c.AssertHistory(6*time.Minute, "unused", "approve approved issued failed:NotAnswering")
	})
}
