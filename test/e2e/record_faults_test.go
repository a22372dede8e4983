package e2e

import (
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/record/feed"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// listOutcomeIDs returns sorted IDs. Exports are not comparable, because origins grows when a duplicate is replicated.
func listOutcomeIDs(w *testEnv, audit harness.Command) (ids []string) {
	for _, o := range w.ReadOutcomes(audit) {
		ids = append(ids, o.ID)
	}
	slices.Sort(ids)
	return ids
}

// waitForOutcomeIDs waits until audit prints a superset of expectedIDs.
func waitForOutcomeIDs(w *testEnv, audit harness.Command, expectedIDs []string) {
	w.WaitFor(fmt.Sprint(audit.Args[1:], " to print the expected outcomes"), func() error {
		actualIDs := listOutcomeIDs(w, audit)
		for _, id := range expectedIDs {
			if _, found := slices.BinarySearch(actualIDs, id); !found {
				return fmt.Errorf("outcome %s is missing", id)
			}
		}
		return nil
	})
}

func listOpenGaps(w *testEnv, audit harness.Command) (gaps []*events.Gap) {
	for _, o := range events.OpenGaps(w.ReadOutcomes(audit.WithArgs("--type", "gap"))) {
		gaps = append(gaps, o.Data.Gap)
	}
	return gaps
}

func getOutcomeSource(w *testEnv) string {
	namespace := harness.Must(w.Admin.CoreV1().Namespaces().Get(w.Ctx, metav1.NamespaceSystem, metav1.GetOptions{}))
	return "urn:countersign:cluster:" + string(namespace.UID)
}

// issueAndDeleteCSR returns the issued outcome of a new Node. It deletes the CSR after its last outcome, so that no
// replica can record it again.
func issueAndDeleteCSR(w *testEnv, nodeIndex int) events.Outcome {
	node := w.AddNode(sample.NewNumberedNode("n", nodeIndex))
	name := w.SubmitCSR(node.NewServingRequest()).Name
	w.waitForOutcome(events.Failed, node.Name, events.Serving)
	harness.CheckError(w.CSRs().Delete(w.Ctx, name, metav1.DeleteOptions{}))
	return w.waitForOutcome(events.Issued, node.Name, events.Serving)
}

// generateExport returns count copies of template, each with its own CSR and node.
func generateExport(source string, template events.Outcome, count int) string {
	var export strings.Builder
	encoder := json.NewEncoder(&export)
	for i := range count {
		o := template
		o.Source = source
		o.Origins = ""
		o.Data.CSR = fmt.Sprint("generated-", i)
		o.Data.UID = o.Data.CSR
		o.Data.Node = o.Data.CSR
		o.ID = o.Data.UID + "/" + o.Type.ShortName()
		harness.CheckError(encoder.Encode(o))
	}
	return export.String()
}

func newImportCommand(stateDir, export string) harness.Command {
	command := harness.NewCountersignCommand("", "import", "--state-dir", stateDir)
	command.Stdin = strings.NewReader(export)
	return command
}

// startReplicaPair returns two replicas that both have one certificate. w.audit reads the first.
func startReplicaPair(w *testEnv, flags ...string) (first, second *harness.Replica) {
	w.StartControllers("csrsigning")
	flags = append(flags, "--verify-timeout", "1s")
	first = harness.NewReplica(w.Cluster, "cp-1", flags...)
	second = harness.NewReplica(w.Cluster, "cp-2", flags...)
	w.audit = first.NewAuditCommand()
	issueAndDeleteCSR(w, 0)
	// Equal IDs are not sufficient: if both replicas recorded an outcome, each must also copy the other's
	// sequence number.
	w.WaitUntil("both replicas to have the same sequence numbers", func() bool {
		return slices.Equal(listSequenceNumbers(w, w.audit), listSequenceNumbers(w, second.NewAuditCommand()))
	})
	return first, second
}

func listSequenceNumbers(w *testEnv, audit harness.Command) (numbers []string) {
	for _, o := range w.ReadOutcomes(audit) {
		numbers = append(numbers, strings.Split(o.Origins, ",")...)
	}
	slices.Sort(numbers)
	return numbers
}

func TestReplicaReportsLossWhilePeerIsDown(t *testing.T) {
	t.Parallel()
	for name, isRollback := range map[string]bool{"wipe": false, "rollback": true} {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
				replica, peer := startReplicaPair(w)
				peer.Stop()
				replica.Stop()
				w.RunCommand(harness.NewCommand("cp", "-a", replica.StateDir, "snapshot"))
				replica.Restart()
				lost := issueAndDeleteCSR(w, 1)
				replica.Stop()
				export := w.RunCommand(w.audit.WithArgs("-o", "json"))
				expectedIDs := listOutcomeIDs(w, w.audit)
				harness.CheckError(os.RemoveAll(replica.StateDir))
				if isRollback {
					harness.CheckError(os.Rename(w.Path("snapshot"), replica.StateDir))
				}

				// The unreachable peer may have the outcomes, so the result is unknown and there is no gap yet.
				replica.Restart()
				w.waitForMetric(replica.MetricsAddress, "countersign_peer_up", 0)
				w.WaitUntil("audit to report missing numbers", func() bool {
					return w.TryCommand(w.audit.WithArgs("--serial", lost.Data.Serial)).ExitCode == 2
				})
				assertEqual(t, "open gaps", harness.SumMetric(replica.MetricsAddress, "countersign_record_gaps"), 0)

				peer.Restart()
				origin, _, _ := strings.Cut(lost.Origins, ":")
				for _, r := range []*harness.Replica{replica, peer} {
					w.WaitUntil("a gap of origin "+origin, func() bool {
						return slices.ContainsFunc(listOpenGaps(w, r.NewAuditCommand()),
							func(gap *events.Gap) bool { return gap.Origin == origin })
					})
					w.WaitUntil("the gap metric", func() bool {
						return harness.SumMetric(r.MetricsAddress, "countersign_record_gaps") > 0
					})
					w.assertExit(2, r.NewAuditCommand().WithArgs("--serial", lost.Data.Serial))
				}

				w.RunCommand(newImportCommand(peer.StateDir, export))
				waitForOutcomeIDs(w, w.audit, expectedIDs)
				w.waitForMetric(replica.MetricsAddress, "countersign_record_gaps", 0)
			})
		})
	}
}

func TestReplicaWithClockAheadLosesNoOutcome(t *testing.T) {
	requireSupport(t, harness.CheckClockShiftSupport())
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		replica, peer := startReplicaPair(w, "--retention", "48h")
		expectedIDs := listOutcomeIDs(w, w.audit)
		peer.Stop()
		replica.Stop()
		replica.SetBinary(w.BuildClockShiftedBinary(72 * time.Hour))
		replica.Restart()
		future := issueAndDeleteCSR(w, 1)
		assertEqual(t, "the outcome's time is over 48h ahead", time.Until(future.Time) > 48*time.Hour, true)
		expectedIDs = append(expectedIDs, listOutcomeIDs(w, w.audit)...)
		replica.Stop()
		replica.SetBinary(harness.GetBinaryPath())
		replica.Restart()
		peer.Restart()
		expectedIDs = append(expectedIDs, issueAndDeleteCSR(w, 2).ID)

		for _, r := range []*harness.Replica{replica, peer} {
			waitForOutcomeIDs(w, r.NewAuditCommand(), expectedIDs)
			w.WaitUntil("a complete record without gap outcomes", func() bool {
				return w.TryCommand(r.NewAuditCommand().WithArgs("--type", "gap")).ExitCode == 1
			})
		}
		w.RunCommand(newImportCommand(w.Path("restored"), w.RunCommand(w.audit.WithArgs("-o", "json"))))
		waitForOutcomeIDs(w, harness.NewCountersignCommand("", "audit", "--state-dir", w.Path("restored")), expectedIDs)
	})
}

// startClockShiftingProxy returns an address of the API server whose responses have a Date that is offset ahead.
func startClockShiftingProxy(w *testEnv, offset time.Duration) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: w.Address})
	proxy.Transport = harness.Must(rest.TransportFor(rest.AnonymousClientConfig(w.Admin.Config)))
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		response.Header.Set("Date", time.Now().Add(offset).UTC().Format(http.TimeFormat))
		return nil
	}
	pair := w.CA.IssueCertificate("proxy", pkix.Name{CommonName: "proxy"}, "127.0.0.1")
	server := httptest.NewUnstartedServer(proxy)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{harness.Must(tls.LoadX509KeyPair(pair.Cert, pair.Key))}}
	server.StartTLS()
	w.AddCleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAPIServerClockAheadLosesNoOutcome(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		stateDir := w.Path("state")
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		var expectedIDs []string
		for i, address := range []string{w.Address, startClockShiftingProxy(w, 1100*24*time.Hour), w.Address} {
			service := w.StartProcess("run", w.NewCommandVia(address, deploy.AllInOne, "run", "--state-dir", stateDir,
				"--retention", "48h", "--verify-timeout", "1s"))
			service.WaitForLog(`"started"`)
			issueAndDeleteCSR(w, i)
			service.Stop()
			expectedIDs = append(expectedIDs, listOutcomeIDs(w, w.audit)...)
		}
		waitForOutcomeIDs(w, w.audit, expectedIDs)
		w.assertExit(1, w.audit.WithArgs("--type", "gap"))
	})
}

func TestImportWithClockAheadDeletesNoOutcome(t *testing.T) {
	requireSupport(t, harness.CheckClockShiftSupport())
	runWithHarness(t, func(r *harness.Harness) {
		const source = "urn:countersign:cluster:example"
		template := events.New(events.Approved, events.Data{Kind: events.Serving})
		stateDir := r.Path("state")
		r.RunCommand(newImportCommand(stateDir, generateExport(source, template, 5)))
		shifted := newImportCommand(stateDir, generateExport(source, template, 8))
		shifted.Args[0] = r.BuildClockShiftedBinary(1100 * 24 * time.Hour)
		r.RunCommand(shifted)
		outcomes := r.ReadOutcomes(harness.NewCountersignCommand("", "audit", "--state-dir", stateDir))
		assertEqual(t, "outcome count", len(outcomes), 8)
	})
}

func TestServiceReportsFullDiskWithoutRestarting(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		stateDir := w.MountTmpfs("disk", "8m")
		listen := harness.AllocateAddress()
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		service := w.StartService("run", "--state-dir", stateDir, "--listen", listen)
		w.waitForReadiness(listen, http.StatusOK, "ok")
		conn := harness.ConnectStateDir(stateDir)
		defer conn.Close()

		filler := filepath.Join(stateDir, "filler")
		assertEqual(t, "filling the disk failed", os.WriteFile(filler, make([]byte, 8<<20), 0o600) != nil, true)
		w.waitForReadiness(listen, http.StatusServiceUnavailable, "disk is full")
		var csr string
		for _, node := range w.AddNodes("n", 0, 6) {
			csr = w.SubmitCSR(node.NewServingRequest()).Name
		}
		w.waitForMetric(listen, "countersign_record_writable", 0)
		service.WaitForLog("disk is full")
		assertEqual(t, "CSR state", harness.GetCSRState(w.GetCSR(csr)), "pending")

		harness.CheckError(os.Remove(filler))
		w.waitForVerdict(csr, "approve")
		w.waitForReadiness(listen, http.StatusOK, "ok")
		// One restart clears a stream's write error.
		assertEqual(t, "the embedded server restarted at most once", conn.Stats().Reconnects <= 1, true)
	})
}

// The service's memory holds an index of the feed and the certificates of existing Nodes. Neither grows with the
// record.
func TestServiceBoundsFeedAndCertificateCache(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		stateDir := w.Path("state")
		listen := harness.AllocateAddress()
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", stateDir)
		service := w.StartService("run", "--state-dir", stateDir, "--listen", listen, "--verify-timeout", "1s")
		issued := issueAndDeleteCSR(w, 0)
		service.Stop()
		template := events.New(events.Issued, events.Data{
			Kind: events.Serving, Serial: "abc", NotBefore: issued.Data.NotBefore, NotAfter: issued.Data.NotAfter,
		})
		w.RunCommand(newImportCommand(stateDir, generateExport(issued.Source, template, feed.Size+100)))

		service.Restart()
		servingCountPattern := regexp.MustCompile(`(?m)^countersign_certificates\{.*kind="serving"\} (.+)$`)
		var series [][]string
		w.WaitUntil("the certificate metrics", func() bool {
			_, metrics := harness.FetchURL(listen, "/metrics")
			series = servingCountPattern.FindAllStringSubmatch(metrics, -1)
			return len(series) > 0
		})
		if len(series) != 1 || series[0][1] != "1" {
			t.Errorf("expected one serving certificate, actual %q", series)
		}
		conn := harness.ConnectStateDir(stateDir)
		defer conn.Close()
		js := harness.Must(jetstream.New(conn))
		w.WaitUntil("the feed to have only the newest outcomes", func() bool {
			return harness.Must(js.Stream(w.Ctx, "OUTCOMES")).CachedInfo().State.Msgs == feed.Size
		})
		assertEqual(t, "the feed's limit", harness.Must(js.Stream(w.Ctx, "OUTCOMES")).CachedInfo().Config.MaxMsgs,
			feed.Size)
		w.assertExit(0, w.audit.WithArgs("--serial", issued.Data.Serial, "-o", "json"), issued.ID)
	})
}
