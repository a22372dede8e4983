// Package service wires a publisher, a worker and the webhook into a process.
package service

import (
	"time"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/admission"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/history"
)

// Role selects the components that a process runs.
type Role int

// The roles. Command is a publisher and a worker for one approve command, in a separate queue partition.
const (
	AllInOne Role = iota
	Publisher
	Worker
	Webhook
	Command
)

func (r Role) runsPublisher() bool { return r == AllInOne || r == Publisher || r == Command }
func (r Role) runsWorker() bool    { return r == AllInOne || r == Worker || r == Command }

// getAccount returns the service account whose permissions the role needs.
func (r Role) getAccount() string {
	switch r {
	case Publisher:
		return deploy.Publisher
	case Worker:
		return deploy.Worker
	case Webhook:
		return deploy.Webhook
	default:
		return deploy.AllInOne
	}
}

// Config has the values of the flags.
type Config struct {
	Role      Role
	Kube      kube.Options
	Namespace string
	Log       zerolog.Logger
	Version   string
	// Listen is the address of /metrics, /healthz and /readyz, or empty for none.
	Listen string

	// NATS is an external server. Without a URL, the queue and the record are in StateDir.
	NATS     natsclient.Server
	StateDir string
	Storage  StorageConfig
	Audit    AuditConfig

	// CheckInterval is how often the publisher enqueues each Node for a check, or 0 for never.
	CheckInterval time.Duration

	Worker     worker.Settings
	Evaluation evaluate.Options
	// OtherRecords are read for nodes' last certificates, in addition to the service's own record.
	OtherRecords []history.Record
	// PolicyFile, if set, is reloaded when it changes.
	PolicyFile string
	Webhook    WebhookConfig
}

// StorageConfig has the settings of the queue and the record.
type StorageConfig struct {
	// ClusterName, if set, is added to each appended outcome.
	ClusterName string
	Names       events.Names
	Replicas    int
	// Retention and LimitBytes are the record's limits. Retention applies to an existing embedded record only if
	// UpdateRetention is true, and LimitBytes only if it is not 0. EraseExpired allows a Retention that deletes
	// outcomes immediately.
	Retention, QueueRetention     time.Duration
	LimitBytes                    int64
	UpdateRetention, EraseExpired bool
}

// AuditConfig configures the read-only port of the embedded server.
type AuditConfig struct {
	Address, Password, CertFile, KeyFile string
	// Share enables replication with the installation's other pods.
	Share bool
}

// WebhookConfig enables and configures the webhook.
type WebhookConfig struct {
	admission.Config
	Enabled bool
}
