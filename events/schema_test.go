package events_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/generated"
)

func newEnumSchema[T ~string](values ...T) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	return schema
}

// allowUnknownFields allows additional properties at every level, because fields may be added within a version.
func allowUnknownFields(s *jsonschema.Schema) {
	s.AdditionalProperties = nil
	if s.Items != nil {
		allowUnknownFields(s.Items)
	}
	for _, property := range s.Properties {
		allowUnknownFields(property)
	}
}

func TestGeneratedOutcomeSchema(t *testing.T) {
	type byType = map[reflect.Type]*jsonschema.Schema
	schema, err := jsonschema.For[events.Outcome](&jsonschema.ForOptions{TypeSchemas: byType{
		reflect.TypeFor[time.Time]():   {Type: "string", Format: "date-time"},
		reflect.TypeFor[events.Type](): newEnumSchema(events.ListTypes()...),
		reflect.TypeFor[events.Kind](): newEnumSchema(events.Bootstrap, events.Renewal, events.Recovery, events.Serving,
			events.Cluster),
		reflect.TypeFor[events.Verdict]():   newEnumSchema(events.Approve, events.Hold, events.Deny),
		reflect.TypeFor[json.RawMessage]():  {Type: "object"},
		reflect.TypeFor[events.Operation](): newEnumSchema(events.Creation, events.Approval),
		reflect.TypeFor[events.Probe]():     newEnumSchema(events.ProbeTLS, events.ProbeProxy, events.ProbeHeartbeat),
	}})
	if err != nil {
		t.Fatal(err)
	}
	allowUnknownFields(schema)
	schema.Schema, schema.ID, schema.Title = "https://json-schema.org/draft/2020-12/schema", events.DataSchema,
		"Countersign outcome"
	required := map[events.Type][]string{
		events.Decided:   {"csr", "uid", "kind", "requester", "verdict", "policy", "inputs"},
		events.Approved:  {"csr", "uid", "kind", "requester"},
		events.Denied:    {"csr", "uid", "kind", "requester"},
		events.Issued:    {"csr", "uid", "kind", "serial", "notBefore", "notAfter", "names"},
		events.Verified:  {"csr", "uid", "node", "probe", "attempts", "ready"},
		events.Observed:  {"node", "served"},
		events.Failed:    {"csr", "uid", "reason", "error"},
		events.Reviewed:  {"kind", "user", "operation", "allowed"},
		events.Throttled: {"requester", "reason", "waiting"},
	}
	for _, outcomeType := range events.ListTypes() {
		schema.AllOf = append(schema.AllOf, &jsonschema.Schema{
			If: &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{"type": newEnumSchema(outcomeType)}},
			Then: &jsonschema.Schema{Properties: map[string]*jsonschema.Schema{
				"data": {Required: required[outcomeType]},
			}},
		})
	}
	text, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	generated.CheckFile(t, "outcome.schema.json", append(text, '\n'))
}
