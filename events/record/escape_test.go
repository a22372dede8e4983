package record

import (
	"bytes"
	"encoding/json"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/test/sample"
)

func TestYAMLEscapesWhatJSONDoes(t *testing.T) {
	for _, name := range []string{"a\u202eb", "\u200f", "two\nlines\u2066", "\U000e0041: #", "\u009b", "é",
		"no", "true", "12", "1e3", "null", "2027-01-08", "1:30"} {
		text := sample.Must(ConvertToYAML(sample.Must(json.Marshal(events.Data{CSR: name}))))
		var back events.Data
		if err := yaml.Unmarshal(text, &back); err != nil || back.CSR != name ||
			bytes.ContainsFunc(text, isUnprintable) {
			t.Errorf("%q became %q, %v", name, text, err)
		}
	}
}
