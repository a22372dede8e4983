package queue

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
)

// PublishAttempt stores a failed verification attempt. It is not acknowledged: a loss only lowers the attempt count.
func (q *Queue) PublishAttempt(d *Delivery, attempt events.Attempt) {
	publishStatus(q, q.client.Names.Attempts(d.CSR.UID, strconv.Itoa(d.Attempt/maxMessagesPerSubject)), attempt)
}

// PublishKubeletCheck stores the result of a handshake. It is not acknowledged: the next check replaces it.
func (q *Queue) PublishKubeletCheck(check *events.KubeletCheck) {
	publishStatus(q, q.client.Names.KubeletChecks(events.EncodeToken(check.Node)), check)
}

func publishStatus[T any](q *Queue, subject string, status T) {
	if body, err := json.Marshal(status); err == nil {
		_ = q.client.Conn().Publish(subject, body)
	}
}

// CountFailedAttempts counts the stored attempts for d's CSR, by all workers. Not every delivery is an attempt.
func (q *Queue) CountFailedAttempts(ctx context.Context, d *Delivery) (count int, _ error) {
	if d.Attempt == 1 {
		return 0, nil
	}
	stream, err := q.client.Stream(ctx, q.client.Names.ObservedStream())
	if err != nil {
		return 0, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(q.client.Names.Attempts(d.CSR.UID, "*")))
	if err != nil {
		return 0, err
	}
	for _, messageCount := range info.State.Subjects {
		count += int(messageCount)
	}
	return count, nil
}

// Heartbeat is a time at which CSRs were being recorded.
type Heartbeat struct {
	// Time is by the API server's clock.
	Time time.Time
	// BootID and Uptime are the machine's monotonic clock. They are empty except on Linux.
	BootID string
	Uptime time.Duration
}

// NewHeartbeat adds the machine's monotonic clock to now.
func NewHeartbeat(now time.Time) Heartbeat {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	text, _ := os.ReadFile("/proc/uptime")
	seconds, _, _ := strings.Cut(string(text), " ")
	uptime, _ := time.ParseDuration(seconds + "s")
	return Heartbeat{Time: now, BootID: strings.TrimSpace(string(bootID)), Uptime: uptime}
}

// Sub returns the time since previous. Within one boot of one machine, a change of any wall clock does not affect it.
func (h Heartbeat) Sub(previous Heartbeat) time.Duration {
	if h.BootID != "" && h.BootID == previous.BootID {
		return h.Uptime - previous.Uptime
	}
	return h.Time.Sub(previous.Time)
}

// The heartbeat is stored as the metadata of a consumer that matches no message. A worker's NATS user may write
// consumer metadata, which does not expire as a message would.
const (
	heartbeatConsumer = "heartbeat"
	timeKey           = "countersign.alive"
	bootIDKey         = "countersign.boot"
	uptimeKey         = "countersign.uptime"
)

// GetHeartbeat returns the stored heartbeat, which is zero if there is none.
func (q *Queue) GetHeartbeat(ctx context.Context) (h Heartbeat, _ error) {
	consumer, err := q.client.Consumer(ctx, q.client.Names.ObservedStream(), heartbeatConsumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return h, nil
	} else if err != nil {
		return h, err
	}
	metadata := consumer.CachedInfo().Config.Metadata
	h.Time, _ = time.Parse(time.RFC3339Nano, metadata[timeKey])
	h.Uptime, _ = time.ParseDuration(metadata[uptimeKey])
	h.BootID = metadata[bootIDKey]
	return h, nil
}

// SetHeartbeat stores h.
func (q *Queue) SetHeartbeat(ctx context.Context, h Heartbeat) error {
	_, err := q.client.CreateOrUpdateConsumer(ctx, q.client.Names.ObservedStream(), jetstream.ConsumerConfig{
		Durable: heartbeatConsumer, FilterSubject: q.client.Names.Observed("notes", "heartbeat", "_", "_"),
		AckPolicy: jetstream.AckExplicitPolicy,
		Metadata: map[string]string{
			timeKey: h.Time.Format(time.RFC3339Nano), bootIDKey: h.BootID, uptimeKey: h.Uptime.String(),
		},
	})
	return err
}
