package inventory_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/fake"
	"github.com/countersign/countersign/test/sample"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/inventory"
)

// cacheExpiry exceeds the TTL of a cached response.
const cacheExpiry = 11 * time.Second

var node = sample.NewNodeAt("n", "192.0.2.1")

type testEnv struct {
	*fake.Cluster
	*fake.Inventory
	t         *testing.T
	evaluator *evaluate.Evaluator
}

// runWithInventory runs test with the serving CSR "serving" of node, and an empty inventory.
func runWithInventory(t *testing.T, extraYAML string, test func(testEnv)) {
	t.Helper()
	fake.Run(t, func(t *testing.T, c *fake.Cluster) {
		env := testEnv{Cluster: c, Inventory: c.StartInventory(), t: t}
		env.evaluator = c.NewEvaluator(env.NewOptions(extraYAML))
		c.SubmitCSR("serving", c.AddNode(node).NewServingRequest())
		test(env)
	})
}

func (e testEnv) previewCSR(name string) (*evaluate.Evaluation, error) {
	e.AdvanceClock(100 * time.Millisecond)
	return e.evaluator.Preview(e.t.Context(), e.GetCSR(name), evidence.Explain)
}

func (e testEnv) assertReasons(name, expected string) {
	e.t.Helper()
	evaluation, err := e.previewCSR(name)
	if err != nil {
		e.t.Fatal(err)
	}
	if actual := events.JoinReasons(evaluation.Reasons()); actual != expected {
		e.t.Errorf("CSR %s: actual reasons %q, expected %q", name, actual, expected)
	}
}

func (e testEnv) assertInventoryUnavailable(expected string) {
	e.t.Helper()
	_, err := e.previewCSR("serving")
	if !errors.Is(err, inventory.ErrUnavailable) || !strings.Contains(err.Error(), expected) ||
		strings.Contains(err.Error(), fake.InventoryToken) {
		e.t.Errorf("actual error %v, expected ErrUnavailable with %q and without the token", err, expected)
	}
}

func (e testEnv) assertRequests(expected ...string) {
	e.t.Helper()
	if actual := e.ListRequests(); !slices.Equal(actual, expected) {
		e.t.Errorf("actual requests %q, expected %q", actual, expected)
	}
}

func (e testEnv) writeFile(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		e.t.Fatal(err)
	}
}

func TestInventoryRestrictsServingNames(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.assertReasons("serving", "NoMachine")
		e.SetMachine("n", "192.0.2.9")
		e.assertReasons("serving", "NoMachine")
		e.assertRequests("/nodes/n")
		e.AdvanceClock(cacheExpiry)
		e.assertReasons("serving", "NameNotOnMachine")
		e.SetMachine("n", "::FFFF:192.0.2.1")
		e.AdvanceClock(cacheExpiry)
		e.assertReasons("serving", "")
	})
}

func TestInventoryOverridesClaimOfOtherNode(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.SetMachine("n", "192.0.2.1")
		e.AddNode(sample.NewNodeAt("other", "192.0.2.1"))
		e.assertReasons("serving", "")
		e.SetMachine("other", "192.0.2.1")
		e.AdvanceClock(cacheExpiry)
		e.assertReasons("serving", "NameOfAnotherNode")
	})
}

func TestInventoryAdmitsBootstrapWithinWindow(t *testing.T) {
	runWithInventory(t, "  bootstrapWindow: 1m", func(e testEnv) {
		for _, name := range []string{"n", "new", "late"} {
			e.SetMachine(name)
		}
		for name, expected := range map[string]string{
			"new": "", "unknown": "NodeNotExpected", "n": "NodeNotExpected,NodeIsLive",
		} {
			e.SubmitCSR(name, sample.Node{Name: name}.NewBootstrapRequest())
			e.assertReasons(name, expected)
		}
		e.AdvanceClock(2 * time.Minute)
		e.SubmitCSR("late", sample.Node{Name: "late"}.NewBootstrapRequest())
		e.assertReasons("late", "NodeNotExpected")
	})
}

func TestInventoryAdmitsRejoinOnlyIfEnabled(t *testing.T) {
	for extraYAML, expected := range map[string]string{"": "NodeNotExpected,RejoinNotAllowed", "  rejoin: true": ""} {
		runWithInventory(t, extraYAML, func(e testEnv) {
			e.SetMachine("down")
			e.AddNode(sample.Node{Name: "down", NotReady: true})
			e.RenewLease("down", 0)
			e.AdvanceClock(10 * time.Minute)
			e.SubmitCSR("r", sample.Node{Name: "down"}.NewBootstrapRequest())
			e.assertReasons("r", expected)
		})
	}
}

func TestInventorySkipsCSRsThatNeedNoMachine(t *testing.T) {
	runWithInventory(t, "  except: [n]\nbootstrap: [{nodes: [listed]}]", func(e testEnv) {
		other := e.AddNode(sample.NewNodeAt("other", "192.0.2.2"))
		thirdParty := other.NewServingRequest()
		thirdParty.Requester = "operator"
		thirdParty.Groups = []string{"apps"}
		e.SubmitCSR("third-party", thirdParty)
		e.SubmitCSR("renewal", other.NewRenewalRequest())
		e.SubmitCSR("listed", sample.Node{Name: "listed"}.NewBootstrapRequest())
		e.SubmitCSR("path", sample.Node{Name: "../admin?a=b"}.NewBootstrapRequest())
		for name, expected := range map[string]string{
			"serving": "", "renewal": "", "listed": "", "third-party": "RequesterNotNode", "path": "WrongCommonName",
		} {
			e.assertReasons(name, expected)
		}
		e.assertRequests()
	})
}

func TestInventoryRejectsInvalidResponse(t *testing.T) {
	const valid = `{"name": "n", "created": "2000-01-01T00:00:00Z", "addresses": ["192.0.2.1"], "rack": 7}`
	newHandler := func(old, replacement string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.Replace(valid, old, replacement, 1))
		}
	}
	runWithInventory(t, "", func(e testEnv) {
		for _, c := range []struct {
			expected string
			handler  http.HandlerFunc
		}{
			{"status 500", func(w http.ResponseWriter, r *http.Request) {
				http.Error(w, r.Header.Get("Authorization"), http.StatusInternalServerError)
			}},
			{"status 204", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }},
			{"redirects", func(w http.ResponseWriter, r *http.Request) {
				http.Redirect(w, r, "/redirected", http.StatusTemporaryRedirect)
			}},
			{"timed out", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }},
			{"timed out", func(w http.ResponseWriter, r *http.Request) {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}},
			{"[token]", func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				_, _ = io.WriteString(conn, fake.InventoryToken+"\r\n\r\n")
				_ = conn.Close()
			}},
			{"exceeds 64 KiB", newHandler("{", strings.Repeat(" ", 64<<10)+"{")},
			{"JSON", newHandler(valid, "<html>")},
			{"JSON", newHandler(valid, valid+valid)},
			{"JSON", newHandler("rack", "addresses")},
			{"name", newHandler(valid, "null")},
			{"name", newHandler(`"n"`, `"other"`)},
			{"created", newHandler("2000-01-01T00:00:00Z", fake.InventoryToken)},
			{"created", newHandler("2000", "0001")},
			{"addresses is missing", newHandler("addresses", "Addresses")},
			{"addresses[0]", newHandler("192.0.2.1", "192.0.2.1/24")},
		} {
			e.SetHandler(c.handler)
			e.assertInventoryUnavailable(c.expected)
			e.AdvanceClock(3 * time.Second)
		}
		if slices.Contains(e.ListRequests(), "/redirected") {
			t.Error("a redirect was followed")
		}
		e.SetHandler(newHandler("", ""))
		e.assertReasons("serving", "")
	})
}

func TestInventoryReadsRotatedFiles(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.SetMachine("n", "192.0.2.1")
		validCA := string(sample.Must(os.ReadFile(e.CAFile)))
		e.writeFile(e.CAFile, string(fake.NewAuthority().PEM()))
		e.assertInventoryUnavailable("unknown authority")
		e.assertRequests()
		e.writeFile(e.CAFile, validCA)
		for token, expected := range map[string]string{
			"revoked": "status 401", fake.InventoryToken + "\nsecond line": "invalid token file",
		} {
			e.writeFile(e.TokenFile, token)
			e.AdvanceClock(cacheExpiry)
			e.assertInventoryUnavailable(expected)
		}
		e.writeFile(e.TokenFile, "\ufeff"+fake.InventoryToken+"\r\n")
		e.AdvanceClock(cacheExpiry)
		e.assertReasons("serving", "")
	})
}

func TestSetPolicyRejectsMissingTokenFile(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		p := e.NewOptions("").Policy
		p.Machines.Inventory.TokenFile += ".missing"
		if err := e.evaluator.SetPolicy(e.t.Context(), p); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("actual error %v, expected %v", err, os.ErrNotExist)
		}
		e.assertReasons("serving", "NoMachine")
	})
}

func TestInventoryIgnoresFilesOfInstalledPolicy(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		options := e.NewOptions("")
		options.Inventory.IgnorePolicyFiles = true
		options.Inventory.DeferErrors = true
		e.evaluator = e.NewEvaluator(options)
		e.assertInventoryUnavailable("--inventory-token-file")
		e.assertRequests()

		options.Inventory.TokenFile = e.TokenFile
		options.Inventory.CAFile = e.CAFile
		e.evaluator = e.NewEvaluator(options)
		e.assertReasons("serving", "NoMachine")
	})
}

func TestWorkerRetriesInventoryFailure(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.SetHandler(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		e.StartPublisher()
		e.StartWorker(fake.WorkerOptions{Evaluation: e.NewOptions("")})
		e.AssertHistory(time.Minute, "serving", "")
		if count := len(e.ListRequests()); count < 10 || count > 31 {
			t.Errorf("actual %d requests in a minute, expected 10 to 31", count)
		}
		e.SetHandler(nil)
		e.AssertHistory(5*time.Second, "serving", "hold:NoMachine")
		e.SetMachine("n", "192.0.2.1")
		e.AssertHistory(2*cacheExpiry, "serving", "hold:NoMachine approve approved")
	})
}

func TestInventoryLimitsFloodOfUnknownNames(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.SetMachine("n", "192.0.2.1")
		e.StartPublisher()
		e.StartWorker(fake.WorkerOptions{Evaluation: e.NewOptions("")})
		for i := range 200 {
			name := fmt.Sprint("unknown-", i)
			e.SubmitCSR(name, sample.Node{Name: name}.NewBootstrapRequest())
		}
		e.AdvanceClock(5 * time.Second)

		e.SetMachine("other", "192.0.2.2")
		e.SubmitCSR("other", e.AddNode(sample.NewNodeAt("other", "192.0.2.2")).NewServingRequest())
		e.AssertHistory(100*time.Millisecond, "other", "approve approved")
		e.SetMachine("same-token")
		e.SubmitCSR("same-token", sample.Node{Name: "same-token"}.NewBootstrapRequest())
		e.AssertHistory(5*time.Second, "same-token", "approve approved")
		if count := len(e.ListRequests()); count > 40 {
			t.Errorf("actual %d requests in 10s, expected at most 40", count)
		}
	})
}

func TestSlowLookupsDoNotDelayOtherRequester(t *testing.T) {
	runWithInventory(t, "", func(e testEnv) {
		e.SetHandler(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/nodes/n" {
				<-r.Context().Done()
			}
			w.WriteHeader(http.StatusNotFound)
		})
		for i := range 50 {
			name := fmt.Sprint("slow-", i)
			csr := e.SubmitCSR(name, sample.Node{Name: name}.NewBootstrapRequest())
			_, err := e.evaluator.Preview(e.t.Context(), csr, evidence.Decide)
			if !errors.Is(err, inventory.ErrPending) {
				t.Fatalf("actual error %v, expected ErrPending", err)
			}
		}
		start := time.Now() // the fake clock
		e.assertReasons("serving", "NoMachine")
		if elapsed := time.Since(start); elapsed > 200*time.Millisecond {
			t.Errorf("the lookup took %s", elapsed)
		}
	})
}
