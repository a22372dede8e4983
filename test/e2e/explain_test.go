package e2e

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/harness"
	"github.com/countersign/countersign/test/sample"
)

func TestReplayExplainAndStatusReportCases(t *testing.T) {
	runWithCluster(t, harness.ClusterOptions{Grants: deploy.Options{OCM: true}, NoNodeRestriction: true},
		func(w *testEnv) {
			decideCases(w)
			newAuditorCommand := func(args ...string) harness.Command { return w.NewCommandAs(deploy.Auditor, args...) }
			w.assertExit(0, newAuditorCommand("replay"))
			exported := w.RunCommand(w.audit.WithArgs("-o", "json"))
			edited := strings.Replace(exported, `"node":{"addresses":["192.0.2.9","203.0.113.9"]}`,
				`"node":{"addresses":["203.0.113.9"]}`, 1)
			differences := parseJSONLines[replayDifference](
				w.assertExit(1, withJSONOutput(harness.NewCountersignCommand("", "replay", "-f",
					w.WriteFile("edited.jsonl", edited)))))
			assertEqual(t, "replay differences", fmt.Sprint(differences),
				"[{serving-subset-of-addresses {approve []} {hold [NameNotOnNode]} []}]")
			assertTraceShowsHoldAndApproval(w, "serving-node-arrives-late", "NodeNotFound")

			held := runJSON[explanation](w, 1,
				newAuditorCommand("explain", "--all", "csr/serving-address-of-another-node"))
			assertEqual(t, "verdict", held.Verdict, "hold")
			w.assertViolation(held, "NameOfAnotherNode", "h3-owner")
			assertEqual(t, "WeakKey is met by a P-256 key", slices.ContainsFunc(held.Rules, func(r ruleResult) bool {
				return r.Reason == "WeakKey" && r.Result == "met" && strings.Contains(r.Actual, "P-256")
			}), true)
			approved := runJSON[explanation](w, 0, newAuditorCommand("explain", "serving-plain"))
			assertEqual(t, "stage and verdict", approved.Stage+" "+approved.Verdict, "approved approve")
			assertEqual(t, "verdict for another signer",
				runJSON[explanation](w, 1, newAuditorCommand("explain", "another-signer")).Verdict,
				string(events.Ignore))
			node := runJSON[nodeReport](w, 1, newAuditorCommand("explain", "node/h5"))
			assertEqual(t, "step and verdict", node.Step+" "+node.Explanation.Verdict, "held hold")
			w.assertViolation(node.Explanation, "UnrelatedName")
			node = runJSON[nodeReport](w, 1, newAuditorCommand("explain", "node/c6"))
			assertEqual(t, "step", node.Step, "not answering")
			assertContains(t, strings.Join(node.Notes, "\n"), "NodeIsLive")
			w.assertError(newAuditorCommand("explain", "csr-absent"), `"csr-absent"`, "node/")
			manifest := w.WriteFile("request.yaml",
				w.RunCommand(w.NewKubectl("get", "csr", "serving-ca", "-o", "yaml")))
			denied := runJSON[explanation](w, 1, newAuditorCommand("explain", "-f", manifest))
			assertEqual(t, "verdict for a manifest", denied.Verdict, "deny")
			w.assertViolation(denied, "CARequested")
			bare, _ := sample.NewNodeAt("s1", "192.0.2.1").NewServingRequest().Build()
			w.assertExit(0, newAuditorCommand("explain", "-f", w.WriteFile("request.pem", string(bare.Spec.Request))),
				"approve")

			var status statusReport
			w.WaitUntil("status to include the backlog", func() bool {
				status = runJSON[statusReport](w, 0, newAuditorCommand("status"))
				return status.Backlog != nil
			})
			counts := map[events.Reason]int{}
			for _, group := range status.Waiting {
				for _, request := range group.Requests {
					for _, reason := range request.Reasons {
						counts[reason]++
					}
				}
			}
			for reason, expected := range map[events.Reason]int{
				"NameOfAnotherNode": 3, "NodeNotFound": 2, "NotAuthorized": 1, "ReservedName": 7, "NotDecidedYet": 0,
			} {
				assertEqual(t, "pending CSRs with reason "+string(reason), counts[reason], expected)
			}

			// With NATS unreachable, only the fields that come from the record are missing.
			offline := runJSON[statusReport](w, 0, newAuditorCommand("status", "--nats-url", harness.AllocateAddress()))
			assertEqual(t, "reason groups without NATS", len(offline.Waiting), len(status.Waiting))
			assertEqual(t, "unsigned CSRs without NATS", len(offline.Unsigned), 18)
			assertEqual(t, "backlog without NATS", offline.Backlog, nil)

			// CSR names are escaped in every output format.
			for _, name := range []string{"=HYPERLINK(1)", "a\nb\x1b[2J\u009b"} {
				r := sample.NewNumberedNode("absent", 0).NewServingRequest()
				r.Name = name
				w.waitForHistory(w.SubmitCSR(r).Name, "hold:NodeNotFound")
			}
			rows := harness.Must(
				csv.NewReader(strings.NewReader(w.RunCommand(w.audit.WithArgs("--node", "absent-0", "-o",
					"csv")))).ReadAll())
			assertEqual(t, "CSV cell with a formula", rows[1][2], "'=HYPERLINK(1)")
			assertEqual(t, "CSV cell with control characters", rows[2][2], `"a\nb\x1b[2J\u009b"`)
			for _, c := range []harness.Command{w.audit, w.audit.WithArgs("-o", "json"), w.audit.WithArgs("-o", "yaml"),
				newAuditorCommand("status"), newAuditorCommand("explain", "node/absent-0"),
				newAuditorCommand("replay", "--trace", "--node", "absent-0")} {
				if out := w.TryCommand(c).Stdout; strings.ContainsAny(out, "\x1b\u009b") ||
					!strings.Contains(out, "[2J") {
					t.Errorf("%v: expected an escaped CSR name, actual %q", c.Args[1:], out)
				}
			}
		})
}

// assertTraceShowsHoldAndApproval asserts that replay --trace lists an observation of csr, a decision that violates the
// rule with this reason, and a final decision that meets the rules.
func assertTraceShowsHoldAndApproval(w *testEnv, csr, reason string) {
	type traceEntry struct {
		What    string
		Outcome *events.Outcome
		Rules   []ruleResult
	}
	result := w.assertExit(0, withJSONOutput(w.NewCommandAs(deploy.Auditor, "replay", "--trace", "--csr", csr)))
	entries := parseJSONLines[traceEntry](result)
	assertEqual(w.t, "trace has an observation", slices.ContainsFunc(entries, func(e traceEntry) bool {
		return e.Outcome == nil && containsAll(e.What, csr, "pending")
	}), true)
	decisions := slices.DeleteFunc(entries, func(e traceEntry) bool { return len(e.Rules) == 0 })
	if len(decisions) < 2 {
		w.t.Fatalf("expected at least 2 decisions in the trace, actual %s", result)
	}
	w.assertViolation(explanation{Rules: decisions[0].Rules}, reason)
	last := decisions[len(decisions)-1]
	assertEqual(w.t, "last verdict", last.Outcome.Data.Verdict, events.Approve)
	assertEqual(w.t, "ReservedName is met", slices.ContainsFunc(last.Rules, func(r ruleResult) bool {
		return r.Reason == "ReservedName" && r.Result == "met"
	}), true)
}
