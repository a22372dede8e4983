package certificates

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
)

// Kind is the purpose of a certificate.
type Kind string

// The kinds.
const (
	Serving Kind = "serving"
	Client  Kind = "client"
	Cluster Kind = "cluster"
)

// Row describes one certificate. Serial is empty if the certificate is unknown.
type Row struct {
	// ClusterName is the name of the cluster that issued the certificate, if the operator has given it one.
	ClusterName string `json:"clusterName,omitempty"`
	events.Holder
	Kind         Kind          `json:"kind"`
	Serial       string        `json:"serial"`
	NotAfter     time.Time     `json:"notAfter,omitzero"`
	Issuer       events.Issuer `json:"issuer,omitzero"`
	KeyAlgorithm string        `json:"keyAlgorithm,omitempty"`
	Names        []string      `json:"names"`
	Problems     []Problem     `json:"problems"`
	Detail       string        `json:"detail,omitempty"`
	// SeenAt is the time of the latest check of the kubelet.
	SeenAt time.Time `json:"seenAt,omitzero"`
	// Inactive is true for a valid certificate that is not known to be in use: its holder has another, or is deleted.
	Inactive bool `json:"inactive,omitempty"`
}

// HasProblem reports whether r has problem p.
func (r *Row) HasProblem(p Problem) bool { return slices.Contains(r.Problems, p) }

// NeedsAction reports whether r is in use and has a problem.
func (r *Row) NeedsAction() bool { return !r.Inactive && len(r.Problems) > 0 }

// addProblem keeps r.Problems sorted by severity, and appends detail, which may be empty, to r.Detail.
func (r *Row) addProblem(p Problem, detail string) {
	r.Problems = append(r.Problems, p)
	slices.SortFunc(r.Problems, func(a, b Problem) int { return a.getSeverityRank() - b.getSeverityRank() })
	r.Detail = strings.Trim(r.Detail+"; "+detail, "; ")
}

func (r *Row) getSeverityRank() int {
	if len(r.Problems) == 0 {
		return len(ListProblems())
	}
	return r.Problems[0].getSeverityRank()
}

// SortRows sorts rows by severity, then by expiry.
func SortRows(rows []Row) {
	end := func(r *Row) time.Time { return cmp.Or(r.NotAfter, time.Unix(1<<40, 0)) }
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(a.getSeverityRank()-b.getSeverityRank(), end(&a).Compare(end(&b)), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Serial, b.Serial))
	})
}

// GroupKey has the fields by which SummarizeRows groups rows. Issuer and KeyAlgorithm are empty if they are unknown.
type GroupKey struct {
	ClusterName  string        `json:"clusterName,omitempty"`
	Kind         Kind          `json:"kind"`
	Issuer       events.Issuer `json:"issuer,omitzero"`
	KeyAlgorithm string        `json:"keyAlgorithm,omitempty"`
}

// Group summarizes the rows that have the same GroupKey.
type Group struct {
	GroupKey
	Count int `json:"count"`
	// ProblemCount is the number of rows for which NeedsAction is true.
	ProblemCount int `json:"problemCount"`
	// LastExpiry is the time by which every certificate of the group has expired.
	LastExpiry time.Time `json:"lastExpiry,omitzero"`
}

// SummarizeRows groups rows, and returns the largest Group first.
func SummarizeRows(rows []Row) []Group {
	groups := []Group{}
	indexes := map[GroupKey]int{}
	for _, r := range rows {
		key := GroupKey{r.ClusterName, r.Kind, r.Issuer, r.KeyAlgorithm}
		if _, found := indexes[key]; !found {
			indexes[key] = len(groups)
			groups = append(groups, Group{GroupKey: key})
		}
		group := &groups[indexes[key]]
		group.Count++
		if r.NeedsAction() {
			group.ProblemCount++
		}
		if r.NotAfter.After(group.LastExpiry) {
			group.LastExpiry = r.NotAfter
		}
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Issuer.KeyID, b.Issuer.KeyID),
			cmp.Compare(a.Issuer.Subject, b.Issuer.Subject), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.KeyAlgorithm, b.KeyAlgorithm))
	})
	return groups
}
