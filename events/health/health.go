// Package health manages the readiness metrics and the memory usage of the process.
package health

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Gauge registers countersign_NAME, which is 1 while check returns nil and otherwise 0.
func Gauge(metrics prometheus.Registerer, name, help string, check func() error) {
	promauto.With(metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: "countersign_" + name, Help: help}, func() float64 {
		if check() != nil {
			return 0
		}
		return 1
	})
}
