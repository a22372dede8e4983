package service

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/publisher"
	"github.com/countersign/countersign/worker"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/evidence/lease"
)

// Service is the connected components of one process.
type Service struct {
	// Config is the worker's configuration. The publisher and the webhook use parts of it.
	worker.Config
	components
	// Cache is nil in a publisher process.
	Cache *cache.Cache

	config    Config
	informers *kube.Informers
	// storage is nil in a webhook process, which connects to NATS after it starts serving, and sets webhookRecord.
	storage       *storage
	webhookRecord optionalRecord
	// readinessChecks each return a reason why the process is not ready.
	readinessChecks []func() error
}

// Run starts a service, and returns after ctx has ended and the work in flight is complete.
func Run(ctx context.Context, config Config) error {
	health, err := serveHealth(config.Listen)
	if err != nil {
		return err
	}
	defer health.close()
	config.Evaluation.StartupGrace = lease.StartupGrace
	s, err := Start(ctx, config, health.registry)
	if err != nil {
		return err
	}
	defer s.Close()
	if config.PolicyFile != "" {
		s.addTask(s.reloadPolicy)
	}
	if config.Webhook.Enabled {
		webhook, err := s.newWebhook()
		if err != nil {
			return err
		}
		s.tasks = append(s.tasks, webhook.Serve)
		s.readinessChecks = append(s.readinessChecks, webhook.Err)
		health.webhookReadiness.setChecks(s.Evaluator.Err, webhook.Err)
	}
	health.processReadiness.setChecks(s.readinessChecks...)
	s.Log.Info().Str("version", config.Version).Str("user", s.User).Str("policy", config.Evaluation.Policy.Hash).
		Bool("dryRun", s.DryRun).Msg("started")
	defer s.Log.Info().Msg("stopped")
	return s.Run(ctx)
}

// Start connects the components that the role needs, and syncs their caches. The caller must Close the service.
func Start(ctx context.Context, config Config, metrics prometheus.Registerer) (*Service, error) {
	s := &Service{config: config, Settings: config.Worker, Metrics: metrics, Log: config.Log}
	err := s.connectAPIServer(ctx)
	if err == nil {
		err = s.connectComponents(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// connectAPIServer connects to the API server, and fails if any of the role's permissions is missing.
func (s *Service) connectAPIServer(ctx context.Context) (err error) {
	if s.Client, err = kube.Connect(s.config.Kube); err != nil {
		return err
	}
	if s.User, err = s.Client.GetUsername(ctx); err != nil {
		return err
	}
	registry, err := deploy.NewRegistry(deploy.Options{Namespace: s.config.Namespace,
		Webhook: s.config.Webhook.Enabled})
	if err != nil {
		return err
	}
	account, err := registry.LookupAccount(s.config.Role.getAccount())
	if err != nil {
		return err
	}
	return deploy.RequireGrants(ctx, s.Client, s.User, account.RequiredGrants(s.DryRun))
}

func (s *Service) connectComponents(ctx context.Context) error {
	// The informers outlive ctx, because the work in flight still reads them.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, stopWatching)()
	s.informers = s.Client.StartInformers(watching)
	s.addCloser(s.informers.Wait)
	s.addCloser(stopWatching)

	group, starting := errgroup.WithContext(ctx)
	role := s.config.Role
	if role != Webhook {
		group.Go(func() (err error) {
			s.storage, err = s.openStorage(starting, s.Metrics)
			return err
		})
		s.readinessChecks = append(s.readinessChecks, s.informers.Err, s.checkStorage)
	}
	if role.runsWorker() {
		group.Go(func() (err error) {
			s.Permissions, err = worker.CheckPermissions(starting, s.Client, s.Settings, s.Log)
			return err
		})
		s.readinessChecks = append(s.readinessChecks, func() error { return s.Permissions.Err() })
	}
	if role != Publisher {
		group.Go(func() (err error) {
			s.Cache, err = cache.New(watching, s.Client, s.informers)
			return err
		})
		s.readinessChecks = append(s.readinessChecks, func() error { return s.Evaluator.Err() })
	}
	err := group.Wait()
	if s.storage != nil {
		s.tasks = append(s.tasks, s.storage.Run)
		s.addCloser(s.storage.Close)
	}
	if s.Cache != nil {
		s.addCloser(s.Cache.Close)
	}
	if err == nil && role.runsPublisher() {
		s.tasks = append(s.tasks, func(ctx context.Context) error {
			return publisher.Run(ctx, publisher.Config{
				Informers: s.informers, Queue: s.storage.queue, Metrics: s.Metrics, Log: s.Log, Only: s.Filter,
				CheckInterval: s.config.CheckInterval,
			})
		})
	}
	if err != nil || role == Publisher {
		return err
	}
	return s.startEvaluator(ctx)
}

func (s *Service) startEvaluator(ctx context.Context) (err error) {
	options := s.config.Evaluation
	options.Records = []history.Record{&s.webhookRecord}
	if s.config.Role.runsWorker() {
		s.Queue = s.storage.queue
		s.Record = s.storage.record
		options.Records = append([]history.Record{s.storage.history}, s.config.OtherRecords...)
		options.TrackChanges = true
		s.addTask(func(ctx context.Context) { worker.Run(ctx, s.Config) })
		if s.config.Role != Command && !s.DryRun {
			s.startGapMonitor(ctx)
		}
	}
	if s.Evaluator, err = evaluate.New(ctx, s.Client, s.Cache, options); err != nil {
		return err
	}
	s.addCloser(s.Evaluator.Close)
	return nil
}
