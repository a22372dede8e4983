package block

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/evidence/block"
)

func TestAddBlockRejectsInvalidName(t *testing.T) {
	for _, name := range []string{"", `a"] || true || ["`, "a'", `a\`, "a\nb", "a:b", "A"} {
		if _, _, err := (Store{}).AddBlock(t.Context(), name, events.BlockAction{}); err == nil {
			t.Errorf("expected an error for node name %q", name)
		}
	}
}

func TestPolicySpecOmitsUserAndReason(t *testing.T) {
	const text = `"] || true || ['`
	actual := buildPolicySpec(block.Entries{{ID: text, Node: "a", Blocked: events.BlockAction{User: text, Why: text}}})
	if expected := buildPolicySpec(block.Entries{{Node: "a"}}); !reflect.DeepEqual(actual, expected) {
		t.Errorf("expected spec %v, actual %v", expected, actual)
	}
}

func TestWriteEntriesRetainsActiveAndLatestRemoved(t *testing.T) {
	entries := block.Entries{{ID: "active", Node: "a"}}
	for i := range maxRemovedEntries + 1 {
		unblocked := &events.BlockAction{Time: time.Unix(int64(-i), 0)}
		entries = append(entries, Entry{ID: fmt.Sprint(i), Node: "a", Unblocked: unblocked})
	}
	var object registrationv1.ValidatingAdmissionPolicy
	writeErr := writeEntries(&object, entries)
	actual, parseErr := block.ParseEntries(&object)
	if err := errors.Join(writeErr, parseErr); err != nil {
		t.Fatal(err)
	}
	isOldest := func(e Entry) bool { return e.ID == fmt.Sprint(maxRemovedEntries) }
	if len(actual) != maxRemovedEntries+1 || actual.FindActiveBlock("a") == nil ||
		slices.ContainsFunc(actual, isOldest) {
		t.Errorf("expected all but the oldest removed entry, actual %s", object.Annotations)
	}
}

func TestBlockIsRemovableOnlyAfterEveryCertificateExpires(t *testing.T) {
	now := time.Now()
	bootstrap := Certificate{events.Bootstrap, "1", now.Add(-2 * time.Hour)}
	renewal := Certificate{events.Renewal, "2", now.Add(-time.Hour)}
	serving := Certificate{events.Serving, "3", now.Add(time.Hour)}
	for description, c := range map[string]struct {
		certificates []Certificate
		recordErr    error
		validCount   int
		removable    bool
	}{
		"all expired":          {certificates: []Certificate{renewal, bootstrap}, removable: true},
		"one valid, two times": {certificates: []Certificate{serving, bootstrap, serving}, validCount: 1},
		"first one unknown":    {certificates: []Certificate{renewal}},
		"none known":           {},
		"record unreadable":    {certificates: []Certificate{bootstrap}, recordErr: errors.New("timeout")},
	} {
		actual := computeExpiry(c.certificates, c.recordErr, now)
		if actual.Removable != c.removable || len(actual.Valid) != c.validCount {
			t.Errorf("%s: expected removable %t and %d valid, actual %+v", description, c.removable, c.validCount,
				actual)
		}
	}
}

func TestListPodSecretsFindsEveryReference(t *testing.T) {
	var spec corev1.PodSpec
	err := yaml.UnmarshalStrict([]byte(`
imagePullSecrets: [{name: a}]
initContainers: [{envFrom: [{secretRef: {name: b}}, {configMapRef: {name: x}}]}]
containers: [{env: [{valueFrom: {secretKeyRef: {name: c}}}, {value: x}]}]
ephemeralContainers: [{envFrom: [{secretRef: {name: d}}]}]
volumes:
- secret: {secretName: e}
- projected: {sources: [{secret: {name: f}}, {configMap: {name: x}}]}
- csi: {nodePublishSecretRef: {name: g}}
- emptyDir: {}
`), &spec)
	expected := []string{"a", "b", "c", "d", "e", "f", "g"}
	if actual := listPodSecrets(&spec); err != nil || !slices.Equal(actual, expected) {
		t.Errorf("expected Secrets %q, actual %q (%v)", expected, actual, err)
	}
}
