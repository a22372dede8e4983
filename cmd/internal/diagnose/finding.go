package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/events"
)

// Grade is the severity of a check's result.
type Grade string

// Info describes a healthy installation, and a Warning needs attention. Neither affects the exit status. Unknown means
// that the check could not be completed.
const (
	OK      Grade = "ok"
	Info    Grade = "info"
	Warning Grade = "warning"
	Fault   Grade = "fault"
	Unknown Grade = "unknown"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Grade  Grade  `json:"grade"`
	Detail string `json:"detail"`
	Fix    string `json:"mend,omitempty"`
}

// NewUnknownFinding returns the Finding for a check that err prevented from completing.
func NewUnknownFinding(check string, err error) Finding {
	return Finding{Check: check, Grade: Unknown, Detail: err.Error()}
}

// formatNames returns the first five distinct names in sorted order, followed by the count of the rest.
func formatNames(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	shown := make([]string, min(len(names), 5))
	for i := range shown {
		shown[i] = events.QuoteUnprintable(names[i])
	}
	if len(names) > len(shown) {
		shown = append(shown, fmt.Sprintf("and %d more", len(names)-len(shown)))
	}
	return strings.Join(shown, ", ")
}
