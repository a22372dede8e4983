package worker

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/verify"
)

// Config has a worker's settings and dependencies.
type Config struct {
	Settings
	Client *kube.Client
	// Evaluator must have evaluate.Options.TrackChanges set.
	Evaluator   *evaluate.Evaluator
	Queue       *queue.Queue
	Record      *record.Appender
	Permissions *Permissions
	Metrics     prometheus.Registerer
	Log         zerolog.Logger
	// User is the worker's API server user, which is written into each condition message.
	User string
	// Filter, if set, selects the CSRs to handle.
	Filter func(*kube.CSR) bool
	// Observer, if set, is notified of each CSR's progress.
	Observer Observer
}

func (c *Config) shouldHandleCSR(csr *kube.CSR) bool {
	return cache.ClassifyCSR(csr) != "" && (c.Filter == nil || c.Filter(csr))
}

// Observer receives a worker's progress in the same process. Its methods are called concurrently.
type Observer interface {
	// OnDecided is called after each decision. The verdict is Hold for a CSR that waits for a quota or a permission.
	OnDecided(*kube.CSR, events.Verdict)
	// OnUpdated is called when the API server has accepted the worker's approval or denial.
	OnUpdated(*kube.CSR, events.Verdict)
	// OnRecorded is called with the head of the CSR's chain after each verification step.
	OnRecorded(csr *kube.CSR, head *events.Outcome)
}

type noopObserver struct{}

func (noopObserver) OnDecided(*kube.CSR, events.Verdict)   {}
func (noopObserver) OnUpdated(*kube.CSR, events.Verdict)   {}
func (noopObserver) OnRecorded(*kube.CSR, *events.Outcome) {}

// Settings are the operator's configuration of a worker.
type Settings struct {
	DryRun      bool
	Concurrency int
	Probe       verify.Mode
	// IssueTimeout bounds the wait for a certificate, and VerifyTimeout the subsequent wait for its node.
	IssueTimeout, VerifyTimeout time.Duration
	// HoldInterval is the approximate interval between decisions on a held CSR.
	HoldInterval time.Duration
	// MaxProbeInterval is the maximum delay between two verification attempts.
	MaxProbeInterval time.Duration
	// ApprovalQuota is the hourly limit per node and certificate kind, and RefusalQuota per requester.
	ApprovalQuota, RefusalQuota int
}

// NewDefaultSettings returns the default Settings.
func NewDefaultSettings() Settings {
	return Settings{
		Concurrency: 320, Probe: verify.Auto, HoldInterval: 40 * time.Second, MaxProbeInterval: time.Minute,
		IssueTimeout: 5 * time.Minute, VerifyTimeout: 5 * time.Minute,
		ApprovalQuota: 20, RefusalQuota: 100,
	}
}
