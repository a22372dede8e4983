package evaluate_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/lease"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

const tick = 100 * time.Millisecond

var node = sample.NewNodeAt("n", "192.0.2.1")

func newPolicyOptions(text string) evaluate.Options {
	return evaluate.Options{Policy: sample.Must(policyfile.Parse("p", []byte("version: 1\n"+text)))}
}

// previewCSR evaluates the stored CSR with name.
func previewCSR(t *testing.T, c *fake.Cluster, s *evaluate.Evaluator, name string) *evaluate.Evaluation {
	t.Helper()
	c.AdvanceClock(tick)
	j, err := s.Preview(t.Context(), c.GetCSR(name), evidence.Explain)
	if err != nil {
		t.Fatal(err)
	}
	return j
}

// assertJSON compares the JSON encoding of fact with expected.
func assertJSON[T any](t *testing.T, fact T, expected string) {
	t.Helper()
	if actual := string(sample.Must(json.Marshal(fact))); actual != expected {
		t.Errorf("actual %s\nexpected %s", actual, expected)
	}
}

func parseObject(text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &o.Object); err != nil {
		panic(err)
	}
	return o
}

func TestAuthorizeChecksPermissionOfKind(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SetAuthorizer(func(user string, subject *authzv1.ResourceAttributes) bool {
			return user == "system:node:n" && subject.Subresource == "selfnodeclient"
		})
		s := c.NewEvaluator(evaluate.Options{})
		firstOfCluster := sample.Request{Kind: events.Cluster, Cluster: "prod", Requester: "someone"}
		for expected, r := range map[string]sample.Request{
			`{"allowed":true}`: node.NewRenewalRequest(), `{"allowed":false}`: node.NewServingRequest(),
			"null": firstOfCluster,
		} {
			assertJSON(t, sample.Must(s.Authorize(t.Context(), c.SubmitCSR(string(r.Kind), r))), expected)
		}
	})
}

func TestEvaluateGathersServingFacts(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.SetAPIServerNames("API.example", "192.0.2.250")
		s := c.NewEvaluator(evaluate.Options{})
		own := sample.NewNodeWith("n", "192.0.2.1", "Other", "192.0.2.7")
		own.Labels = map[string]string{"node-role.kubernetes.io/edge": "", "self-made": "x"}
		c.SubmitCSR("r", c.AddNode(own).NewServingRequest())
		c.AddNode(sample.NewNodeWith("other"))
		for i := range 10 {
			c.AddNode(sample.NewNodeWith(fmt.Sprint("nat-", i), "192.0.2.7"))
		}
		f := previewCSR(t, c, s, "r").Inputs.Facts
		assertJSON(t, f.Node,
			`{"addresses":["192.0.2.1","192.0.2.7","other"],"labels":["node-role.kubernetes.io/edge="]}`)
		assertJSON(t, f.APIServerNames, `["192.0.2.250","api.example"]`)
		assertJSON(t, f.ServiceCIDRs, `["10.96.0.0/16"]`)
		assertJSON(t, []bool{len(f.Claims) == 9, f.Claims[6].More, f.Claims[7].More, f.Claims[8].IsName},
			"[true,false,true,true]")

		for i := range 10 {
			c.Delete(fake.Nodes, fmt.Sprint("nat-", i))
		}
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts.Claims, `[{"name":"other","node":"other","isName":true}]`)
	})
}

func TestEvaluateGathersBootstrapFacts(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		override := &events.Override{Reason: "RivalRequest", Why: "mine"}
		s := c.NewEvaluator(evaluate.Options{Named: map[string]bool{"n": true}, Override: override})
		c.SubmitCSR("earlier", node.NewBootstrapRequest())
		c.SetCondition("earlier", certv1.CertificateApproved)
		c.AdvanceClock(time.Second)
		c.SubmitCSR("r", node.NewBootstrapRequest())
		conflicting := node.NewBootstrapRequest()
		conflicting.Requester = "system:bootstrap:other"
		c.SubmitCSR("rival", conflicting)
		c.SubmitCSR("newer", node.NewBootstrapRequest())
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts,
			`{"review":{"allowed":true},"named":true,"newer":"newer","rival":"rival",`+
				`"admitted":"2000-01-01T00:00:00Z","override":{"reason":"RivalRequest","why":"mine"}}`)

		c.SubmitCSR("unnamed", sample.Node{Name: "m"}.NewBootstrapRequest())
		assertJSON(t, previewCSR(t, c, s, "unnamed").Inputs.Facts, `{"review":{"allowed":true}}`)
	})
}

func TestEvaluateDeterminesNodeLiveness(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(evaluate.Options{})
		notReady := node
		notReady.NotReady = true
		c.SubmitCSR("r", c.AddNode(notReady).NewBootstrapRequest())
		assertResult := func(when string, after time.Duration, expected bool) {
			t.Helper()
			c.AdvanceClock(after)
			if previewCSR(t, c, s, "r").Inputs.Facts.Node.Live != expected {
				t.Errorf("%s: expected live to be %t", when, expected)
			}
		}
		assertResult("too new for a Lease", 55*time.Second, true)
		assertResult("with no Lease", 10*time.Second, false)
		c.RenewLease("n", 0)
		assertResult("with a Lease", 39*time.Second, true)
		assertResult("after Lease expiry", 4*time.Second, false)

		c.AddNode(node)
		assertResult("Ready with an expired Lease", 0, true)
		unready := node.Build()
		unready.Status.Conditions[0].Status = corev1.ConditionFalse
		c.Put(fake.Nodes, unready)
		c.RenewLease("n", time.Hour)
		assertResult("not Ready, and renewing by a clock that is behind", 0, true)
		c.AddNode(notReady)
		assertResult("with Ready=Unknown", 0, false)

		c.SetInterceptor(func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		})
		c.AdvanceClock(10 * time.Second)
		if _, err := s.Preview(t.Context(), c.GetCSR("r"), evidence.Explain); err == nil {
			t.Error("Preview succeeded during an outage, expected an error")
		}
		c.SetInterceptor(nil)
		assertResult("after an outage", 10*time.Second, true)
		assertResult("after the outage grace period", 40*time.Second, false)

		s = c.NewEvaluator(evaluate.Options{StartupGrace: lease.StartupGrace})
		assertResult("just after the start", 0, true)
		assertResult("later", lease.StartupGrace, false)
	})
}

func TestEvaluateMeasuresClaimantDowntime(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(newPolicyOptions("reusedAddresses: {downFor: 1m}"))
		old := sample.NewNodeAt("old", "192.0.2.1")
		old.NotReady = true
		c.RenewLease(c.AddNode(old).Name, 0)
		c.AdvanceClock(141 * time.Second)
		c.SubmitCSR("r", c.AddNode(node).NewServingRequest())
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts.Claims[0].Down, `{"seconds":100,"older":true}`)
	})
}

func TestEvaluateReservesNewAPIServerName(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(evaluate.Options{})
		c.SubmitCSR("r", c.AddNode(node).NewServingRequest())
		c.SetAPIServerNames("192.0.2.1")
		c.AdvanceClock(5 * time.Second)
		// One request is the platform detection at startup.
		assertJSON(t, []int{c.CountCalls("GET /version")}, "[2]")
		assertJSON(t, previewCSR(t, c, s, "r").Reasons(), `["ReservedName"]`)
	})
}

func TestEvaluateResolvesOnlyListedNames(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(newPolicyOptions("dns: {server: 192.0.2.53}"))
		c.Network.AddDNSRecord("n.a.example", "192.0.2.1")
		c.Network.AddDNSRecord("n.slow.example", "")
		r := c.AddNode(sample.NewNodeWith("n", "192.0.2.1", "n.a.example", "n.absent.example",
			"n.slow.example")).NewServingRequest()
		r.DNS = append(r.DNS, "n.unlisted.example")
		c.SubmitCSR("r", r)
		c.AdvanceClock(tick)
		j := sample.Must(s.Evaluate(t.Context(), c.GetCSR("r"), nil, evidence.Decide))
		assertJSON(t, j.Inputs.Facts.Resolved,
			`[{"name":"n.a.example","addresses":["192.0.2.1"]},{"name":"n.absent.example"},`+
				`{"name":"n.slow.example","error":"no answer yet"}]`)
		c.AdvanceClock(5 * time.Second)
		if failure := previewCSR(t, c, s, "r").Inputs.Facts.Resolved[2].Error; !strings.Contains(failure, "timeout") {
			t.Errorf("the slow name has the error %q", failure)
		}
	})
}

const machinePolicy = "machines: {api: cluster.x-k8s.io, namespace: fleet, clusterName: prod}"

func TestMachineLookupIgnoresNodeRef(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		options := newPolicyOptions(machinePolicy)
		options.TrackChanges = true
		s := c.NewEvaluator(options)
		for _, machine := range []string{
			`{metadata: {name: mine}, spec: {clusterName: prod}, ` +
				`status: {addresses: [{type: Hostname, address: "N"}]}}`,
			`{metadata: {name: by-reference}, spec: {clusterName: prod}, status: {nodeRef: {name: "n"}}}`,
			`{metadata: {name: "n"}, spec: {clusterName: staging}}`,
			`{metadata: {name: other}, spec: {clusterName: prod}, status: {addresses: [{address: 192.0.2.1}]}}`,
		} {
			c.Put(fake.Machines, parseObject(machine))
		}
		c.AddNode(sample.NewNodeAt("other", "192.0.2.1"))
		c.SubmitCSR("r", c.AddNode(node).NewServingRequest())
		f := previewCSR(t, c, s, "r").Inputs.Facts
		assertJSON(t, f.Machines, `{"found":[{"name":"mine","created":"2000-01-01T00:00:00Z","addresses":["n"]}]}`)
		assertJSON(t, f.Claims[0].OnMachine, "true")

		changed := s.Changes()
		c.Put(fake.Machines, parseObject(`{metadata: {name: "n"}, spec: {clusterName: prod}}`))
		c.Delete(fake.Machines, "mine")
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts.Machines,
			`{"found":[{"name":"n","created":"2000-01-01T00:00:00Z"}]}`)
		assertJSON(t, changed.Len(), "1")
	})
}

func TestEvaluateReadsManagedCluster(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(newPolicyOptions("clusters: [{names: [prod], users: [agent]}]"))
		c.SubmitCSR("r", sample.Request{Kind: events.Cluster, Cluster: "prod", Requester: "agent"})
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts.ManagedCluster, `{"exists":false}`)
		c.Put(fake.ManagedClusters,
			parseObject(`{metadata: {name: prod}, spec: {hubAcceptsClient: true}, status: {conditions: [`+
				`{type: ManagedClusterJoined, status: "True"}, `+
				`{type: ManagedClusterConditionAvailable, status: Unknown}]}}`))
		assertJSON(t, previewCSR(t, c, s, "r").Inputs.Facts.ManagedCluster,
			`{"exists":true,"accepted":true,"joined":true,"unavailable":true}`)
	})
}

func TestWaitForObservationDetectsStaleCache(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		s := c.NewEvaluator(evaluate.Options{})
		c.AdvanceClock(tick)
		c.StallWatches()
		request := c.SubmitCSR("r", c.AddNode(node).NewServingRequest()).Observation()
		changed := events.Observation{Change: events.NodeChanged, Node: events.Ref{Name: "n", Version: 99}}
		forgedVersion := events.Observation{Change: events.CSRPending,
			CSR: events.Ref{Name: "missing", UID: "0", Version: 99}}
		for o, expected := range map[*events.Observation]error{&request: cache.ErrStale, &changed: cache.ErrStale,
			&forgedVersion: nil} {
			if err := s.Cache.WaitForObservation(t.Context(), o); !errors.Is(err, expected) {
				t.Errorf("%v: %v, expected %v", o, err, expected)
			}
		}
	})
}
