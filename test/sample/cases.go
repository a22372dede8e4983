package sample

import (
	_ "embed" // for requests.yaml and rbac.yaml
	"fmt"
	"slices"

	"sigs.k8s.io/yaml"
)

var (
	//go:embed requests.yaml
	requests []byte
	// RBACManifest has the roles and bindings that the cases require.
	//go:embed rbac.yaml
	RBACManifest []byte
)

// The API server's SANs and the Service CIDR that the cases require.
var (
	APIServerNames = []string{
		"localhost", "api.rig.example", "cp-1", "127.0.0.1", "198.51.100.250", "198.51.100.251", "10.96.0.1",
	}
	ServiceRange = "10.96.0.0/16"
)

// Case is a CSR with its expected result.
type Case struct {
	Case, Why        string
	Nodes, LateNodes []Node
	Request          Request
	Expected         string `json:"want"` // approved, pending, denied, or refused for pending or denied
}

// LoadCases parses requests.yaml. A request's name defaults to the name of its case.
func LoadCases() []Case {
	var cases []Case
	if err := yaml.UnmarshalStrict(requests, &cases); err != nil {
		panic(fmt.Errorf("parse requests.yaml: %w", err))
	}
	for i := range cases {
		if cases[i].Request.Name == "" {
			cases[i].Request.Name = cases[i].Case
		}
	}
	return cases
}

// AcceptsResult reports whether result (approved, pending or denied) matches the expected result.
func (c *Case) AcceptsResult(result string) bool {
	return result == c.Expected || c.Expected == "refused" && result != "approved"
}

// IsIgnored reports whether Countersign does not handle the case's CSR, which therefore has no verdict.
func (c *Case) IsIgnored() bool {
	return slices.Contains([]string{"cluster-add-on", "a-persons-certificate", "another-signer"}, c.Case)
}
