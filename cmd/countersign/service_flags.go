package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/countersign/countersign/cmd/internal/service"
	"github.com/countersign/countersign/events/queue"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/evaluate"
)

// serviceFlags are the flags of the commands that run the service, or a part of it.
type serviceFlags struct {
	*globalOptions
	config     service.Config
	record     recordFlags
	policy     policyFlags
	webhook    webhookFlags
	recordSize string
}

func newServiceFlags(g *globalOptions, role service.Role) *serviceFlags {
	return &serviceFlags{globalOptions: g, config: service.Config{Role: role, Worker: worker.NewDefaultSettings()}}
}

// buildConfig returns the service configuration. The caller must have validated the flags.
func (s *serviceFlags) buildConfig(options evaluate.Options) service.Config {
	c := s.config
	c.Kube = s.kube
	c.Namespace = s.namespace.Name
	c.Log = s.log
	c.Version = getVersion()
	c.NATS = s.record.server
	c.StateDir = s.record.stateDir
	c.Storage.Names = s.record.names
	c.Evaluation, c.PolicyFile, c.Webhook = options, s.policy.file, s.webhook.WebhookConfig
	return c
}

// configureCommand sets up cmd to validate the flags and run one of the service's roles.
func (s *serviceFlags) configureCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(s.record.validateFlags(cmd.Flags()), s.validateFlags(),
			s.webhook.validateFlags(s.config.Worker.DryRun)); err != nil {
			return err
		}
		s.config.Storage.UpdateRetention = isFlagSet(cmd.Flags(), "retention")
		options, err := s.policy.loadOptions(s.globalOptions)
		if err != nil {
			return err
		}
		err = service.Run(cmd.Context(), s.buildConfig(options))
		if cmd.Context().Err() != nil {
			return nil //nolint:nilerr // The service was canceled during startup.
		}
		return err
	}
	flags := cmd.Flags()
	flags.StringVar(&s.config.Listen, "listen", "", "a `host:port` for /metrics, /healthz and /readyz")
	flags.IntVar(&s.config.Storage.Replicas, "nats-replicas", 0,
		"replicas of each newly created stream (default 3 on a NATS cluster, else 1)")
	flags.StringVar(&s.config.Storage.ClusterName, "cluster-name", "", "`name` to put in each outcome")
	durationVar(flags, &s.config.Storage.Retention, "retention", record.DefaultRetention,
		"retention of outcomes; 0 is unlimited. An existing embedded record keeps its retention unless this is set. "+
			"On an external NATS, it applies only when the stream is created")
	durationVar(flags, &s.config.Storage.QueueRetention, "work-retention", queue.DefaultRetention,
		"retention of queue messages, which replay --trace shows")
	flags.StringVar(&s.recordSize, "record-size", "",
		"`size` limit of the record (default: unchanged; for a new record 8Gi, or an external server's limit). "+
			"On an external NATS, it applies only when the stream is created")
	return cmd
}

func (s *serviceFlags) addPublisherFlags(cmd *cobra.Command) {
	durationVar(cmd.Flags(), &s.config.CheckInterval, "check-interval", time.Hour,
		"interval between checks of each kubelet's certificate; 0 disables them")
}

func (s *serviceFlags) addWorkerFlags(cmd *cobra.Command) {
	flags, w := cmd.Flags(), &s.config.Worker
	s.policy.addFlags(flags, "the policy `file`, which is reloaded when it changes")
	flags.BoolVar(&w.DryRun, "dry-run", false, "decide and record, but change nothing in the cluster")
	enumVar(cmd, flags, &w.Probe, "probe", "", "how to check a serving certificate", "auto", "tls", "proxy")
	flags.IntVar(&w.Concurrency, "concurrency", w.Concurrency, "how many requests are decided at once")
	durationVar(flags, &w.IssueTimeout, "issue-timeout", w.IssueTimeout, "how long to wait for the signer")
	durationVar(flags, &w.VerifyTimeout, "verify-timeout", w.VerifyTimeout,
		"how long to keep checking a node after it gets a certificate")
	flags.IntVar(&w.ApprovalQuota, "approval-quota", w.ApprovalQuota,
		"maximum approvals per hour, per node and certificate kind")
	flags.IntVar(&w.RefusalQuota, "refusal-quota", w.RefusalQuota,
		"maximum recorded holds and denials per hour, per requester")
}

func (s *serviceFlags) validateFlags() error {
	// The cluster deletes a decided CSR after an hour, which ends the CSR's verification.
	const maxTimeout = 50 * time.Minute
	failures := []error{
		validateRange("nats-replicas", s.config.Storage.Replicas, 0, 5),
		validateClusterName(s.config.Storage.ClusterName),
		validateRange("work-retention", s.config.Storage.QueueRetention, 10*time.Minute, 365*24*time.Hour),
		validateRange("concurrency", s.config.Worker.Concurrency, 1, 4096),
		validateRange("issue-timeout", s.config.Worker.IssueTimeout, time.Second, maxTimeout),
		validateRange("verify-timeout", s.config.Worker.VerifyTimeout, time.Second, maxTimeout),
		validateRange("approval-quota", s.config.Worker.ApprovalQuota, 1, 1_000_000),
		validateRange("refusal-quota", s.config.Worker.RefusalQuota, 1, 1_000_000),
	}
	failures = append(failures, validateRetention(s.config.Storage.Retention))
	if s.config.CheckInterval != 0 {
		failures = append(failures, validateRange("check-interval", s.config.CheckInterval, time.Second, time.Hour))
	}
	// Both timeouts start when a queue message is published, so --work-retention must exceed them.
	if deadline := max(s.config.Worker.IssueTimeout,
		s.config.Worker.VerifyTimeout); s.config.Storage.QueueRetention <= deadline {
		failures = append(failures,
			fmt.Errorf("--work-retention must exceed --issue-timeout and --verify-timeout (%s), got %s", deadline,
				s.config.Storage.QueueRetention))
	}
	if s.recordSize != "" {
		size, err := resource.ParseQuantity(s.recordSize)
		s.config.Storage.LimitBytes = size.Value()
		if err != nil || s.config.Storage.LimitBytes < 1<<20 {
			failures = append(failures,
				fmt.Errorf("--record-size must be a size of at least 1Mi, got %q", s.recordSize))
		}
	}
	switch external := s.record.server.URL != ""; {
	case !external && (s.config.Role == service.Publisher || s.config.Role == service.Worker):
		failures = append(failures, errors.New("--nats-url is required; use countersign run for the embedded server"))
	case !external && s.config.Storage.Replicas > 1:
		failures = append(failures,
			fmt.Errorf("--nats-replicas must be 1 without --nats-url, got %d", s.config.Storage.Replicas))
	case s.config.Audit.Address != "" && external:
		failures = append(failures,
			errors.New("--audit-listen and --nats-url are mutually exclusive"))
	case s.config.Audit.Share && s.config.Audit.Address == "":
		failures = append(failures, errors.New("--share-record requires --audit-listen"))
	case s.config.Audit.Password != "" && len(s.config.Audit.Password) < 16:
		failures = append(failures,
			fmt.Errorf("--audit-password must have at least 16 characters, got %d", len(s.config.Audit.Password)))
	case (s.config.Audit.CertFile == "") != (s.config.Audit.KeyFile == ""):
		failures = append(failures, errors.New("--audit-cert and --audit-key must be set together"))
	}
	return errors.Join(failures...)
}

// validateRetention ensures that retention exceeds the lifetime of a CSR, whose outcomes would otherwise
// be recorded again.
func validateRetention(retention time.Duration) error {
	if retention == 0 {
		return nil
	}
	return validateRange("retention", retention, 48*time.Hour, 100*365*24*time.Hour)
}
