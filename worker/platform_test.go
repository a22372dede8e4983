package worker_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func mustParsePolicy(text string) *policy.Policy {
	return sample.Must(policyfile.Parse("", []byte("version: 1\n"+text)))
}

func TestWorkerDefersServingCSRsToPlatform(t *testing.T) {
	for _, version := range []string{"v1.33.5-gke.1080000", "v1.32.9-eks-113cf36"} {
		fake.Run(t, func(t *testing.T, c *fake.Cluster) {
			c.SetResponse("/version", `{"gitVersion": "`+version+`"}`)
			c.AddNode(node)
			c.StartPublisher()
			w := c.StartWorker(fake.WorkerOptions{})
			c.SubmitCSR("external", node.NewServingRequest())
			c.SubmitCSR("covered", node.NewServingRequest())
			c.AssertHistory(tick, "external", "hold:LeftToPlatform")
			c.SetConditionWithReason("external", certv1.CertificateApproved, events.AutoApprovedReason)
			c.AssertHistory(tick, "external", "hold:LeftToPlatform approved")
			assertEqual(t, "holds overruled", w.Metrics.ReadValue("overruled_total"), 0)
			if err := w.Evaluator.SetPolicy(t.Context(),
				mustParsePolicy("nodeGroups: [{name: a, nodes: [n], ipRanges: [192.0.2.0/24]}]")); err != nil {
				t.Fatal(err)
			}
			c.AssertHistory(tick, "covered", "hold:LeftToPlatform approve approved")
		})
	}
}

func TestWorkerReservesInferredServiceCIDR(t *testing.T) {
	const groups = "nodeGroups: [{name: a, nodes: [n], ipRanges: [%s]}]"
	for _, tc := range []struct{ first, apiServer, address, policy, expected string }{
		{"10.96.0.1", "192.0.2.9", "10.96.0.10", "", "hold:ReservedName"},
		{"10.96.0.1", "192.0.2.9", "10.111.255.1", "", "hold:ReservedName"},
		{"10.96.0.1", "192.0.2.9", "10.112.0.1", "", "approve approved"},
		{"10.43.0.1", "192.0.2.9", "10.42.0.1", "", "approve approved"},
		{"10.0.0.1", "10.1.0.4", "10.1.0.5", "", "approve approved"},
		{"10.0.0.1", "10.1.0.4", "10.0.200.5", "", "hold:ReservedName"},
		{"10.0.0.1", "192.0.2.9", "10.1.0.5", fmt.Sprintf(groups, "10.1.0.0/16"), "approve approved"},
		{"10.0.0.1", "192.0.2.9", "10.0.0.10", fmt.Sprintf(groups, "10.0.0.0/8"), "hold:ReservedName"},
		{"fd00:10::1", "192.0.2.9", "fd00:10::a", "", "hold:ReservedName"},
	} {
		fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
			c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
				absent := strings.HasSuffix(r.URL.Path, "/servicecidrs")
				if absent {
					w.WriteHeader(http.StatusNotFound)
				}
				return absent
			})
			c.SetResponse("/api/v1/namespaces/default/services/kubernetes", `{"spec": {"clusterIP": "`+tc.first+`"}}`)
			c.SetAPIServerNames(tc.first, tc.apiServer)
			c.StartPublisher()
			c.StartWorker(fake.WorkerOptions{Evaluation: evaluate.Options{Policy: mustParsePolicy(tc.policy)}})
			c.SubmitCSR(tc.address, c.AddNode(sample.NewNodeAt("n", tc.address)).NewServingRequest())
			c.AssertHistory(tick, tc.address, tc.expected)
		})
	}
}

func TestNodeTokenOverridesSharedTokenConflict(t *testing.T) {
	runWithService(t, fake.WorkerOptions{}, func(_ *testing.T, c *fake.Cluster) {
		submitBootstrap := func(request, name, user string, groups ...string) {
			r := sample.Node{Name: name}.NewBootstrapRequest()
			r.Requester, r.Groups = user, append(groups, "system:bootstrappers")
			c.SubmitCSR(request, r)
		}
		const name, group = "w.example", "system:bootstrappers:countersign:node:w:example"
		submitBootstrap("conflict", name, "system:bootstrap:shared")
		submitBootstrap("own", name, "system:bootstrap:own123", group)
		submitBootstrap("later-conflict", name, "system:bootstrap:shared")
		submitBootstrap("unknown", "unknown", "system:bootstrap:own123", group)
		submitBootstrap("not-a-token", "x", "someone", policy.FormatTokenGroup("x"))
		c.AssertHistory(tick, "own", "approve approved")
		c.AssertHistory(0, "unknown", "hold:CredentialOfAnotherNode,NodeNotExpected")
		c.AssertHistory(0, "not-a-token", "hold:NodeNotExpected")
	})
}
