package service

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/admission"
	"github.com/countersign/countersign/worker/evidence/history"
)

func (s *Service) newWebhook() (*admission.Webhook, error) {
	guard := &admission.Guard{
		Client: s.Client, Evaluator: s.Evaluator, Strict: s.config.Webhook.Strict, Record: func(events.Data) {},
	}
	for _, account := range []string{deploy.AllInOne, deploy.Worker} {
		guard.Exempt = append(guard.Exempt, kube.FormatServiceAccountUser(s.config.Namespace, account))
	}
	if s.config.Role.runsWorker() && !slices.Contains(guard.Exempt, s.User) {
		guard.Self = s.User
		guard.Reason = events.ApprovedReason
	}
	if s.storage != nil || s.config.NATS.URL != "" {
		recorder := admission.NewRecorder(s.Metrics, s.Log)
		guard.Record = recorder.Record
		s.addTask(func(ctx context.Context) { s.recordReviews(ctx, recorder) })
	}
	server := admission.NewServer(s.Metrics, s.Log)
	if err := guard.Register(server); err != nil {
		return nil, err
	}
	config := s.config.Webhook.Config
	config.Client = s.Client
	config.Log = s.Log
	config.Metrics = s.Metrics
	config.Namespace = s.config.Namespace
	config.Name = deploy.WebhookName
	config.Labels = map[string]string{deploy.OwnerLabel: deploy.Owner}
	return admission.Listen(config, server)
}

// recordReviews runs the recorder. A webhook process serves without a record until NATS is available.
func (s *Service) recordReviews(ctx context.Context, recorder *admission.Recorder) {
	if s.storage != nil {
		recorder.Run(ctx, s.storage.record)
		return
	}
	for attempt := 1; ; attempt++ {
		opened, err := s.openStorage(ctx, nil)
		if err == nil {
			s.webhookRecord.appender.Store(opened.record)
			opened.addTask(func(ctx context.Context) { recorder.Run(ctx, opened.record) })
			err = opened.Run(ctx)
		}
		if err != nil && attempt == 1 {
			s.Log.Warn().Err(err).Msg("NATS is unavailable; reviews are only logged")
		}
		opened.Close()
		if !wait.Sleep(ctx, wait.Backoff{Initial: 250 * time.Millisecond, Max: 5 * time.Second}.Delay(attempt)) {
			return
		}
	}
}

// optionalRecord is a history.Record that is unreadable until appender is set.
type optionalRecord struct {
	appender atomic.Pointer[record.Appender]
}

func (r *optionalRecord) Issued(ctx context.Context, node string) iter.Seq2[*events.Outcome, error] {
	if appender := r.appender.Load(); appender != nil {
		return appender.Issued(ctx, node)
	}
	return func(yield func(*events.Outcome, error) bool) { yield(nil, history.ErrRecordUnreadable) }
}
