package sample

import (
	"strings"

	"github.com/countersign/countersign/events"
)

// FormatHistory formats the named CSR's outcomes in record order, such as "approve approved issued verified".
func FormatHistory(record []events.Outcome, csr string) string {
	var words []string
	for _, o := range record {
		if o.Data.CSR != csr {
			continue
		}
		word := o.Type.ShortName()
		if o.Type == events.Decided {
			word = string(o.Data.Verdict)
		}
		if reasons := events.JoinReasons(o.Data.Reasons); reasons != "" {
			word += ":" + reasons
		} else if o.Type == events.Failed {
			word += ":" + string(o.Data.Reason)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
