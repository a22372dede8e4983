package service

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// reloadPolicy applies each valid version of the policy file, until ctx ends.
func (s *Service) reloadPolicy(ctx context.Context) {
	ok := promauto.With(s.Metrics).NewGauge(prometheus.GaugeOpts{
		Name: "countersign_policy_ok",
		Help: "0 while the policy file is invalid, and the previous policy is in effect.",
	})
	ok.Set(1)
	applyPolicy := func(p *policy.Policy) error {
		if p.Hash == s.Evaluator.Policy().Hash {
			return nil
		}
		err := s.Evaluator.SetPolicy(ctx, p)
		if err == nil {
			s.Log.Info().Str("policy", p.Hash).Msg("policy reloaded")
		}
		return err
	}
	policyfile.Watch(ctx, s.config.PolicyFile, applyPolicy, func(err error) {
		if err == nil {
			ok.Set(1)
			return
		}
		ok.Set(0)
		s.Log.Error().Err(err).Str("policy", s.Evaluator.Policy().Hash).
			Msg("invalid policy file; keeping the previous policy")
	})
}
