package policyfile

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"

	"github.com/countersign/countersign/test/generated"
	"github.com/countersign/countersign/test/sample"
)

const group = "version: 1\nnodeGroups:\n- name: a\n  nodes: [a-*]\n  ipRanges: [10.0.0.0/24]\n"

func TestParseReportsLineAndSuggestion(t *testing.T) {
	replaceInGroup := func(from, to string) string { return strings.Replace(group, from, to, 1) }
	for text, expected := range map[string]string{
		"":                                 "p:1: the file is empty",
		"# nothing\n":                      "p:1: the file is empty",
		`version: "1"`:                     "remove the quotes",
		"version: 2":                       `p:1: unsupported version "2": expected 1`,
		replaceInGroup("version: 1\n", ""): "p:1: the policy is missing the required key version",
		replaceInGroup("nodeGroups",
			"NodeGroups"): `p:2: unknown key "NodeGroups" in the policy: did you mean nodeGroups?`,
		replaceInGroup("ipRanges",
			"ipRange"): `p:5: unknown key "ipRange" in an entry of nodeGroups: did you mean ipRanges?`,
		replaceInGroup("[10.0.0.0/24]", "[]"):          "p:5: ipRanges is empty",
		replaceInGroup("[10.0.0.0/24]", ""):            "p:5: ipRanges is empty",
		replaceInGroup("[10.0.0.0/24]", `[""]`):        "p:5: an entry of ipRanges is empty",
		replaceInGroup("[10.0.0.0/24]", "10.0.0.0/24"): "p:5: ipRanges must be a list",
		replaceInGroup("  ipRanges: [10.0.0.0/24]", ""): "p:3: an entry of nodeGroups is missing the required " +
			"key ipRanges",
		replaceInGroup("0/24", "7/24"): "host bits are set: use 10.0.0.0/24 for the range, or 10.0.0.7 " +
			"for the single address",
		replaceInGroup("[a-*]", `["^a-.*$"]`):                     "for a regular expression, write /^a-.*$/",
		replaceInGroup("[a-*]", `["a-.*"]`):                       "for a regular expression, write /a-.*/",
		replaceInGroup("[a-*]", `["/a)|(.*/"]`):                   "unexpected )",
		replaceInGroup("[a-*]", "[*a]"):                           "quote a value that starts with *",
		group + "  dnsNames: [{node}]":                            `p:6: an entry of dnsNames must be a string: quote`,
		group + "  dnsNames: [10.0.0.1]":                          "IP addresses are valid only in ipRanges",
		group + "  labels: [zone=a]":                              "a label that a kubelet cannot set",
		group + "  maxLifetime: 3600":                             "such as 5m",
		group + "  mustResemble: maybe":                           "p:6: mustResemble must be true or false",
		group + "  nodes: [b]":                                    `p:6: mapping key "nodes" already defined at line 4`,
		group + group[23:]:                                        `p:6: duplicate group name "a"`,
		group + "---\n" + group:                                   "p:7: unexpected second YAML document",
		group + "dns: {}":                                         "p:6: dns is empty",
		group + "colour: red":                                     "valid keys are version, nodeGroups",
		group + "clusters: [{names: [a]}]":                        "requires users or groups",
		group + "bootstrap: [{nodes: [a], users: [system:*]}]":    "exact names",
		group + "machines: {api: cluster.x-k8s.io, namespace: a}": "clusterName is required",
		group + strings.Repeat("#", MaxBytes):                     "exceeds 1 MiB",
	} {
		if _, err := Parse("p", []byte(text)); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%.200q: %v, expected %s", text, err, expected)
		}
	}
	_, err := Parse("p", []byte(replaceInGroup("[a-*]", "[]")+"  maxLifetime: x\nbogus: 1"))
	if strings.Count(fmt.Sprint(err), "\n") != 2 {
		t.Errorf("expected 3 validation errors, actual: %v", err)
	}
}

func TestParseIgnoresFormatting(t *testing.T) {
	expected := sample.Must(Parse("p", []byte(group)))
	for _, text := range []string{
		"\ufeff" + group, strings.ReplaceAll(group, "\n", "\r\n"), "---\n# comment\n\n" + group + "\n\n---\n",
		"version: 1\nnodeGroups:\n- <<: {name: a, nodes: [\" a-* \"]}\n  ipRanges:\n  - 10.0.0.0/24 # here",
	} {
		if actual, err := Parse("p", []byte(text)); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q: %v, %v", text, actual, err)
		}
	}
}

// disallowEmptyValues makes s reject null, empty lists and empty mappings, as Parse does.
func disallowEmptyValues(s *jsonschema.Schema) {
	if len(s.Types) == 2 {
		s.Type, s.Types = s.Types[1], nil // not null
	}
	if s.Items != nil {
		s.MinItems = new(1)
		disallowEmptyValues(s.Items)
	}
	for _, property := range s.Properties {
		s.MinProperties = new(1)
		disallowEmptyValues(property)
	}
}

func TestGeneratedPolicySchema(t *testing.T) {
	schema := sample.Must(jsonschema.For[File](&jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[Text](): {Type: "string", MinLength: new(1)},
		reflect.TypeFor[Port](): {Type: "integer", Minimum: new(1.0), Maximum: new(65535.0)},
	}}))
	disallowEmptyValues(schema)
	schema.Schema, schema.Title = "https://json-schema.org/draft/2020-12/schema", "Countersign policy"
	schema.Properties["version"].Minimum, schema.Properties["version"].Maximum = new(1.0), new(1.0)
	generated.CheckFile(t, "../../../docs/policy.schema.json",
		append(sample.Must(json.MarshalIndent(schema, "", "  ")), '\n'))

	for _, path := range sample.Must(filepath.Glob("../../../docs/policies/*.yaml")) {
		var document map[string]any
		if err := yaml.Unmarshal(sample.Must(readFile(path)), &document); err != nil {
			t.Fatal(err)
		}
		if err := sample.Must(schema.Resolve(nil)).Validate(document); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// No valid policy has a group or a clusters entry without restrictions.
func FuzzParse(f *testing.F) {
	for _, path := range sample.Must(filepath.Glob("../../../docs/policies/*.yaml")) {
		f.Add(sample.Must(readFile(path)))
	}
	f.Add([]byte("version: 1\nnodeGroups: [&a {name: a, nodes: &n [a], ipRanges: *n}, {<<: *a}]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := Parse("p", text)
		if err != nil {
			return
		}
		for _, g := range p.Groups {
			if len(g.Nodes) == 0 || len(g.Allowed.Ranges) == 0 || !g.Allowed.Ranges[0].IsValid() {
				t.Fatalf("group %+v", g)
			}
		}
		for _, c := range p.Clusters {
			if len(c.Names) == 0 || len(c.Users)+len(c.Groups) == 0 {
				t.Fatalf("clusters %+v", c)
			}
		}
	})
}
