package worker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/wait"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/verify"
)

const permissionsInterval = 30 * time.Second

// Permissions tracks the worker's permissions that may be absent or revoked at run time.
type Permissions struct {
	client   *kube.Client
	log      zerolog.Logger
	dryRun   bool
	signers  map[string]*signerPermission // the keys are fixed at construction
	mayProxy atomic.Bool
	// callErr reports a revoked permission in approvalCalls.
	callErr atomic.Pointer[error]
}

type signerPermission struct{ granted, everGranted atomic.Bool }

// CheckPermissions reads the worker's permissions. It fails if the worker may approve for no signer, or if s.Probe
// requires a missing permission.
func CheckPermissions(ctx context.Context, client *kube.Client, s Settings, log zerolog.Logger) (*Permissions, error) {
	p := &Permissions{client: client, log: log, dryRun: s.DryRun, signers: map[string]*signerPermission{}}
	for _, signer := range policy.ListSigners() {
		p.signers[signer] = &signerPermission{}
		p.signers[signer].granted.Store(true) // so that a missing permission is logged as a change
	}
	switch err := p.refreshOptionalGrants(ctx); {
	case err != nil:
		return nil, err
	case !p.mayApproveAny():
		return nil, errors.New(`no permission to approve for any signer: grant {apiGroups: [certificates.k8s.io], ` +
			`resources: [signers], resourceNames: [kubernetes.io/kubelet-serving, ` +
			`kubernetes.io/kube-apiserver-client-kubelet], verbs: [approve]}`)
	case s.Probe == verify.Proxy && !p.MayProxy() && !s.DryRun:
		return nil, errors.New(`--probe=proxy requires a permission: ` +
			`grant {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}`)
	}
	return p, nil
}

// MayApprove reports whether the worker may decide CSRs for signer. A dry run always may.
func (p *Permissions) MayApprove(signer string) bool {
	return p.dryRun || p.signers[signer].granted.Load()
}

// WasEverGranted reports whether MayApprove has been true for signer at any time.
func (p *Permissions) WasEverGranted(signer string) bool {
	return p.dryRun || p.signers[signer].everGranted.Load()
}

// MayProxy reports whether the worker may reach kubelets through the API server.
func (p *Permissions) MayProxy() bool { return p.mayProxy.Load() }

func (p *Permissions) mayApproveAny() bool {
	return slices.ContainsFunc(policy.ListSigners(), p.MayApprove)
}

// Err returns an error that names a revoked permission required for approvals, or nil.
func (p *Permissions) Err() error {
	for _, kind := range policy.ListKinds() {
		// The chart revokes an optional signer's permission without a restart when its feature is disabled.
		isOptional := kind.Optional && p.mayApproveAny()
		if p.WasEverGranted(kind.Signer) && !p.MayApprove(kind.Signer) && !isOptional {
			return fmt.Errorf("permission to approve for signer %s was revoked", kind.Signer)
		}
	}
	if err := p.callErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Run refreshes the permissions until ctx ends. A failed review leaves the previous result in place.
func (p *Permissions) Run(ctx context.Context) {
	wait.RunPeriodically(ctx, permissionsInterval, func() {
		if err := errors.Join(p.refreshOptionalGrants(ctx), p.refreshRequiredGrants(ctx)); err != nil &&
			ctx.Err() == nil {
			p.log.Warn().Err(err).Msg("failed to refresh permissions; using the previous result")
		}
	})
}

// approvalCalls are the API calls that every approval makes.
var approvalCalls = []authzv1.ResourceAttributes{
	{Verb: "create", Group: authzv1.GroupName, Resource: "subjectaccessreviews"},
	{Verb: "update", Group: certv1.GroupName, Resource: "certificatesigningrequests", Subresource: "approval"},
}

func (p *Permissions) refreshRequiredGrants(ctx context.Context) error {
	if p.dryRun {
		return nil
	}
	for _, call := range approvalCalls {
		if allowed, err := p.client.IsAuthorized(ctx, call); err != nil {
			return err
		} else if !allowed {
			p.callErr.Store(new(fmt.Errorf("permission to %s %s was revoked", call.Verb,
				path.Join(call.Resource, call.Subresource))))
			return nil
		}
	}
	p.callErr.Store(nil)
	return nil
}

func (p *Permissions) refreshOptionalGrants(ctx context.Context) error {
	var group errgroup.Group
	for signer, permission := range p.signers {
		group.Go(func() error {
			allowed, err := kube.IsAuthorizedForSigner(ctx, p.client.IsAuthorized, "approve", signer)
			if allowed {
				permission.everGranted.Store(true)
			}
			if err == nil && permission.granted.Swap(allowed) && !allowed && !p.dryRun {
				p.log.Info().Str("signer", signer).Msg("no permission to approve for signer; skipping its CSRs")
			}
			return err
		})
	}
	group.Go(func() error {
		allowed, err := p.client.CanProxyNodes(ctx)
		if err == nil {
			p.mayProxy.Store(allowed)
		}
		return err
	})
	return group.Wait()
}
