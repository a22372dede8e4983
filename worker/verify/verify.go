// Package verify probes a node or a managed cluster to verify that it works with its new certificate.
package verify

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
	"github.com/countersign/countersign/worker/evaluate"
	"github.com/countersign/countersign/worker/evidence/lease"
	"github.com/countersign/countersign/worker/policy"
)

// Mode selects the probe for serving certificates.
type Mode string

// Auto uses TLS, and falls back to Proxy for an unreachable node if MayProxy is true.
const (
	Auto  Mode = "auto"
	TLS   Mode = "tls"
	Proxy Mode = "proxy"
)

// Checker probes kubelets and managed clusters.
type Checker struct {
	Client    *kube.Client
	Evaluator *evaluate.Evaluator
	Mode      Mode
	MayProxy  func() bool
}

// Result is the result of one verification attempt.
type Result struct {
	Probe   events.Probe
	Failure error // nil if the node passed
	Ready   bool
	NodeUID string
}

// Check makes one verification attempt. An error means that the probe could not run, and is no evidence about the node.
func (c *Checker) Check(ctx context.Context, csr *kube.CSR, issued *x509.Certificate) (Result, error) {
	result := Result{Probe: policy.LookupKind(cache.ClassifyCSR(csr)).Probe}
	if csr.Holder.Cluster != "" && result.Probe == events.ProbeHeartbeat {
		err := c.probeCluster(ctx, csr, &result)
		return result, err
	}
	if result.Probe == events.ProbeTLS && c.Mode == Proxy {
		result.Probe = events.ProbeProxy
	}
	node := c.Evaluator.Cache.Nodes.Get(csr.Holder.Node)
	if node == nil {
		result.Failure = fmt.Errorf("no Node %q is registered", csr.Holder.Node)
		return result, nil
	}
	result.Ready = node.IsReady()
	result.NodeUID = string(node.UID)
	var err error
	switch result.Probe {
	case events.ProbeHeartbeat:
		err = c.probeHeartbeat(ctx, csr, node, &result)
	case events.ProbeProxy:
		err = c.probeProxy(ctx, node, &result)
	case events.ProbeTLS:
		err = c.probeTLS(ctx, csr, node, issued, &result)
		if err == nil && errors.Is(result.Failure, ErrUnreachable) && c.Mode == Auto && c.MayProxy() {
			err = c.probeProxy(ctx, node, &result)
		}
	}
	return result, err
}

// probeHeartbeat passes if the kubelet made an API call after issuance. Both timestamps are the API server's, in
// seconds.
func (c *Checker) probeHeartbeat(ctx context.Context, csr *kube.CSR, node *kube.Node, result *Result) error {
	// A bootstrapping kubelet cannot register or create a serving CSR without the certificate, so either action counts
	// even within the same second as issuance. A rejoining kubelet already has a Node, and creates that CSR long before
	// its first Lease.
	isAfterIssuance := func(other *kube.CSR) bool { return !other.CreationTimestamp.Time.Before(csr.IssuedAt) }
	servingCSRs := c.Evaluator.Cache.CSRs.ListByIdentity(cache.NewNodeIdentity(node.Name, events.Serving))
	isFirstCredential := !policy.LookupKind(cache.ClassifyCSR(csr)).SelfRequested
	if isFirstCredential && (!node.CreationTimestamp.Time.Before(csr.IssuedAt) ||
		slices.ContainsFunc(servingCSRs, isAfterIssuance)) {
		return nil
	}
	switch heartbeat, err := lease.GetHeartbeat(ctx, c.Client, node.Name); {
	case err != nil:
		return err
	case heartbeat.ServerTime.IsZero():
		result.Failure = errors.New("the kubelet has no Lease")
	case !heartbeat.ServerTime.After(csr.IssuedAt):
		result.Failure = fmt.Errorf("the kubelet's last Lease renewal at %s precedes issuance",
			heartbeat.ServerTime.UTC().Format(time.RFC3339))
	}
	return nil
}

const proxyTimeout = 4 * time.Second

func (c *Checker) probeProxy(ctx context.Context, node *kube.Node, result *Result) error {
	result.Probe = events.ProbeProxy
	result.Failure = nil
	probeCtx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	status, body, err := c.Client.GetKubeletPath(probeCtx, node.Name, "healthz")
	switch {
	case err != nil && probeCtx.Err() != nil && c.Evaluator.Cache.Err() == nil:
		result.Failure = fmt.Errorf("request through the API server proxy timed out after %s", proxyTimeout)
	case err != nil:
		return fmt.Errorf("get /healthz of Node %q through the API server proxy: %w", node.Name, err)
	case status != http.StatusOK:
		response := metav1.Status{Message: string(body)}
		_ = json.Unmarshal(body, &response) // the API server returns a Status, and the kubelet plain text
		result.Failure = fmt.Errorf("status %d through the API server: %s", status,
			events.Truncate(response.Message, 512))
	}
	return nil
}
