package fake

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/countersign/countersign/test/sample"
)

// Metrics is a registry that a test can read.
type Metrics struct{ *prometheus.Registry }

// NewMetrics returns an empty registry.
func NewMetrics() *Metrics { return &Metrics{prometheus.NewRegistry()} }

// ReadValue returns the counter or gauge countersign_NAME whose first label has the value label, if given. It returns
// -1 if there is no such series.
func (m *Metrics) ReadValue(name string, label ...string) float64 {
	for _, family := range sample.Must(m.Gather()) {
		for _, series := range family.GetMetric() {
			if family.GetName() == "countersign_"+name &&
				(len(label) == 0 || series.GetLabel()[0].GetValue() == label[0]) {
				return series.GetGauge().GetValue() + series.GetCounter().GetValue()
			}
		}
	}
	return -1
}
