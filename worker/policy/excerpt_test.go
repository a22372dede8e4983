package policy_test

import (
	"encoding"
	"reflect"
	"slices"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// visitFields calls visit with the path of each struct field reachable from value, and recurses if it returns true.
// A nil pointer or an empty slice is visited as a zero element.
func visitFields(path string, value reflect.Value, visit func(string, reflect.StructField, reflect.Value) bool) {
	switch valueType := value.Type(); {
	case valueType.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
	case value.Kind() == reflect.Pointer && value.IsNil(), value.Kind() == reflect.Slice && value.Len() == 0:
		visitFields(path, reflect.Zero(valueType.Elem()), visit)
	case value.Kind() == reflect.Pointer:
		visitFields(path, value.Elem(), visit)
	case value.Kind() == reflect.Slice:
		visitFields(path, value.Index(0), visit)
	case value.Kind() == reflect.Struct:
		for field, fieldValue := range value.Fields() {
			if visit(path+"."+field.Name, field, fieldValue) {
				visitFields(path+"."+field.Name, fieldValue, visit)
			}
		}
	}
}

// A decision reads only Inputs and Policy, so replay is exact if the record has every field of both.
func TestDecisionInputsAreSerialized(t *testing.T) {
	unreadByRules := []string{"Policy.Hash", "Policy.index", "Policy.Machines.MachineSource"}
	check := func(path string, field reflect.StructField, _ reflect.Value) bool {
		isSerialized := field.IsExported() && field.Tag.Get("json") != "-"
		if !isSerialized && !slices.Contains(unreadByRules, path) {
			t.Errorf("%s is not serialized, so replay cannot read it", path)
		}
		return isSerialized
	}
	visitFields("Inputs", reflect.ValueOf(events.Inputs{}), check)
	visitFields("Policy", reflect.ValueOf(policy.Policy{}), check)
}

// Every entry of the policy applies to this request, so every field must remain set in the excerpt. The test also fails
// for a new policy key until the test sets it.
func TestExcerptRetainsEveryPolicyField(t *testing.T) {
	p := sample.Must(policyfile.Load("policyfile/testdata/every-key.yaml"))
	p.Machines.Except = p.Groups[0].Nodes
	p.Machines.FromInventory = true
	p.Groups[0].KubeletPort = 10350
	p.Groups[0].Requesters = []string{"alice"}
	names := []string{"192.0.2.1", "198.51.100.1", "203.0.113.1", "a.internal.example"}
	in := &events.Inputs{
		Request: events.Request{Username: "alice", Groups: []string{"agents"}, ClusterLabel: new("edge-1")},
		Facts:   events.Facts{Node: &events.Node{Labels: p.Groups[0].Labels}},
	}
	// An admission's matching group is recorded as the requester's user name. No rule reads the other fields.
	omitted := []string{
		"Policy.Bootstrap.Groups", "Policy.Clusters.Groups", "Policy.index", "Policy.Machines.MachineSource.Inventory",
	}
	excerpt := p.BuildExcerpt(in, events.Holder{Node: "a-1"}, events.Serving, names)
	visitFields("Policy", reflect.ValueOf(excerpt), func(path string, _ reflect.StructField, value reflect.Value) bool {
		isEmpty := value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
		if isEmpty && !slices.Contains(omitted, path) {
			t.Errorf("%s is empty in the excerpt of every-key.yaml", path)
		}
		return !isEmpty
	})
}
