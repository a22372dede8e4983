package events_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/countersign/countersign/events"
)

// assertContainsGoldenLines fails for each line of a golden file that is not in actual. Users' streams and state
// directories contain these strings, so the files are append-only and are never regenerated.
func assertContainsGoldenLines(t *testing.T, path string, actual []string) {
	t.Helper()
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(golden)) {
		if expected := strings.TrimSuffix(line, "\n"); !slices.Contains(actual, expected) {
			t.Errorf("%s: stored string %q is no longer produced", path, expected)
		}
	}
}

func TestStoredStringsMatchGoldenFile(t *testing.T) {
	names := events.Names{Prefix: "east"}
	chain := events.Chain{Holder: events.Holder{Node: "n1.corp"}, Name: "a b..*.>", ID: "0b1c"}
	gap := events.Gap{Cause: events.GapDowntime, From: time.Unix(1700000000, 5), Detail: "detail"}
	actual := []string{
		events.DataSchema, events.ApprovedReason, events.DeniedReason, events.DryRunSuffix, gap.Key(),
		names.ObservedStream(), names.OutcomesStream(), names.UnhandledStream(), events.Names{}.OutcomesStream(),
		names.Unhandled("a"), names.Attempts("0b1c", "a"), names.KubeletChecks("n1"), names.Chain(chain),
		names.Chain(events.NewKubeletChain("n1")), names.Chain(events.NewCertificateChain("n1")),
		events.Names{}.Chain(events.Chain{ID: "Not a token"}),
		events.Names{}.Chain(events.Chain{Holder: events.Holder{Cluster: "prod"}, ID: "0b1c"}),
		fmt.Sprint([]events.Kind{events.Bootstrap, events.Renewal, events.Serving, events.Cluster}),
		fmt.Sprint([]events.Verdict{events.Approve, events.Hold, events.Deny}),
		fmt.Sprint([]events.Operation{events.Creation, events.Approval}),
		fmt.Sprint([]events.Platform{events.GKE, events.EKS, events.AKS, events.OKD}),
		fmt.Sprint([]events.Probe{events.ProbeTLS, events.ProbeProxy, events.ProbeHeartbeat}),
		fmt.Sprint([]events.Reason{
			events.NeverIssued, events.SignerFailed, events.BadCertificate, events.Deleted, events.NotAnswering,
			events.ApprovalQuota, events.RefusalQuota, events.FollowQuota, events.RequesterFollowQuota,
		}),
		fmt.Sprint([]events.ProbeStatus{
			events.ProbeSigned, events.ProbeNoCertificate, events.ProbeOtherResponse, events.ProbeNoResponse,
			events.ProbePending, events.ProbeSkipped,
		}),
		fmt.Sprint([]events.ServedState{
			events.ServesSigned, events.ServesExpired, events.ServesSelfSigned, events.ServesOtherIssuer,
			events.ServesWrongNode, events.ServesNoCertificate, events.ServesUnseen, events.ServesUnreachable,
		}),
	}
	for _, outcomeType := range events.ListTypes() {
		outcome := events.New(outcomeType, events.Data{
			Verdict: events.Hold, Reasons: []events.Reason{"ReservedName", "UnrelatedName"}, Reason: events.Deleted,
			Serial: "1f", Served: &events.Served{State: events.ServesWrongNode, AnswersAs: "n2"},
		})
		actual = append(actual, string(outcomeType)+" "+outcome.DeduplicationKey()+" "+names.Outcome(chain, &outcome))
	}
	for _, change := range []events.Change{
		events.CSRPending, events.CSRApproved, events.CSRDenied, events.CSRIssued, events.CSRFailed, events.CSRDeleted,
		events.NodeChanged, events.NodeDue,
	} {
		actual = append(actual, names.Observation(events.ServicePartition, "1", &events.Observation{
			Change: change, CSR: events.Ref{UID: "0b1c", Version: 7}, Node: events.Ref{Name: "n1.corp"}, Instance: "i",
		}))
	}
	assertContainsGoldenLines(t, "testdata/stored-strings.txt", actual)
}

// listJSONKeys returns the path and the Go kind of every JSON value in valueType.
func listJSONKeys(path string, valueType reflect.Type) []string {
	switch {
	case valueType == reflect.TypeFor[time.Time](), valueType == reflect.TypeFor[json.RawMessage]():
		return []string{path}
	case valueType.Kind() == reflect.Pointer:
		return listJSONKeys(path, valueType.Elem())
	case valueType.Kind() == reflect.Slice:
		return listJSONKeys(path+"[]", valueType.Elem())
	case valueType.Kind() != reflect.Struct:
		return []string{path + " " + valueType.Kind().String()}
	}
	var keys []string
	for field := range valueType.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && key == "" {
			keys = append(keys, listJSONKeys(path, field.Type)...)
		} else if key != "-" {
			keys = append(keys, listJSONKeys(path+"."+cmp.Or(key, field.Name), field.Type)...)
		}
	}
	return keys
}

func TestJSONKeysMatchGoldenFile(t *testing.T) {
	assertContainsGoldenLines(t, "testdata/json-keys.txt", slices.Concat(
		listJSONKeys("outcome", reflect.TypeFor[events.Outcome]()),
		listJSONKeys("observation", reflect.TypeFor[events.Observation]()),
		listJSONKeys("attempt", reflect.TypeFor[events.Attempt]()),
		listJSONKeys("kubeletCheck", reflect.TypeFor[events.KubeletCheck]()),
	))
}
