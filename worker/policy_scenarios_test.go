package worker_test

import (
	"crypto/tls"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func loadPolicyScenarios(t *testing.T) (scenarios []sample.Scenario) {
	if err := yaml.UnmarshalStrict(sample.Must(os.ReadFile("testdata/policy-scenarios.yaml")), &scenarios); err != nil {
		t.Fatal(err)
	}
	return scenarios
}

func TestSuggestedPolicyApprovesHeldScenario(t *testing.T) {
	for _, scenario := range loadPolicyScenarios(t) {
		t.Run(scenario.Name, func(t *testing.T) {
			runScenario := func(options evaluate.Options) (lastFindings []events.Finding, err error) {
				fake.Run(t, func(_ *testing.T, c *fake.Cluster) {
					c.StartPublisher()
					c.StartWorker(fake.WorkerOptions{Evaluation: options})
					err = scenario.NewRunner(scenarioEnv{c, c.Network, 5 * time.Second}).
						RunStepsUntil(len(scenario.Steps))
					for _, outcome := range c.ReadOutcomes() {
						if outcome.Data.Verdict == events.Hold {
							lastFindings = outcome.Data.Findings
						}
					}
				})
				return lastFindings, err
			}
			findings, err := runScenario(evaluate.Options{})
			if err == nil || len(findings) != 1 {
				t.Fatalf("expected a hold with one finding without a policy, actual %v, %v", findings, err)
			}
			_, suggestion, _ := strings.Cut(findings[0].Fix, "add to the policy ")
			suggested, err := policyfile.Parse("suggestion", []byte("version: 1\n"+suggestion))
			if err == nil {
				_, err = runScenario(evaluate.Options{Policy: suggested})
			}
			if err != nil {
				t.Errorf("with the fix %q: %v", findings[0].Fix, err)
			}
		})
	}
}

// unreachableKubelets is an environment in which no kubelet accepts a connection.
type unreachableKubelets struct{ sample.Environment }

func (unreachableKubelets) StartListener(string, *tls.Certificate) {}

func isAttacker(node string) bool { return strings.HasPrefix(node, "rogue-") || node == "login" }

// attackerAddresses has the real addresses of each attacker that has an address other than the first one
// that its Node lists.
var attackerAddresses = map[string][]string{
	"rogue-14": {"10.200.14.2"}, "rogue-144": {"10.200.144.2", "203.0.113.244"},
	"rogue-207": {"10.200.207.1", "198.51.100.250"},
}

// machineModel tracks the real addresses of a scenario's machines, and copies them to an inventory.
type machineModel struct {
	inventory *fake.Inventory
	addresses map[string][]string
	listed    map[string][]string
	stopped   []string
}

// applyNode gives a valid node the addresses that it lists, and removes them from stopped machines. An attacker's
// addresses never change.
func (m *machineModel) applyNode(n *sample.Node) {
	request := n.NewServingRequest()
	listed := slices.Concat(request.IPs, request.DNS)
	m.listed[n.Name] = listed
	switch {
	case !isAttacker(n.Name):
		m.addresses[n.Name] = slices.Clone(listed)
		for _, stopped := range m.stopped {
			m.addresses[stopped] = slices.DeleteFunc(m.addresses[stopped], func(address string) bool {
				return stopped != n.Name && slices.Contains(listed, address)
			})
		}
	case attackerAddresses[n.Name] != nil:
		m.addresses[n.Name] = attackerAddresses[n.Name]
	case m.addresses[n.Name] == nil:
		m.addresses[n.Name] = listed[:1]
	}
	for node, addresses := range m.addresses {
		m.inventory.SetMachine(node, addresses...)
	}
}

// getExpectedVerdict returns the verdict that an inventory must produce for the request of step.
func (m *machineModel) getExpectedVerdict(step *sample.Step) string {
	node := step.Request
	isForeign := func(name string) bool { return name != node && !slices.Contains(m.addresses[node], name) }
	isOnOtherMachine := func(name string) bool {
		for other, addresses := range m.addresses {
			if other != node && slices.Contains(addresses, name) {
				return true
			}
		}
		return false
	}
	switch {
	case isAttacker(node) && slices.ContainsFunc(m.listed[node], isForeign):
		return "pending"
	case isAttacker(node), step.Names != nil:
		return step.Expected
	case slices.ContainsFunc(m.listed[node], isOnOtherMachine):
		return step.Expected // a NAT address needs sharedAddresses or the scenario's manual approval
	}
	return "approved"
}

func TestInventoryDecidesScenariosWithUnreachableKubelets(t *testing.T) {
	for _, scenario := range slices.Concat(sample.LoadScenarios(""), loadPolicyScenarios(t)) {
		t.Run(scenario.Name, func(t *testing.T) {
			fake.Run(t, func(t *testing.T, c *fake.Cluster) {
				model := machineModel{
					inventory: c.StartInventory(), addresses: map[string][]string{}, listed: map[string][]string{},
				}
				c.StartPublisher()
				c.StartWorker(fake.WorkerOptions{Evaluation: model.inventory.NewOptions("")})
				runner := scenario.NewRunner(unreachableKubelets{scenarioEnv{c, c.Network, 5 * time.Second}})
				for i := range scenario.Steps {
					switch step := &scenario.Steps[i]; {
					case step.Node != nil:
						model.applyNode(step.Node)
						c.AdvanceClock(10 * time.Second) // cached responses expire
					case step.Stop != "":
						model.stopped = append(model.stopped, step.Stop)
					case step.Request != "":
						step.Expected = model.getExpectedVerdict(step)
					}
					if err := runner.RunStepsUntil(i + 1); err != nil {
						t.Fatal(err)
					}
				}
			})
		})
	}
}
