package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/diagnose"
	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/evidence/history"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
	"github.com/countersign/countersign/worker/verify"
)

// newDiagnoser connects to the cluster and loads the policy for a diagnostic command. The command's context bounds only
// the initial sync. The caller must close the result.
func (g *globalOptions) newDiagnoser(
	cmd *cobra.Command, flags *policyFlags, record history.Record,
) (*diagnose.Diagnoser, error) {
	return g.startDiagnoser(cmd, flags, record, true)
}

// startDiagnoser is newDiagnoser. If loadNodes is false, the caller must call Cache.LoadNodes before it reads a Node.
func (g *globalOptions) startDiagnoser(
	cmd *cobra.Command, flags *policyFlags, record history.Record, loadNodes bool,
) (_ *diagnose.Diagnoser, err error) {
	ctx := cmd.Context()
	client, err := kube.Connect(g.kube)
	if err != nil {
		return nil, err
	}
	user, err := client.GetUsername(ctx)
	if err != nil {
		return nil, err
	}
	if err := deploy.RequireGrants(ctx, client, user, deploy.EvaluationGrants()); err != nil {
		return nil, err
	}
	informerCtx, cancelInformers := context.WithCancelCause(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, func() { cancelInformers(context.Cause(ctx)) })
	defer detach()
	informers := client.StartCSRInformer(informerCtx)
	newCache := cache.NewWithoutNodes
	if loadNodes {
		informers.StartNodeInformer()
		newCache = cache.New
	}
	defer func() {
		if err != nil {
			cancelInformers(err)
			informers.Wait()
		}
	}()
	rules, err := flags.resolvePolicy(ctx, g, client)
	validationErrs, invalid := errors.AsType[policyfile.ValidationErrors](err)
	switch {
	case errors.Is(err, installation.ErrPolicyUnknown):
		printWarning(cmd, fmt.Errorf("%w; continuing without a policy", err))
	case invalid && flags.onInvalidPolicy != nil:
		flags.onInvalidPolicy(validationErrs)
	case err != nil:
		return nil, err
	}
	rules.LookupTimeout = evidence.ProbeTimeout
	mayProxy, err := client.CanProxyNodes(ctx)
	if err != nil {
		return nil, err
	}
	desiredPolicy := rules.Policy
	rules.Policy = policy.NewDefault()
	rules.Records = []history.Record{record}
	cached, err := newCache(informerCtx, client, informers)
	if err != nil {
		return nil, err
	}
	evaluator, err := evaluate.New(ctx, client, cached, rules.Options)
	if err != nil {
		cached.Close()
		return nil, err
	}
	checker := &verify.Checker{
		Client: client, Evaluator: evaluator, Mode: verify.Auto, MayProxy: func() bool { return mayProxy },
	}
	diagnoser := &diagnose.Diagnoser{
		Client: client, Cache: cached, Evaluator: evaluator, Checker: checker, Namespace: rules.namespace,
		ClusterName: rules.clusterName,
		Informers:   informers, CancelInformers: cancelInformers,
	}
	if err := evaluator.SetPolicy(ctx, desiredPolicy); err != nil && flags.onInvalidPolicy != nil {
		flags.onInvalidPolicy(err)
	} else if err != nil {
		diagnoser.Close()
		return nil, err
	}
	return diagnoser, nil
}
