package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

// assertReadOnlyAccess asserts that conn can consume the outcomes in export, and cannot modify any stream.
func (w *testEnv) assertReadOnlyAccess(conn *nats.Conn, export string) {
	js := harness.Must(jetstream.New(conn))
	var consumer jetstream.Consumer
	w.WaitFor("the audit consumer", func() (err error) {
		consumer, err = js.Consumer(w.Ctx, "OUTCOMES", natsclient.AuditConsumer)
		return err
	})
	first := harness.Must(consumer.Next())
	assertContains(w.t, export, `"id":"`+harness.Must(events.ParseOutcome(first.Data())).ID+`"`)
	harness.CheckError(first.DoubleAck(w.Ctx))

	describeStreams := func() (description string) {
		for _, name := range []string{"OUTCOMES", "OBSERVED", "UNHANDLED"} {
			state := harness.Must(js.Stream(w.Ctx, name)).CachedInfo().State
			description += fmt.Sprintln(name, state.FirstSeq, state.Consumers,
				len(harness.Must(harness.Must(js.Stream(w.Ctx,
					name)).Info(w.Ctx, jetstream.WithSubjectFilter("countersign.*.forged"))).State.Subjects))
		}
		return description
	}
	before := describeStreams()
	for _, target := range []string{"countersign.outcomes.forged", "countersign.observed.forged",
		"countersign.unhandled.forged"} {
		harness.CheckError(conn.Publish(target, []byte("{}")))
		for request, body := range map[string]string{
			"$JS.API.STREAM.INFO.OUTCOMES": "", "$JS.API.DIRECT.GET.OUTCOMES": `{"seq":1}`,
			"$JS.API.CONSUMER.MSG.NEXT.OUTCOMES.audit": "1",
		} {
			harness.CheckError(conn.PublishRequest(request, target, []byte(body)))
		}
	}
	isRejected := func(request string) bool {
		harness.CheckError(conn.Flush())
		return errors.Is(conn.LastError(), nats.ErrPermissionViolation) &&
			strings.Contains(conn.LastError().Error(), request)
	}
	for _, request := range []string{"STREAM.PURGE.OBSERVED", "STREAM.DELETE.OUTCOMES",
		"CONSUMER.DELETE.OBSERVED.decide", "CONSUMER.CREATE.OUTCOMES.mine", "CONSUMER.MSG.NEXT.OBSERVED.decide"} {
		if _, err := conn.Request("$JS.API."+request, nil, 200*time.Millisecond); err == nil || !isRejected(request) {
			w.t.Errorf("%s was not rejected: %v", request, conn.LastError())
		}
	}
	assertEqual(w.t, "the streams", describeStreams(), before)
	assertEqual(w.t, "outcome count", len(w.readRecord()), strings.Count(export, "\n"))
}

func TestAuditMergesIndependentRecords(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		w.StartControllers("csrsigning")
		var stateDirs, addresses []string
		var services []*harness.Process
		for i := range 3 {
			stateDirs = append(stateDirs, w.Path(fmt.Sprint("run", i)))
			addresses = append(addresses, harness.AllocateAddress())
			services = append(services,
				w.StartService("run", "--state-dir", stateDirs[i], "--audit-listen", addresses[i]))
		}
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir",
			strings.Join(stateDirs, string(os.PathListSeparator)))
		w.generateLoad(harness.NewFakeKubelet(w.Cluster, ""), 0, 60, func() {})
		w.WaitFor("each outcome to be printed once", func() error {
			record := w.readRecord()
			for i := range 60 {
				history := sample.FormatHistory(record, fmt.Sprint("n-", i))
				for _, step := range []string{"approve ", "approved", "issued", "verified"} {
					if strings.Count(history+" ", step) != 1 {
						return fmt.Errorf("unexpected history of n-%d: %q", i, history)
					}
				}
			}
			return nil
		})

		// Each process records every certificate, so one record is sufficient.
		services[1].Kill()
		services[2].Kill()
		password := string(harness.Must(w.Admin.CoreV1().Secrets("kube-system").Get(w.Ctx, "countersign-audit",
			metav1.GetOptions{})).Data["password"])
		w.audit = harness.NewCountersignCommand("", "audit", "--nats-url", addresses[0], "--nats-user", "auditor",
			"--nats-password",
			password)
		w.WaitUntil("one record to have every verified outcome", func() bool {
			return len(w.ReadOutcomes(w.audit.WithArgs("--type", string(events.Verified)))) == 60
		})
		export := w.RunCommand(w.audit.WithArgs("-o", "json"))
		auditor := harness.Must(nats.Connect(addresses[0], nats.UserInfo("auditor", password),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
		defer auditor.Close()

		example := w.StartProcess("consumer", harness.Command{
			Args: []string{harness.GetBuildPath("consumer")}, Env: []string{
				"NATS_URL=nats://auditor:" + password + "@" + addresses[0],
			},
		})
		w.WaitUntil("the example consumer to have every certificate", func() bool {
			return strings.Count(example.ReadLog(), "node/n-") == 60
		})
		example.Stop()
		w.SubmitCSR(sample.NewNumberedNode("unexpected", 0).NewBootstrapRequest())
		w.WaitUntil("one more outcome", func() bool { return len(w.readRecord()) > strings.Count(export, "\n") })
		w.assertReadOnlyAccess(auditor, w.RunCommand(w.audit.WithArgs("-o", "json")))
		for _, user := range []string{"", "countersign"} {
			w.assertError(harness.NewCountersignCommand("", "audit", "--nats-url", addresses[0], "--nats-user", user),
				"--nats-user")
		}

		// An export of a running service restores into a new state directory.
		export = w.RunCommand(w.audit.WithArgs("-o", "json"))
		expected := listOutcomeIDs(w, w.audit)
		services[0].Kill()
		w.RunCommand(newImportCommand(w.Path("restored"), export))
		w.StartService("run", "--state-dir", w.Path("restored"))
		w.audit = harness.NewCountersignCommand("", "audit", "--state-dir", w.Path("restored"))
		w.waitForHistory(w.SubmitCSR(sample.NewNumberedNode("unexpected", 1).NewBootstrapRequest()).Name,
			"hold:NodeNotExpected")
		waitForOutcomeIDs(w, w.audit, expected)
		assertEqual(t, "outcome count", len(w.readRecord()), len(expected)+1)
	})
}

func TestDurableAuditResumesAfterRestart(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{}, func(w *testEnv) {
		service := w.StartService("run")
		submitHeldCSR := func(i int) string {
			name := w.SubmitCSR(sample.NewNumberedNode("n", i).NewBootstrapRequest()).Name
			w.waitForHistory(name, "hold:NodeNotExpected")
			return name
		}
		first := submitHeldCSR(0)
		reader := w.StartProcess("audit", w.audit.WithArgs("--follow", "--durable", "siem", "-o", "json"))
		reader.WaitForLog(first)
		// The reader holds no lock, so the service can restart.
		service.Stop()
		service.Restart()
		reader.WaitForLog(submitHeldCSR(1))
		assertEqual(t, "exit code of audit --follow", reader.Stop(), 0)

		third := submitHeldCSR(2)
		remaining := w.ReadOutcomes(w.audit.WithArgs("--durable", "siem"))
		if len(remaining) != 1 || remaining[0].Data.CSR != third {
			t.Errorf("expected one outcome of %s, actual %v", third, remaining)
		}
		assertEqual(t, "outcomes of a repeated read", len(w.ReadOutcomes(w.audit.WithArgs("--durable", "siem"))), 0)
		w.assertExit(0, w.audit.WithArgs("--since", "400d"), "warning: record has no outcomes before")
	})
}
