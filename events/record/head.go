package record

import (
	"cmp"
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/events"
)

const sourcePrefix = "urn:countersign:cluster:"

// Head is the outcome that determines a chain's state. The zero Head is that of an empty chain.
type Head struct {
	events.Outcome
	// Version is the highest position in the chain, on which Append's compare-and-set is conditional.
	Version uint64
	// Counts has the number of occurrences of each decision and of restarts in the chain, in URL encoding. It makes the
	// ID of a repeated outcome unique.
	Counts string
}

const restartsKey = "restarts"

// HasDecision reports whether the chain has had the same verdict and reasons as decision before.
func (h *Head) HasDecision(decision *events.Outcome) bool {
	counts, _ := url.ParseQuery(h.Counts)
	return counts.Has(decision.DeduplicationKey())
}

// BuildNextOutcome assigns o its id and source as the successor of h, and returns the new head with its JSON encoding.
// After an etcd restore a request repeats earlier states, which counts as a restart and gives those outcomes new ids.
func (h *Head) BuildNextOutcome(cluster string, chain events.Chain, o events.Outcome) (Head, []byte, error) {
	counts, _ := url.ParseQuery(h.Counts)
	getCount := func(key string) int {
		count, _ := strconv.Atoi(counts.Get(key))
		return count
	}
	if h.State() > events.StateDecided && o.State() <= h.State() {
		counts.Set(restartsKey, strconv.Itoa(getCount(restartsKey)+1))
	}
	key := o.DeduplicationKey()
	o.Source = sourcePrefix + cluster
	o.ID = events.EncodeToken(chain.ID) + "/" + key
	o.Origins = ""
	if restarts := getCount(restartsKey); o.Type == events.Decided {
		counts.Set(key, strconv.Itoa(getCount(key)+1))
		o.ID += "/" + counts.Get(key)
		o.Restarts = restarts
		o.DecisionIndex = -restarts // excludes restartsKey from the sum below
		for key := range counts {
			o.DecisionIndex += getCount(key)
		}
	} else if restarts > 0 {
		o.ID += "/" + strconv.Itoa(restarts+1)
	}
	body, err := json.Marshal(&o)
	return Head{Outcome: o, Counts: counts.Encode()}, body, err
}

// A rank packs a restart count, a state and a decision index, most significant first.
const (
	restartsShift = 36
	stateShift    = 32
)

// ComputeRank returns the order of o within its chain. It is independent of timestamps and of arrival order.
func ComputeRank(o *events.Outcome) int64 {
	restarts := o.Restarts
	if o.Type != events.Decided {
		_, suffix, _ := strings.Cut(o.ID, "/"+o.DeduplicationKey()+"/")
		occurrence, _ := strconv.Atoi(suffix)
		restarts = occurrence - 1
	}
	return int64(min(max(restarts, 0), 1<<24))<<restartsShift | int64(o.State())<<stateShift |
		int64(uint32(o.DecisionIndex))
}

// FindHead returns the head of the chain that consists of rows. It is the same for any order of rows.
func FindHead(rows []*Row) (head Head, _ error) {
	if len(rows) == 0 {
		return head, nil
	}
	top := rows[0]
	counts := url.Values{}
	for _, row := range rows {
		head.Version = max(head.Version, row.Position)
		if compareInChain(row, top) > 0 {
			top = row
		}
		_, rest, _ := strings.Cut(row.ID, "/")
		if key, suffix, _ := strings.CutLast(rest, "/"); strings.HasPrefix(key, events.Decided.ShortName()+"/") {
			previous, _ := strconv.Atoi(counts.Get(key))
			occurrence, _ := strconv.Atoi(suffix)
			counts.Set(key, strconv.Itoa(max(previous, occurrence)))
		}
	}
	if restarts := top.Rank >> restartsShift; restarts > 0 {
		counts.Set(restartsKey, strconv.FormatInt(restarts, 10))
	}
	head.Counts = counts.Encode()
	var err error
	head.Outcome, err = events.ParseOutcome(top.Body)
	return head, err
}

// compareInChain uses time only for outcomes without a decision index, such as the decisions of earlier releases.
func compareInChain(a, b *Row) int {
	byTime := 0
	if uint32(a.Rank) == 0 && events.State(a.Rank>>stateShift&0xf) == events.StateDecided {
		byTime = a.Time.Compare(b.Time)
	}
	return cmp.Or(cmp.Compare(a.Rank, b.Rank), byTime, strings.Compare(a.ID, b.ID))
}

// GetChain returns the chain of a stored outcome. The chain's ID is already encoded as a token.
func GetChain(o *events.Outcome) events.Chain {
	id, _, _ := strings.Cut(o.ID, "/")
	return events.Chain{Holder: o.Data.Holder, Name: o.Data.CSR, ID: id}
}

// GetCluster returns the cluster in which o was recorded.
func GetCluster(o *events.Outcome) string { return strings.TrimPrefix(o.Source, sourcePrefix) }

// GetValidity returns the validity period of the cluster-signed certificate in o, or zero times if it has none.
func GetValidity(o *events.Outcome) (notBefore, notAfter time.Time) {
	if served := o.Data.Served; served != nil && served.IsClusterSigned() {
		return served.NotBefore, served.NotAfter
	} else if o.Type == events.Issued {
		return o.Data.NotBefore, o.Data.NotAfter
	}
	return time.Time{}, time.Time{}
}
