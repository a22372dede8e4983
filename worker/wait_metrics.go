package worker

import (
	"cmp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
)

// A requester chooses the holder label, so these bound the number of series and how often they change.
const (
	maxReportedHolders = 10
	minReportedWait    = 10 * time.Minute
)

var (
	longestWaitMetric = prometheus.NewDesc("countersign_longest_wait_seconds",
		"Age of the oldest pending CSR that Countersign may decide, unless abandoned.", nil, nil)
	holderWaitMetric = prometheus.NewDesc("countersign_holder_wait_seconds",
		"Age of the oldest pending CSR of each of the 10 holders that have waited longest, if over 10 minutes.",
		[]string{"holder"}, nil)
)

// waitCollector exports how long nodes and managed clusters have waited for a certificate.
type waitCollector struct {
	cache       *cache.Cache
	permissions *Permissions
}

// Describe implements prometheus.Collector.
func (waitCollector) Describe(out chan<- *prometheus.Desc) {
	out <- longestWaitMetric
	out <- holderWaitMetric
}

// Collect implements prometheus.Collector.
func (c waitCollector) Collect(out chan<- prometheus.Metric) {
	waiting := slices.DeleteFunc(c.cache.CSRs.ListPendingCSRs(), func(csr *kube.CSR) bool {
		return !c.permissions.WasEverGranted(csr.Spec.SignerName) || c.isAbandoned(csr)
	})
	slices.SortFunc(waiting, kube.CompareAge)
	var longestSeconds float64
	if len(waiting) > 0 {
		longestSeconds = max(0, getAgeSeconds(waiting[0]))
	}
	out <- prometheus.MustNewConstMetric(longestWaitMetric, prometheus.GaugeValue, longestSeconds)

	reported := map[events.Holder]bool{}
	for _, csr := range waiting {
		seconds := getAgeSeconds(csr)
		if len(reported) == maxReportedHolders || seconds < minReportedWait.Seconds() {
			break
		}
		if !reported[csr.Holder] {
			reported[csr.Holder] = true
			out <- prometheus.MustNewConstMetric(holderWaitMetric, prometheus.GaugeValue, seconds,
				cmp.Or(csr.Holder.String(), "unknown"))
		}
	}
}

// isAbandoned reports whether no client is waiting for csr, which stays pending for a day regardless: a newer CSR was
// approved, its Node was deleted, or the Node has registered since.
func (c waitCollector) isAbandoned(csr *kube.CSR) bool {
	identity := cache.GetIdentity(csr)
	isNewer := func(other *kube.CSR) bool { return kube.CompareAge(other, csr) > 0 }
	if slices.ContainsFunc(c.cache.CSRs.ListApprovedCSRs(identity), isNewer) {
		return true
	}
	if identity.Node == "" {
		return false
	}
	if node := c.cache.Nodes.Get(identity.Node); node != nil {
		return node.CreationTimestamp.After(csr.CreationTimestamp.Time)
	}
	return identity.Kind != events.Bootstrap
}
