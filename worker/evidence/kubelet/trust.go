package kubelet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/evidence/network"
)

// RootCAConfigMap is the ConfigMap in which kube-controller-manager publishes the cluster's CA bundle. The ConfigMap
// extension-apiserver-authentication is unsuitable: the API server retains a removed CA there until it expires.
const RootCAConfigMap = "kube-root-ca.crt"

// trustRetryInterval is the minimum interval between two reads of the bundles.
const trustRetryInterval = time.Second

// Trust lists the CAs that the cluster trusts: those in RootCAConfigMap, and a separately configured kubelet CA. Only
// reports read it. No decision does, so it compares key identifiers and verifies no signature.
type Trust struct {
	ca *CA

	mu       sync.Mutex
	keyIDs   []string
	err      error
	loadedAt time.Time
}

// NewTrust returns the Trust of the cluster whose kubelet CA is ca.
func NewTrust(ca *CA) *Trust { return &Trust{ca: ca} }

// ListKeyIDs returns the key identifiers of the trusted CAs. With an error it returns the last known ones, or nil.
func (t *Trust) ListKeyIDs(ctx context.Context) ([]string, error) { return t.loadKeyIDs(ctx, caTTL) }

// HasKeyID reports whether the CA with keyID is trusted. A cache miss reloads the bundles, because the CA may be new.
func (t *Trust) HasKeyID(ctx context.Context, keyID string) (bool, error) {
	keyIDs, err := t.ListKeyIDs(ctx)
	if !slices.Contains(keyIDs, keyID) {
		keyIDs, err = t.loadKeyIDs(ctx, trustRetryInterval)
	}
	return slices.Contains(keyIDs, keyID), err
}

func (t *Trust) loadKeyIDs(ctx context.Context, maxAge time.Duration) ([]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		maxAge = trustRetryInterval
	}
	if time.Since(t.loadedAt) >= maxAge {
		var keyIDs []string
		if keyIDs, t.err = t.readKeyIDs(ctx); t.err == nil {
			t.keyIDs = keyIDs
		}
		t.loadedAt = time.Now()
	}
	return t.keyIDs, t.err
}

// readKeyIDs uses the kubeconfig's CA in a cluster that does not publish RootCAConfigMap.
func (t *Trust) readKeyIDs(ctx context.Context) (keyIDs []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*network.DialTimeout)
	defer cancel()
	var bundle []byte
	configMap, err := t.ca.client.ConfigMaps(metav1.NamespaceSystem).Get(ctx, RootCAConfigMap, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("get ConfigMap %s/%s: %w", metav1.NamespaceSystem, RootCAConfigMap, err)
	} else if err == nil {
		bundle = []byte(configMap.Data["ca.crt"] + "\n")
	}
	if bundle == nil || t.ca.getBundleName() != "" {
		kubeletBundle, err := t.ca.readBundle(ctx)
		if err != nil {
			return nil, fmt.Errorf("load kubelet CA: %w", err)
		}
		bundle = append(bundle, kubeletBundle...)
	}
	if len(bundle) == 0 {
		return nil, nil
	}
	roots, err := cert.ParseCertsPEM(bundle)
	if err != nil {
		return nil, fmt.Errorf("parse the cluster's CA bundle: %w", err)
	}
	for _, root := range roots {
		if len(root.SubjectKeyId) > 0 {
			keyIDs = append(keyIDs, events.FormatKeyID(root.SubjectKeyId))
		}
	}
	return keyIDs, nil
}
