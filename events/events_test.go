package events_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/countersign/countersign/events"
)

// Users' streams contain these subjects, so they must not change.
func TestOutcomeSubjectsMatchGoldenValues(t *testing.T) {
	chain := events.Chain{Holder: events.Holder{Node: "n1.corp"}, Name: "a b..*.>", ID: "0b1c"}
	issued := events.New(events.Issued, events.Data{Serial: "1f"})
	for actual, expected := range map[string]string{
		events.Names{}.Outcome(chain,
			&issued): "countersign.outcomes.node.n1_corp.f33b72670de706ce.0b1c.issued.1f",
		events.Names{Prefix: "east"}.Chain(chain): "east.countersign.outcomes.node.n1_corp.f33b72670de706ce.0b1c.*.*",
		events.Names{}.Outcome(events.Chain{ID: "0b1c"}, new(events.New(events.Denied,
			events.Data{}))): "countersign.outcomes.other._.e3b0c44298fc1c14.0b1c.denied._",
	} {
		if actual != expected {
			t.Errorf("%s, expected %s", actual, expected)
		}
	}
}

func TestHolderMatchesCommonName(t *testing.T) {
	for name, expected := range map[string]string{
		"system:node:n1.corp": "node/n1.corp", "system:node:": "", "system:node:N1": "", "admin": "",
		events.ClusterPrefix + "prod:agent": "cluster/prod", events.ClusterPrefix + "prod": "",
		events.ClusterPrefix + "prod:a:b": "",
	} {
		if actual := events.ParseHolder(name).String(); actual != expected {
			t.Errorf("%q: %q, expected %q", name, actual, expected)
		}
	}
}

func TestUnprintableTextIsQuoted(t *testing.T) {
	for text, expected := range map[string]string{"a b é": "a b é", "a\nb": `"a\nb"`, "\x1b[2J": `"\x1b[2J"`,
		"\u009b": `"\u009b"`, "\u202e": `"\u202e"`, "\xff": `"\xff"`} {
		if actual := events.QuoteUnprintable(text); actual != expected {
			t.Errorf("%q: %s, expected %s", text, actual, expected)
		}
	}
}

// No observation produces a subject that is invalid or contains a wildcard.
func FuzzObservation(f *testing.F) {
	f.Add(`{"change":"pending","csr":{"name":"a b.>","uid":"*.\r\n","version":1},"holder":{"node":">"}}`)
	f.Add(`{"change":"node","node":{"name":"n1"},"released":["a"]}`)
	f.Add(`{"change":"deleted","csr":{"name":"a","uid":"` + strings.Repeat("a", 5000) + `"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		o, err := events.ParseObservation([]byte(text))
		if err != nil {
			return
		}
		subjects := []string{events.Names{}.Observation("service", "1", &o)}
		if o.Change != events.NodeChanged {
			subjects = append(subjects, events.Names{}.Outcome(events.Chain{Holder: o.Holder, Name: o.CSR.Name,
				ID: o.CSR.UID}, new(events.New(events.Failed, events.Data{}))))
		}
		for _, subject := range subjects {
			if !server.IsValidPublishSubject(subject) || len(subject) > 1024 {
				t.Fatalf("invalid subject %q", subject)
			}
		}
	})
}
