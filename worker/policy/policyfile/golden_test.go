package policyfile

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

// Decided outcomes store the policy hash, so the hash of an unchanged file must not change.
func TestPolicyHashMatchesGoldenValue(t *testing.T) {
	for expected, actual := range map[string]*policy.Policy{
		"none":             policy.NewDefault(),
		"2430f1a2ad2982d0": sample.Must(Parse("p", []byte("version: 1"))),
		"d4b6b07cd2d2c4f5": sample.Must(Load("testdata/every-key.yaml")),
	} {
		if actual.Hash != expected {
			t.Errorf("actual hash %s, expected %s", actual.Hash, expected)
		}
	}
}

// Decided outcomes store policy excerpts in the JSON encoding of a compiled policy.
func TestPolicyJSONMatchesGoldenFile(t *testing.T) {
	actual := string(sample.Must(json.MarshalIndent(sample.Must(Load("testdata/every-key.yaml")), "", " "))) + "\n"
	if expected := string(sample.Must(os.ReadFile("testdata/every-key.json"))); actual != expected {
		t.Errorf("actual %s, expected %s", actual, expected)
	}
}
