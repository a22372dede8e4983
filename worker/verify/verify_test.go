package verify_test

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/verify"
)

const kubeletAddress = "192.0.2.1:10250"

var node = sample.NewNodeAt("n", "192.0.2.1")

func newChecker(c *fake.Cluster, mode verify.Mode) *verify.Checker {
	mayProxy := func() bool { return true }
	return &verify.Checker{
		Client: c.NewClient(nil), Evaluator: c.NewEvaluator(evaluate.Options{}), Mode: mode, MayProxy: mayProxy,
	}
}

func issueCertificate(c *fake.Cluster, name string, r sample.Request) *fake.Certificate {
	c.SubmitCSR(name, r)
	c.SetCondition(name, certv1.CertificateApproved)
	defer c.AdvanceClock(time.Second)
	return c.SignCSR(name)
}

// assertResult runs Check, and asserts that "PROBE: FAILURE" contains expected.
func assertResult(t *testing.T, c *fake.Cluster, checker *verify.Checker, name, expected string) {
	t.Helper()
	c.AdvanceClock(time.Millisecond)
	result, err := checker.Check(t.Context(), c.GetCSR(name), sample.Must(c.GetCSR(name).ParseCertificate()))
	if actual := fmt.Sprint(result.Probe, ": ", result.Failure); err != nil || !strings.Contains(actual, expected) {
		t.Errorf("%s (%v), expected %s", actual, err, expected)
	}
}

// stubProxy sets the API server's responses for the kubelet proxy paths.
func stubProxy(c *fake.Cluster, status int, responses map[string]string) {
	c.SetInterceptor(func(w http.ResponseWriter, r *http.Request) bool {
		proxied := strings.Contains(r.URL.Path, "/proxy/")
		if proxied {
			w.WriteHeader(status)
			_, _ = io.WriteString(w, responses[path.Base(r.URL.Path)])
		}
		return proxied
	})
}

func TestCheckAcceptsIssuedOrLaterCertificate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		checker := newChecker(c, verify.TLS)
		earlier, this := issueCertificate(c, "earlier", node.NewServingRequest()),
			issueCertificate(c, "this", node.NewServingRequest())
		later := issueCertificate(c, "later", node.NewServingRequest())
		assertResult(t, c, checker, "this", `tls: no Node "n" is registered`)
		c.AddNode(node)
		assertResult(t, c, checker, "this", "tls: kubelet is unreachable")
		for served, expected := range map[*fake.Certificate]string{
			this: "tls: <nil>", later: "tls: <nil>", earlier: "serves a different certificate", nil: "internal error",
			c.CA.IssueCertificate("system:node:n", time.Hour, "192.0.2.1"): "serves a different certificate",
		} {
			c.Network.StartListener(kubeletAddress, served)
			assertResult(t, c, checker, "this", expected)
		}
	})
}

func TestCheckOrdersCertificatesIssuedInOneSecond(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		checker := newChecker(c, verify.TLS)
		c.AddNode(node)
		certificates := map[string]*fake.Certificate{}
		for _, name := range []string{"earlier", "this", "later"} {
			c.SubmitCSR(name, node.NewServingRequest())
			c.SetCondition(name, certv1.CertificateApproved)
			certificates[name] = c.SignCSR(name)
		}
		for name, expected := range map[string]string{"earlier": "a different certificate", "later": "tls: <nil>"} {
			c.Network.StartListener(kubeletAddress, certificates[name])
			assertResult(t, c, checker, "this", expected)
		}
	})
}

func TestCheckSkipsReservedAddresses(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		checker := newChecker(c, verify.TLS)
		issueCertificate(c, "r", node.NewServingRequest())
		c.Network.AddDNSRecord("n.example", "169.254.169.254")
		for _, address := range []string{"127.0.0.1", "10.96.0.10", "fe80::1", "198.51.100.250", "n.example"} {
			c.AddNode(sample.NewNodeWith("n", address))
			assertResult(t, c, checker, "r", `" is `)
		}
		if dialed := c.Network.ListDialedAddresses(); len(dialed) > 0 {
			t.Error("dialled", dialed)
		}
	})
}

func TestAutoModeProxiesOnlyUnreachableNode(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		checker := newChecker(c, verify.Auto)
		issueCertificate(c, "r", c.AddNode(node).NewServingRequest())
		stubProxy(c, http.StatusBadGateway, map[string]string{"healthz": `{"message": "no route"}`})
		assertResult(t, c, checker, "r", "proxy: status 502 through the API server: no route")
		stubProxy(c, http.StatusOK, nil)
		assertResult(t, c, checker, "r", "proxy: <nil>")
		c.Network.StartListener(kubeletAddress, nil)
		assertResult(t, c, checker, "r", "tls: TLS handshake")
	})
}

func TestCheckRequiresHeartbeatAfterIssuance(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		checker := newChecker(c, verify.Auto)
		issueCertificate(c, "bootstrap", node.NewBootstrapRequest())
		c.AddNode(node)
		assertResult(t, c, checker, "bootstrap", "heartbeat: <nil>")

		issueCertificate(c, "first", node.NewRenewalRequest())
		assertResult(t, c, checker, "first", "the kubelet has no Lease")
		c.RenewLease("n", 0)
		assertResult(t, c, checker, "first", "heartbeat: <nil>")
		issueCertificate(c, "second", node.NewRenewalRequest())
		assertResult(t, c, checker, "second", "precedes issuance")
	})
}

func TestInspectClassifiesServedCertificate(t *testing.T) {
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		c.AddNode(node)
		checker := newChecker(c, verify.Auto)
		assertState := func(state events.ServedState, probe events.Probe) {
			t.Helper()
			served := sample.Must(checker.Inspect(t.Context(), checker.Evaluator.Cache.Nodes.Get("n")))
			if served.State != state || served.Probe != probe {
				t.Errorf("state %s by probe %s, expected %s by %s", served.State, served.Probe, state, probe)
			}
		}
		for config, expected := range map[string]events.ServedState{
			`{"kubeletconfig": {"serverTLSBootstrap": true}}`:  events.ServesSigned,
			`{"kubeletconfig": {}}`:                            events.ServesSelfSigned,
			`{"kubeletconfig": {"tlsCertFile": "/pki/a.crt"}}`: events.ServesUnseen,
		} {
			stubProxy(c, http.StatusOK, map[string]string{"configz": config})
			assertState(expected, events.ProbeProxy)
		}
		stubProxy(c, http.StatusBadGateway, nil)
		assertState(events.ServesUnreachable, events.ProbeProxy)
		for served, expected := range map[*fake.Certificate]events.ServedState{
			c.CA.IssueCertificate("system:node:n", time.Hour):    events.ServesSigned,
			c.CA.IssueCertificate("system:node:n", -time.Minute): events.ServesExpired,
			nil: events.ServesNoCertificate,
		} {
			c.Network.StartListener(kubeletAddress, served)
			assertState(expected, events.ProbeTLS)
		}
	})
}
