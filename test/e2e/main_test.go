// Package e2e tests the built binary against a real API server, signer, kubelet and nats-server.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestMain(m *testing.M) {
	flag.Parse()
	os.Exit(harness.RunMain(buildPrograms, func(context.Context) int {
		if harness.CheckIsolation() == nil {
			harness.AssignPrefix(netip.MustParsePrefix("198.18.0.1/16"))  // numbered sample Nodes
			harness.AssignPrefix(netip.MustParsePrefix("10.200.0.1/16"))  // scenario Nodes
			harness.AssignPrefix(netip.MustParsePrefix("192.0.2.243/32")) // scenario relays
		}
		exitCode := m.Run()
		if fullRun := flag.Lookup("test.run").Value.String() == "" && !skipped.Load(); fullRun {
			for _, grant := range listUnusedGrants() {
				fmt.Println("--- FAIL: unused RBAC grant:", grant)
				exitCode = 1
			}
		}
		return exitCode
	}))
}

func buildPrograms() {
	harness.BuildNATS()
	harness.BuildProgram("./test/pause", "pause")
	harness.BuildProgram("./docs/consumer", "consumer")
	harness.BuildProgram("./docs/inventory-server", "inventory-server")
	selection := regexp.MustCompile(flag.Lookup("test.run").Value.String())
	if selection.MatchString("TestKubeadm") || selection.MatchString("TestRollingUpgradeLosesNoOutcome") {
		buildLastRelease()
	}
	if selection.MatchString("TestKubeadm") {
		harness.BuildProgram("./deploy/image/build", "image") // downloads the modules that make release uses offline
		harness.BuildProgram("./deploy/sbom", "sbom")
	}
}

var skipped atomic.Bool

// requireSupport skips the test if err, an unmet prerequisite, is not nil. If CI is set, it fails the test instead.
func requireSupport(t *testing.T, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		skipped.Store(true)
		t.Skip(err)
	}
}

// testEnv is the environment of one test, with a dedicated cluster.
type testEnv struct {
	*harness.Cluster
	t *testing.T
	// audit is the command that reads the record under test. It defaults to the auditor's audit with no flags.
	audit harness.Command
}

// runWithHarness runs test in parallel with other tests.
func runWithHarness(t *testing.T, test func(*harness.Harness)) {
	t.Helper()
	requireSupport(t, harness.CheckIsolation())
	t.Parallel()
	runSerialTest(t, test)
}

// runSerialTest runs test without calling t.Parallel, and prints the processes' logs if it fails.
func runSerialTest(t *testing.T, test func(*harness.Harness)) {
	t.Helper()
	r := harness.New(t.Context())
	defer func() {
		for _, race := range r.FindDataRaces() {
			t.Error(race)
		}
		if t.Failed() {
			t.Log(r.TailLogs())
		}
		r.Close()
	}()
	if err := harness.CatchFailure(func() { test(r) }); err != nil {
		t.Fatal(err)
	}
}

func runWithCluster(t *testing.T, options harness.ClusterOptions, test func(*testEnv)) {
	t.Helper()
	requireSupport(t, harness.CheckPrograms(harness.ControlPlanePrograms...))
	runWithHarness(t, func(r *harness.Harness) {
		w := &testEnv{Cluster: r.NewCluster(options), t: t}
		if !options.NoAccounts {
			w.audit = w.NewCommandAs(deploy.Auditor, "audit")
		}
		test(w)
	})
}

func runWithKubelet(t *testing.T, options harness.ClusterOptions, test func(*testEnv, *harness.Host)) {
	t.Helper()
	requireSupport(t, harness.CheckKubeletSupport())
	runWithCluster(t, options, func(w *testEnv) { test(w, harness.NewHost(w.Cluster, "real-1")) })
}

func (w *testEnv) readRecord() []events.Outcome { return w.ReadOutcomes(w.audit) }

// waitForHistory waits until the formatted outcomes of csr equal expected.
func (w *testEnv) waitForHistory(csr, expected string) {
	w.WaitFor(fmt.Sprintf("%q to have the history %q", csr, expected), func() error {
		if actual := sample.FormatHistory(w.readRecord(), csr); actual != expected {
			return fmt.Errorf("actual history %q", actual)
		}
		return nil
	})
}

// waitForOutcome waits for and returns the first outcome of type t for this node and CSR kind.
func (w *testEnv) waitForOutcome(t events.Type, node string, kind events.Kind) (found events.Outcome) {
	w.WaitUntil(fmt.Sprintf("outcome %s of a %s CSR of node %s", t, kind, node), func() bool {
		for _, found = range w.readRecord() {
			if found.Type == t && found.Data.Node == node && found.Data.Kind == kind {
				return true
			}
		}
		return false
	})
	return found
}

// isValidCSR reports whether csr must be approved. Invalid test CSRs have the name prefix "bad".
func isValidCSR(csr *kube.CSR) bool { return !strings.HasPrefix(csr.Name, "bad") }

// waitForInvariants waits until the record is consistent with the cluster's CSRs.
func (w *testEnv) waitForInvariants(decisionsLost bool) {
	w.WaitFor("the record invariants to hold", func() error {
		return harness.CheckInvariants(w.ListCSRs(), w.readRecord(), func(csr *kube.CSR) harness.Expectation {
			return harness.Expectation{Valid: isValidCSR(csr), DecisionLost: decisionsLost}
		})
	})
}

func assertEqual[T comparable](t *testing.T, label string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: expected %v, actual %v", label, expected, actual)
	}
}

func assertContains(t *testing.T, text string, tokens ...string) {
	t.Helper()
	for _, token := range tokens {
		if !strings.Contains(text, token) {
			t.Errorf("expected %q in:\n%s", token, text)
		}
	}
}

// assertExit runs c, and asserts its exit code and that stdout or stderr contains each token.
func (w *testEnv) assertExit(exitCode int, c harness.Command, tokens ...string) harness.Result {
	w.t.Helper()
	result := w.TryCommand(c)
	if result.ExitCode != exitCode {
		w.t.Errorf("%v: expected exit code %d, actual %s", c.Args[1:], exitCode, result)
	}
	assertContains(w.t, result.Stdout+result.Stderr, tokens...)
	return result
}

// assertError asserts that c exits with code 2 and one error message, and that its output contains each token.
func (w *testEnv) assertError(c harness.Command, tokens ...string) {
	w.t.Helper()
	if result := w.assertExit(2, c, tokens...); strings.Count(result.Stderr, "countersign: ") != 1 {
		w.t.Errorf("expected one error message, actual %s", result)
	}
}
