package policyfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseValidatesInventoryAndGroupKeys(t *testing.T) {
	const inventory = "version: 1\ninventory:\n  url: "
	const valid = inventory + "https://a.example\n"
	for text, expected := range map[string]string{
		inventory + "http://a.example":                                "p:3: invalid url: expected an https URL",
		inventory + "a.example/nodes":                                 "expected an https URL",
		inventory + "https://user:s3cret@a.example":                   "use tokenFile",
		inventory + "https://a.example?token=s3cret":                  "no placeholder, query",
		inventory + "https://a.example/{node}":                        "appended",
		valid + "  tokenFile: s3cret":                                 "p:4: invalid tokenFile",
		valid + "  token: s3cret":                                     `unknown key "token"`,
		valid + "  caFile: ~/ca.crt":                                  "absolute path",
		valid + "machines: {api: machine.openshift.io, namespace: a}": "mutually exclusive",
		group + "  kubeletPort: 0":                                    "p:6: kubeletPort must be a number",
		group + "  kubeletPort: 65536":                                "1 to 65535",
		group + "  kubeletPort: 010350":                               "leading zeros",
		group + "  kubeletPort: 10350.5":                              "1 to 65535",
		group + `  kubeletPort: "10350"`:                              "without quotes",
		group + "  requesters: [kube-system/vk]":                      "system:serviceaccount:NAMESPACE:NAME",
		group + "  requesters: [system:node:a]":                       "system:serviceaccount:NAMESPACE:NAME",
		group + "  requesters: [system:serviceaccount:a:*]":           "without wildcards",
	} {
		_, err := Parse("p", []byte(text))
		if actual := fmt.Sprint(err); !strings.Contains(actual, expected) || strings.Contains(actual, "s3cret") {
			t.Errorf("%q: actual error %v, expected %q and no credential", text, err, expected)
		}
	}
}
