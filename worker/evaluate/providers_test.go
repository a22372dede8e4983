package evaluate_test

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

func TestMachineAdmitsNodeOfEachProvider(t *testing.T) {
	var providers []struct {
		Provider, Example string
		Late              bool
		Machine           json.RawMessage
		Node              sample.Node
		Answers           []string
	}
	if err := yaml.UnmarshalStrict(sample.Must(os.ReadFile("testdata/machines.yaml")), &providers); err != nil {
		t.Fatal(err)
	}
	for _, p := range providers {
		t.Run(p.Provider, func(t *testing.T) {
			fake.Run(t, func(t *testing.T, c *fake.Cluster) {
				example := sample.Must(policyfile.Load("../../docs/policies/" + p.Example + ".yaml"))
				s := c.NewEvaluator(evaluate.Options{Policy: example})
				c.SubmitCSR("bootstrap", p.Node.NewBootstrapRequest())
				assertJSON(t, previewCSR(t, c, s, "bootstrap").Reasons(), `["NodeNotExpected"]`)
				if p.Late {
					c.AdvanceClock(3 * time.Minute)
				}
				c.Put(fake.Machines, parseObject(string(p.Machine)))
				assertJSON(t, previewCSR(t, c, s, "bootstrap").Findings, "null")

				c.SubmitCSR("serving", c.AddNode(p.Node).NewServingRequest())
				if len(p.Answers) > 0 {
					assertJSON(t, previewCSR(t, c, s, "serving").Reasons(), `["NameNotOnMachine"]`)
				}
				for _, address := range p.Answers {
					c.Network.StartListener(address+":10250", nil)
				}
				c.AdvanceClock(time.Minute)
				assertJSON(t, previewCSR(t, c, s, "serving").Findings, "null")

				// A kubelet without a certificate never proves an address that belongs to another Machine.
				c.Put(fake.Machines, parseObject(`{metadata: {name: b}, spec: {clusterName: prod}, `+
					`status: {addresses: [{type: InternalIP, address: 10.9.9.9}]}}`))
				c.Network.StartListener("10.9.9.9:10250", nil)
				p.Node.Addresses = append(p.Node.Addresses, "InternalIP=10.9.9.9")
				c.SubmitCSR("attack", c.AddNode(p.Node).NewServingRequest())
				assertJSON(t, previewCSR(t, c, s, "attack").Reasons(), `["NameNotOnMachine"]`)
			})
		})
	}
}
