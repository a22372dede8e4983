package certificates

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	problemsMetric = prometheus.NewDesc("countersign_certificate_problems",
		"Certificates by problem, as listed by countersign certs.", []string{"problem"}, nil)
	expiryMetric = prometheus.NewDesc("countersign_certificate_earliest_expiry_timestamp_seconds",
		"Earliest expiry among the current certificates of each kind.", []string{"kind"}, nil)
	countMetric = prometheus.NewDesc("countersign_certificates",
		"Current certificates by issuer and key algorithm.", []string{"kind", "issuer_key_id", "key_algorithm"}, nil)
)

// maxGroups bounds the series of countMetric, because each self-signed certificate has its own issuer. The smaller
// groups are merged into one series per kind.
const maxGroups = 16

// Collector exports a Report as a bounded number of series. It exports none until synced is true.
type Collector func() (report Report, synced bool)

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	out <- problemsMetric
	out <- expiryMetric
	out <- countMetric
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	report, synced := c()
	if !synced {
		return
	}
	rows := slices.DeleteFunc(report.Rows, func(r Row) bool { return r.Inactive })
	counts := map[Problem]float64{NodeGone: float64(report.GoneCount)}
	earliest := map[Kind]int64{}
	for _, r := range rows {
		for _, problem := range r.Problems {
			counts[problem]++
		}
		if end := r.NotAfter.Unix(); r.Serial != "" {
			earliest[r.Kind] = min(cmp.Or(earliest[r.Kind], end), end)
		}
	}
	for _, problem := range ListProblems() {
		out <- prometheus.MustNewConstMetric(problemsMetric, prometheus.GaugeValue, counts[problem], string(problem))
	}
	for kind, end := range earliest {
		out <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(end), string(kind))
	}
	for labels, count := range countByLabels(rows) {
		out <- prometheus.MustNewConstMetric(countMetric, prometheus.GaugeValue, float64(count), labels[:]...)
	}
}

// countByLabels returns the values of countMetric.
func countByLabels(rows []Row) map[[3]string]int {
	counts := map[[3]string]int{}
	for rank, g := range SummarizeRows(rows) {
		labels := [3]string{string(g.Kind), cmp.Or(g.Issuer.KeyID, "unknown"), cmp.Or(g.KeyAlgorithm, "unknown")}
		if rank >= maxGroups {
			labels = [3]string{string(g.Kind), "other", "other"}
		}
		counts[labels] += g.Count
	}
	return counts
}
