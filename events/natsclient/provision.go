package natsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/wait"
)

const (
	// RequestTimeout bounds one JetStream API call.
	RequestTimeout = 3 * time.Second
	// ClusterKey is the stream metadata key for the UID of the cluster's kube-system namespace.
	ClusterKey = "countersign.cluster"
	// AuditConsumer is the durable consumer of OUTCOMES for external programs. An auditor can use it but not create
	// it, because the permission to create a consumer also allows delivering messages into a stream.
	AuditConsumer = "audit"
)

// ErrIncompatible marks an existing stream that must not be used. Retrying does not help.
var ErrIncompatible = errors.New("incompatible stream")

// Client is a JetStream connection to one cluster's streams.
type Client struct {
	jetstream.JetStream
	Names   events.Names
	Cluster string
	// Replicas applies to new streams. 0 means three on a NATS cluster, and otherwise one.
	Replicas int
}

// NewClient wraps conn. The caller remains responsible for closing it.
func NewClient(conn *nats.Conn, names events.Names) *Client {
	js, _ := jetstream.New(conn, jetstream.WithDefaultTimeout(RequestTimeout)) // only an invalid option fails
	return &Client{JetStream: js, Names: names}
}

// NewStreamConfig returns the configuration of a file stream that rejects new messages when it is full.
func (c *Client) NewStreamConfig(name, subjects, description string) jetstream.StreamConfig {
	replicas := 1
	// A single leaf server reports its own name as the cluster name.
	if name := c.Conn().ConnectedClusterName(); name != "" && name != c.Conn().ConnectedServerName() {
		replicas = 3
	}
	return jetstream.StreamConfig{
		Name: name, Subjects: []string{subjects}, Description: description, Replicas: cmp.Or(c.Replicas, replicas),
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, AllowDirect: true,
		Metadata: map[string]string{ClusterKey: c.Cluster},
	}
}

// EnsureStream creates a missing stream, and validates an existing one. It changes an existing stream only to add
// ClusterKey.
func (c *Client) EnsureStream(ctx context.Context, desired jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	stream, err := c.Stream(ctx, desired.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = c.CreateStream(ctx, desired)
	}
	if err != nil {
		return nil, fmt.Errorf("get or create stream %s: %w", desired.Name, err)
	}
	info := stream.CachedInfo()
	if err := validateStream(&info.Config, &desired); err != nil {
		return nil, fmt.Errorf("%w %s: %w", ErrIncompatible, desired.Name, err)
	}
	return info, c.EnsureMetadata(ctx, info, ClusterKey, c.Cluster)
}

// EnsureMetadata sets key in a stream's metadata, unless it is already set.
func (c *Client) EnsureMetadata(ctx context.Context, info *jetstream.StreamInfo, key, value string) error {
	if info.Config.Metadata[key] != "" {
		return nil
	}
	info.Config.Metadata[key] = value // the server adds keys of its own, so the map is never nil
	if _, err := c.UpdateStream(ctx, info.Config); err != nil {
		return fmt.Errorf("set metadata %s=%s on stream %s: %w", key, value, info.Config.Name, c.WrapError(err))
	}
	return nil
}

// WrapError adds the permission violation, if any, that made a request time out.
func (c *Client) WrapError(err error) error {
	if last := c.Conn().LastError(); err != nil && errors.Is(last, nats.ErrPermissionViolation) {
		return fmt.Errorf("%w (%w)", err, last)
	}
	return err
}

func validateStream(actual, desired *jetstream.StreamConfig) error {
	if owner := actual.Metadata[ClusterKey]; owner != "" && owner != desired.Metadata[ClusterKey] {
		return fmt.Errorf("stream has cluster ID %s, expected %s: use another --state-dir, NATS account or "+
			"--nats-prefix", owner, desired.Metadata[ClusterKey])
	}
	coversSubjects := func(filter string) bool { return server.SubjectMatchesFilter(desired.Subjects[0], filter) }
	durable := desired.Discard == jetstream.DiscardNew
	var violations []string
	for _, check := range []struct {
		violated    bool
		requirement string
	}{
		{!slices.ContainsFunc(actual.Subjects, coversSubjects), "subjects " + desired.Subjects[0]},
		{actual.Retention != jetstream.LimitsPolicy, "limits retention"},
		{actual.NoAck, "acknowledgements"},
		{actual.SubjectTransform != nil, "no subject transform"},
		{durable && actual.Storage != jetstream.FileStorage, "file storage"},
		{durable && actual.PersistMode == jetstream.AsyncPersistMode, "the default persist mode"},
		{durable && actual.Discard != jetstream.DiscardNew, "discard policy new"},
		{durable && actual.MaxMsgsPerSubject > 0, "no limit per subject"},
	} {
		if check.violated {
			violations = append(violations, check.requirement)
		}
	}
	if len(violations) > 0 {
		return errors.New("expected " + strings.Join(violations, ", "))
	}
	return nil
}

// RetryProvisioning calls provision until it succeeds, for as long as a NATS cluster may take to elect its leaders.
func (c *Client) RetryProvisioning(ctx context.Context, provision func(context.Context) error) (err error) {
	for attempt := range 30 {
		switch err = c.WrapError(provision(ctx)); {
		case errors.Is(err, nats.ErrNoResponders):
			return errors.New("JetStream is not enabled on the NATS server")
		case err == nil, errors.Is(err, ErrIncompatible), errors.Is(err, nats.ErrPermissionViolation),
			errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount),
			!wait.Sleep(ctx, wait.Backoff{Initial: 100 * time.Millisecond, Max: time.Second}.Delay(attempt+1)):
			return err
		}
	}
	return err
}

// HasErrorCode reports whether err is a JetStream API error with the given code.
func HasErrorCode(err error, code jetstream.ErrorCode) bool {
	apiError, ok := errors.AsType[*jetstream.APIError](err)
	return ok && apiError.ErrorCode == code
}

// EnsureAuditConsumer creates AuditConsumer if it is missing.
func (c *Client) EnsureAuditConsumer(ctx context.Context) error {
	_, err := c.Consumer(ctx, c.Names.OutcomesStream(), AuditConsumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		_, err = c.CreateConsumer(ctx, c.Names.OutcomesStream(), jetstream.ConsumerConfig{
			Durable: AuditConsumer, AckPolicy: jetstream.AckExplicitPolicy,
		})
	}
	return err
}
