// Package record defines the record of outcomes: the interface of its two implementations, the logic that they share,
// and queries and exports across the replicas of one installation.
package record

import (
	"context"
	"errors"
	"iter"
	"reflect"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/countersign/countersign/events"
)

const (
	// DefaultRetention is 25 months, which is longer than the lifetime of the recorded certificates.
	DefaultRetention = 762 * 24 * time.Hour
	// CopiedHeader marks a message in OUTCOMES that was first recorded elsewhere, and names the source.
	CopiedHeader = "Countersign-Copied"
	// FeedKey is the metadata key of an OUTCOMES stream that is only a feed. Its value is the record's ID.
	FeedKey = "countersign.feed"
)

var (
	// ErrNoRecord means that no record exists, as opposed to an empty one.
	ErrNoRecord = errors.New("no record")
	// ErrConflict means that the chain's head is not the one that was passed to Append.
	ErrConflict = errors.New("chain was modified concurrently")
	// ErrDamaged means that stored outcomes are corrupt or missing.
	ErrDamaged = errors.New("record is damaged")
)

// Reader reads one replica of the record. Reading never modifies it.
type Reader interface {
	GetInfo(context.Context) (*Info, error)
	// Scan calls visit for at least the rows that match the request's Filter. If it skips damaged rows, it returns
	// ErrDamaged after visiting the others.
	Scan(ctx context.Context, request ScanRequest, visit func(*Row) error) error
	// CountValidCertificates counts the certificates issued to nodes that expire after now.
	CountValidCertificates(ctx context.Context, now time.Time) (int, error)
}

// Store is a writable record. One conformance suite tests every implementation.
type Store interface {
	Reader
	// GetHead returns the head of chain, which is zero for an empty chain.
	GetHead(ctx context.Context, chain events.Chain) (Head, error)
	// Append adds o to chain and returns the new head once it is on disk. It returns ErrConflict if after is stale.
	Append(ctx context.Context, chain events.Chain, after *Head, o events.Outcome) (Head, error)
	// Issued yields a node's issued outcomes, and the observed ones that have a certificate, newest first.
	Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error]
	// Import adds the entries whose id is not stored yet. source names where they were first recorded.
	Import(ctx context.Context, source string, entries []*Entry) (ImportCounts, error)
	// Status returns cached state, without I/O.
	Status() Status
}

// Status is the state of a Store, at most a second old.
type Status struct {
	// Err is the reason why the store cannot be written, or nil.
	Err     error
	Created time.Time
	// Generation changes whenever outcomes may have been lost, and their positions reused.
	Generation string
	// LimitBytes is 0 if only the NATS server has a limit.
	Bytes, LimitBytes int64
}

// Info describes one replica at one point in time.
type Info struct {
	ID, Cluster string
	// Begins is the time before which the replica has no complete history.
	Created, Begins time.Time
	Count, Bytes    int64
	// FreeBytes is the free space under the strictest known limit, or -1 if none is known.
	FreeBytes int64
	// LastPosition is the highest position in use, and ExpiredPosition the highest that retention has deleted.
	LastPosition, ExpiredPosition uint64
	// MayLag is true if a scan can end before LastPosition, because a NATS server that is behind may serve it.
	MayLag bool
	// Origins is empty for a replica that does not number its outcomes.
	Origins Origins
	// Losses are periods with lost outcomes that no gap outcome reports yet.
	Losses []events.Gap
	// Replication is set by a running service that shares its record.
	Replication *ReplicationStatus
}

// ReplicationStatus is a replica's view of its peers and of the high-water marks in the API server.
type ReplicationStatus struct {
	// Synced is false until the replica has copied the outcomes that were recorded before it was created.
	Synced    bool
	MarkError string
	Peers     []PeerStatus
}

// PeerStatus is the state of replication from one peer.
type PeerStatus struct {
	Node, Address, Error string
	// CopiedAt is the last time at which this replica had copied all of the peer's outcomes.
	CopiedAt time.Time
}

// FormatID returns the ID of the record created at the given time.
func FormatID(created time.Time) string { return strconv.FormatInt(created.UnixMicro(), 10) }

// NewMessage returns the message for o in the OUTCOMES stream.
func NewMessage(names events.Names, chain events.Chain, o *events.Outcome, body []byte) *nats.Msg {
	header := nats.Header{"Content-Type": {"application/cloudevents+json"}}
	return &nats.Msg{Subject: names.Outcome(chain, o), Data: body, Header: header}
}

// NewBatchCounter registers the metric of a store's commits.
func NewBatchCounter(metrics prometheus.Registerer) *prometheus.CounterVec {
	return promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "countersign_record_batches_total", Help: "Batches of outcomes that share one sync, by result.",
	}, []string{"result"})
}

// Filter has the conditions that a store can evaluate with an index. Zero fields match everything.
type Filter struct {
	Holders []events.Holder
	// Name and UID select a request, and Serial the issued and observed outcomes of a certificate.
	Name, UID, Serial string
	Types             []events.Type
	Since, Until      time.Time
	// ValidAt selects the outcomes with a certificate that expires after it.
	ValidAt time.Time
	// Clusters selects the outcomes with a managed cluster's certificate.
	Clusters bool
}

// IsZero reports whether the filter matches every row.
func (f *Filter) IsZero() bool { return reflect.ValueOf(*f).IsZero() }

// ScanRequest selects the rows with a position above After and up to Through.
type ScanRequest struct {
	Filter
	After, Through uint64
	// ByTime orders the rows by the outcome's time, and not by position.
	ByTime bool
}

// Row is a stored outcome.
type Row struct {
	// Position increases in the order of storage. Together with Stored, it identifies a row across restores.
	Position     uint64
	Stored, Time time.Time
	ID           string
	Body         []byte
	// CopiedFrom is empty for an outcome that was first recorded in this replica.
	CopiedFrom string
	Provenance
}

// Provenance is the metadata that replicas exchange with an outcome's body.
type Provenance struct {
	// Numbers has one element for each process that recorded the outcome.
	Numbers Numbers
	// Rank is the highest rank in its chain with which any process recorded the outcome.
	Rank int64
	// Age is how long the outcome has been retained. Unlike a time, it does not depend on a replica's clock.
	Age time.Duration
}

// Entry is a parsed outcome with its JSON encoding.
type Entry struct {
	events.Outcome
	Raw []byte
	Provenance
}
