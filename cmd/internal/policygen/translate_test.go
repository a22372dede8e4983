package policygen

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// decideFirstRequest returns the verdict for the first serving request of node, under the policy in file.
func decideFirstRequest(file, node, address string) events.Verdict {
	csr, _ := sample.NewNodeAt(node, address).NewServingRequest().Build()
	facts := events.Facts{Review: &events.Review{Allowed: true}, Node: &events.Node{Addresses: []string{address}}}
	in := &events.Inputs{Request: kube.TrimCSR(csr).Request(), Facts: facts}
	return policy.Decide(in, sample.Must(policyfile.Parse("", []byte(file)))).Verdict
}

func TestTranslationApprovesValidNodes(t *testing.T) {
	validNodes := map[string]string{
		"block-scalar.yaml": "metal-12", "deployment-env.yaml": "any", "flux-helmrelease.yaml": "lab-w1",
		"misspelt-keys.yaml": "labwrk3",
	}
	for _, path := range sample.Must(filepath.Glob("testdata/migration/*")) {
		text := sample.Must(os.ReadFile(path))
		expected := regexp.MustCompile(`The output has: (.*)`).FindSubmatch(text)[1]
		translation, err := TranslateSettings(text)
		file := translation.Policy
		if err != nil || !strings.Contains(file, string(expected)) ||
			decideFirstRequest(file, validNodes[filepath.Base(path)], "192.0.2.5") != events.Approve {
			t.Errorf("%s: %v\n%s", path, err, file)
		}
	}
}

func TestTranslateFindsNestedSettings(t *testing.T) {
	const values = `{providerRegex: '^w-\d+$', providerIpPrefixes: 192.0.2.0/25, bypassDnsResolution: "true"}`
	for name, text := range map[string]string{
		"an umbrella chart": "kubelet-csr-approver: " + values,
		"Argo CD's text":    "spec:\n  source:\n    helm:\n      values: |\n        " + values,
		"Argo CD's object":  "spec: {sources: [{helm: {valuesObject: " + values + "}}]}",
		"Argo CD's parameters": `helm: {parameters: [{name: providerRegex, value: '^w-\d+$'}, ` +
			`{name: "providerIpPrefixes[0]", value: 192.0.2.0/25}, {name: bypassDnsResolution, value: "true"}]}`,
		"Flux with its ConfigMap": "metadata: {name: csr-approver}\nspec: {valuesFrom: [{name: v}]}\n---\ndata:\n  " +
			"values.yaml: |\n    " + values,
		"helmfile's set": `set: [{name: providerRegex, value: '^w-\d{1\,3}$'}, ` +
			`{name: providerIpPrefixes, values: [192.0.2.0/25]}, {name: bypassDnsResolution, value: true}]`,
		"k3s's set": `set: {providerRegex: '^w-\d+$', "providerIpPrefixes[0]": 10.0.0.0/8, ` +
			`"providerIpPrefixes[1]": 192.0.2.0/25, bypassDnsResolution: "true"}`,
		"a patch": `{providerRegex: '^w-\d+$', bypassDnsResolution: true, ` +
			`patch: [{value: {name: PROVIDER_IP_PREFIXES, value: 192.0.2.0/25}}]}`,
		"kustomize": "helmCharts: [{valuesInline: " + values + "}]",
		"anchors": "x: &r ['192.0.2.0/25']\ny: {providerRegex: '^w-\\d+$', providerIpPrefixes: *r, " +
			"bypassDnsResolution: yes}",
		"flags over variables": `containers: [{args: [--provider-regex, '^w-\d+$', -bypass-dns-resolution, ` +
			`--provider-ip-prefixes=192.0.2.0/25], env: [{name: PROVIDER_REGEX, value: .*}]}]`,
		"variables in a ConfigMap": `data: {PROVIDER_REGEX: '^w-\d+$', PROVIDER_IP_PREFIXES: 192.0.2.0/25, ` +
			`BYPASS_DNS_RESOLUTION: "1"}`,
	} {
		translation, err := TranslateSettings([]byte(text))
		file := translation.Policy
		if err != nil || decideFirstRequest(file, "w-1", "192.0.2.5") != events.Approve ||
			decideFirstRequest(file, "x-1", "192.0.2.5") != events.Hold ||
			decideFirstRequest(file, "w-1", "192.0.2.200") != events.Hold {
			t.Errorf("%s: %v\n%s", name, err, file)
		}
	}
}

func TestTranslateReportsUnreadableSettings(t *testing.T) {
	for text, expected := range map[string]string{
		"metadata: {name: csr-approver}\nspec: {valuesFrom: [{kind: Secret, name: s}]}": "valuesFrom [{kind: Secret, " +
			"name: s}]",
		"chart: kubelet-csr-approver\nhelm: {valueFiles: [prod.yaml]}": "valueFiles [prod.yaml]",
		"env: [{name: PROVIDER_REGEX, valueFrom: {secretKeyRef: {name: s}}}]": "PROVIDER_REGEX from " +
			"{secretKeyRef: {name: s}}",
		"{name: csr-approver, values: [prod.yaml, {skipDenyStep: true}]}": "values prod.yaml",
		"env: {PROVIDER_IP_PREFIXES: {valueFrom: x}}":                     "from {valueFrom: x}",
		"providerRegex: $NODES":                                           "variable $NODES",
		"providerRegex: ^${CLUSTER}-.*$":                                  "variable ${CLUSTER}",
		"a: {providerRegex: a}\nb: {providerRegex: b}":                    `providerRegex is both "a" and "b"`,
		"providerRegex: |\n  ^a$\n  ^b$":                                  "line break",
		"replicas: 2":                                                     "no kubelet-csr-approver setting",
		"resource \"helm_release\" \"approver\" {\n  set {\n    name = \"providerRegex\"\n  }\n}": "Terraform",
		"locals {\n  values = <<-EOT\n    providerRegex: ^a$\n  EOT\n}":                           "Terraform",
	} {
		if _, err := TranslateSettings([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual error %v, expected %q", text, err, expected)
		}
	}
}

func TestTranslateMatchesGoldenPolicy(t *testing.T) {
	translation := sample.Must(TranslateSettings([]byte("providerRegex: node-\\w+\n" +
		"providerIpPrefixes: [10.1.2.3/16, \"fc00::/7\"]\nmaxExpirationSeconds: \"86400\"\nallowedDnsNames: 2")))
	const expected = `version: 1
nodeGroups:
- name: all
  nodes: ["/.+/"]
  ipRanges: ["10.1.0.0/16", "fc00::/7"]
  maxLifetime: 86400s
  dnsNames: ["/.*(?:node-\\w+).*/"]
  mustResemble: true
  requireProof: true # remove if Countersign cannot reach the kubelets, after narrowing ipRanges
dns:
  server: system
`
	if !strings.HasSuffix(translation.Policy, expected) {
		t.Errorf("actual:\n%s\nexpected suffix:\n%s", translation.Policy, expected)
	}
}

func TestTranslateWarnsAboutDifferences(t *testing.T) {
	for settings, expected := range map[string]string{
		"providerIpPrefixes: 10.0.0.0/8":                  "providerRegex is not set",
		"providerRegex: node":                             "not anchored",
		"providerRegex: ^node$":                           "remove requireProof",
		"allowedDnsNames: 2":                              "allowedDnsNames is not translated",
		"{providerRegex: ^a$, bypassHostnameCheck: true}": "bypassHostnameCheck is not translated",
	} {
		warnings := strings.Join(sample.Must(TranslateSettings([]byte(settings))).Warnings, "\n")
		if !strings.Contains(warnings, expected) {
			t.Errorf("%s: warnings %q do not contain %q", settings, warnings, expected)
		}
	}
}

func TestTranslationHoldsUnprovenAddress(t *testing.T) {
	translation := sample.Must(TranslateSettings([]byte("providerRegex: ^.+$\nbypassDnsResolution: true")))
	csr, _ := sample.NewNodeAt("n1", "192.0.2.50").NewServingRequest().Build()
	in := &events.Inputs{Request: kube.TrimCSR(csr).Request(), Facts: events.Facts{
		Review: &events.Review{Allowed: true}, Node: &events.Node{Addresses: []string{"192.0.2.50"}},
		Proof: &events.Proof{
			Version: events.ProofVersion, LastCertificates: []events.Certificate{{Names: []string{"10.0.0.1", "n1"}}},
		},
	}}
	decision := policy.Decide(in, sample.Must(policyfile.Parse("", []byte(translation.Policy))))
	if actual := events.JoinReasons(decision.Reasons()); actual != "UnprovenName" {
		t.Errorf("actual reasons %q, expected UnprovenName", actual)
	}
}
