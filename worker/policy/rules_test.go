package policy_test

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/policy"
)

var node = sample.NewNodeAt("n1", "192.0.2.1")

func assertDefaultDecision(t *testing.T, description string, in *events.Inputs, expected string) {
	t.Helper()
	assertDecision(t, description, policy.NewDefault(), in, expected)
}

func newSANExtension(names ...asn1.RawValue) []pkix.Extension {
	return []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Value: sample.Must(asn1.Marshal(names))}}
}

func TestValidationRulesCheckRequest(t *testing.T) {
	ownName := asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 2, Bytes: []byte("n1")}
	withExtraName := func(class, tag int, compound bool) func(*sample.Request) {
		return func(r *sample.Request) {
			r.Extensions = newSANExtension(ownName, asn1.RawValue{
				Class: class, Tag: tag, IsCompound: compound, Bytes: []byte{0x05, 0x00},
			})
		}
	}
	for description, c := range map[string]struct {
		change   func(*sample.Request)
		expected string
	}{
		"P-384":   {func(r *sample.Request) { r.Key = "p384" }, "approve"},
		"Ed25519": {func(r *sample.Request) { r.Key = "ed25519" }, "approve"},
		"P-224":   {func(r *sample.Request) { r.Key = "p224" }, "deny WeakKey"},
		"two common names": {
			func(r *sample.Request) { r.CN = []string{"admin", "system:node:n1"} }, "deny WrongCommonName",
		},
		"no common name":    {func(r *sample.Request) { r.CN = []string{} }, "deny WrongCommonName,NotOwnIdentity"},
		"not a node's name": {func(r *sample.Request) { r.Node = "N_1" }, "deny WrongCommonName"},
		"O twice": {
			func(r *sample.Request) { r.O = []string{"system:nodes", "system:nodes"} }, "deny WrongOrganization",
		},
		"no O": {func(r *sample.Request) { r.O = []string{} }, "deny WrongOrganization"},
		"no digital signature": {
			func(r *sample.Request) { r.Usages = []certv1.KeyUsage{certv1.UsageServerAuth} }, "hold UnsupportedUsages",
		},
		"no names":           {func(r *sample.Request) { r.DNS, r.IPs = nil, nil }, "deny NoNames"},
		"an otherName":       {withExtraName(asn1.ClassContextSpecific, 0, true), "deny ForbiddenNameType"},
		"a registered ID":    {withExtraName(asn1.ClassContextSpecific, 8, false), "deny ForbiddenNameType"},
		"a constructed name": {withExtraName(asn1.ClassContextSpecific, 2, true), "deny ForbiddenNameType"},
		"an unknown name":    {withExtraName(asn1.ClassApplication, 2, false), "deny ForbiddenNameType"},
		"CA:FALSE": {func(r *sample.Request) {
			r.Extensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Value: []byte{0x30, 0x00}}}
		}, "approve"},
		"oversized": {
			func(r *sample.Request) { r.DNS = []string{strings.Repeat("a", 20<<10)} }, "hold UnsupportedEncoding",
		},
		"several violations": {
			func(r *sample.Request) { r.CA, r.Key, r.DNS = true, "p224", []string{"n2"} },
			"deny WeakKey,CARequested,NameNotOnNode,UnrelatedName",
		},
		"a node's name without its group": {
			func(r *sample.Request) { r.Groups, r.CA = []string{"apps"}, true }, "hold RequesterNotNode",
		},
	} {
		r := node.NewServingRequest()
		c.change(&r)
		assertDefaultDecision(t, description, newInputs(r, node), c.expected)
	}

	in := newInputs(node.NewServingRequest(), node)
	block, _ := pem.Decode([]byte(in.Request.PEM))
	block.Bytes[len(block.Bytes)-1] ^= 1
	in.Request.PEM = string(pem.EncodeToMemory(block))
	assertDefaultDecision(t, "a flipped bit", in, "deny BadSignature")
	in.Request.PEM = "not PEM"
	assertDefaultDecision(t, "no PEM", in, "deny Malformed")
}

func TestServingRulesCheckNames(t *testing.T) {
	for name, expected := range map[string]string{
		"n1.corp.example":                  "approve",
		"N1.Corp.Example.":                 "approve",
		"ip-192-0-2-1.zone.example":        "approve",
		"192-0-2-1.pool.example":           "approve",
		"ip-2001-db8--1.zone.example":      "approve",
		"ip-192-0-2-11.zone.example":       "hold UnrelatedName",
		"ip192-0-2-1.zone.example":         "hold UnrelatedName",
		"vault.ip-192-0-2-1.example":       "hold UnrelatedName",
		"n10":                              "hold UnrelatedName",
		"n1..example":                      "hold UnrelatedName",
		"n1.\x00.example":                  "hold UnrelatedName",
		"n1.svc":                           "hold ReservedName",
		"n1.svcs.example":                  "approve",
		"n1.*.example":                     "hold ReservedName,UnrelatedName",
		"n1.localhost":                     "hold ReservedName",
		"kubernetes.default.cluster.local": "hold ReservedName,UnrelatedName",
		"API.rig.example":                  "hold ReservedName,UnrelatedName",
		"10.96.0.10":                       "hold ReservedName",
		"::ffff:127.0.0.1":                 "hold ReservedName",
		"169.254.169.254":                  "hold ReservedName",
		"169.254.0.1":                      "hold ReservedName",
		"fd00:96::1":                       "hold ReservedName",
		"224.0.0.1":                        "hold ReservedName",
		"::":                               "hold ReservedName",
	} {
		n := sample.Node{
			Name: "n1", Addresses: []string{"InternalIP=192.0.2.1", "InternalIP=2001:db8::1", "InternalDNS=" + name},
		}
		assertDefaultDecision(t, name, newInputs(n.NewServingRequest(), n), expected)
	}

	for _, name := range []string{"kubernetes", "localhost", "cp-1", "a.svc"} {
		n := sample.NewNodeAt(name, "192.0.2.1")
		assertDefaultDecision(t, "a Node named "+name, newInputs(n.NewServingRequest(), n), "hold ReservedName")
	}
	controlPlane := sample.NewNodeAt("cp-1", "10.96.0.1")
	controlPlane.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
	assertDefaultDecision(t, "a control-plane Node with a service's address",
		newInputs(controlPlane.NewServingRequest(), controlPlane),
		"hold ReservedName")

	claimant := sample.Node{Name: "n2", Addresses: []string{"Hostname=N1"}}
	assertDefaultDecision(t, "its own name, listed by another", newInputs(node.NewServingRequest(), node, claimant),
		"approve")
	assertDefaultDecision(t, "its address, listed by another",
		newInputs(node.NewServingRequest(), node, sample.NewNodeAt("n2", "192.0.2.1")),
		"hold NameOfAnotherNode")
}

func TestBootstrapRulesCheckRequesterAndNode(t *testing.T) {
	for description, c := range map[string]struct {
		change   func(*events.Inputs)
		expected string
	}{
		"named":        {func(*events.Inputs) {}, "approve"},
		"not named":    {func(in *events.Inputs) { in.Facts.Named = false }, "hold NodeNotExpected"},
		"unauthorized": {func(in *events.Inputs) { in.Facts.Review.Allowed = false }, "hold NotAuthorized"},
		"no review":    {func(in *events.Inputs) { in.Facts.Review = nil }, "hold NotAuthorized"},
		"any user":     {func(in *events.Inputs) { in.Request.Groups = []string{"apps"} }, "hold NotBootstrapper"},
		"OKD's account": {func(in *events.Inputs) {
			in.Request.Username = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper"
			in.Request.Groups = nil
		}, "approve"},
		"Countersign's account": {func(in *events.Inputs) {
			in.Request.Username, in.Request.Groups = "system:serviceaccount:kube-system:node-bootstrapper", nil
		}, "approve"},
		"a tenant's account of that name": {func(in *events.Inputs) {
			in.Request.Username, in.Request.Groups = "system:serviceaccount:apps:node-bootstrapper", nil
		}, "hold NotBootstrapper"},
		"a live Node": {
			func(in *events.Inputs) { in.Facts.Node = &events.Node{Live: true} }, "hold NodeIsLive",
		},
		"down and named": {func(in *events.Inputs) { in.Facts.Node = &events.Node{} }, "approve"},
		"down and not named": {
			func(in *events.Inputs) { in.Facts.Node, in.Facts.Named = &events.Node{}, false },
			"hold NodeNotExpected,RejoinNotAllowed",
		},
		"a newer request":       {func(in *events.Inputs) { in.Facts.Newer = "csr-2" }, "hold Superseded"},
		"a conflicting request": {func(in *events.Inputs) { in.Facts.Conflicting = "csr-2" }, "hold RivalRequest"},
	} {
		in := newInputs(node.NewBootstrapRequest())
		in.Facts.Named = true
		c.change(in)
		assertDefaultDecision(t, description, in, c.expected)
	}
}

func TestClusterRulesCheckSubject(t *testing.T) {
	const label = "open-cluster-management.io/cluster-name"
	for description, c := range map[string]struct {
		request  sample.Request
		expected string
	}{
		"the common group as a cluster": {sample.Request{Cluster: "managed-clusters"}, "deny BadClusterName"},
		"an empty label": {
			sample.Request{Cluster: "a", Labels: map[string]string{label: ""}},
			"deny BadClusterName,WrongCommonName,WrongOrganization",
		},
		"no agent": {
			sample.Request{Cluster: "a", CN: []string{events.ClusterPrefix + "a:"}},
			"deny WrongCommonName,ClusterNotExpected",
		},
		"an agent with a colon": {
			sample.Request{Cluster: "a", CN: []string{events.ClusterPrefix + "a:b:c"}},
			"deny WrongCommonName,ClusterNotExpected",
		},
		"another agent of the cluster": {
			sample.Request{Cluster: "a", CN: []string{events.ClusterPrefix + "a:b"}}, "hold ClusterNotExpected",
		},
		"only the common group": {
			sample.Request{Cluster: "a", O: []string{events.ClusterPrefix + "managed-clusters"}},
			"deny WrongOrganization",
		},
		"no label": {sample.Request{Cluster: "a", Labels: map[string]string{}}, "ignore"},
	} {
		c.request.Kind = events.Cluster
		assertDefaultDecision(t, description, newInputs(c.request), c.expected)
	}
}

func TestDescribeEscapesControlCharacters(t *testing.T) {
	r := node.NewServingRequest()
	r.DNS, r.O = []string{"\x1b[2Jn1"}, []string{"a\nb"}
	if text := policy.FormatFindings(decideWithoutPolicy(newInputs(r, node)).Findings); events.QuoteUnprintable(
		text) != text ||
		!strings.Contains(text, `a\nb`) {
		t.Errorf("not printable: %q", text)
	}
}
