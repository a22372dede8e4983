package admission

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
)

// missingTracker counts the consecutive syncs at which an object was not found. A deleted object is recreated only at
// the second sync, by which time an uninstall has also revoked the permission to create it.
type missingTracker struct {
	existed       bool
	notFoundCount int
}

func (a *missingTracker) shouldCreate(err error) bool {
	if !apierrors.IsNotFound(err) {
		*a = missingTracker{existed: a.existed || err == nil}
		return false
	}
	a.notFoundCount++
	return !a.existed || a.notFoundCount > 1
}

// syncSecret creates or renews the Secret if necessary, and returns its data. If replicas write concurrently, one
// succeeds, and the others get a conflict and read the Secret again.
func (w *Webhook) syncSecret(ctx context.Context) (secretData, error) {
	secrets := w.Client.Secrets(w.Namespace)
	secret, err := secrets.Get(ctx, w.Name, metav1.GetOptions{})
	create := w.missingSecret.shouldCreate(err)
	if apierrors.IsNotFound(err) && !create {
		return w.secret, nil
	} else if err != nil && !create {
		return nil, err
	}
	// A deleted Secret is restored with the same data, so that the API server continues to trust every replica.
	current := w.secret
	changed := true
	leaf := &x509.Certificate{}
	if !create && len(secret.Data) > 0 {
		current = secret.Data
		changed = false
	}
	if len(current) > 0 {
		serving, err := current.loadServingCertificate()
		if err != nil {
			return nil, err
		}
		leaf = serving.Leaf
	}
	// If renewal fails, the current certificate is still served.
	var renewalErr error
	if len(current) == 0 || needsRenewal(leaf) || leaf.VerifyHostname(w.getHost()) != nil {
		var next secretData
		next, renewalErr = current.renewCertificate(w.getHost(), leaf, w.CertLifetime)
		if renewalErr == nil {
			current = next
			changed = true
		} else if len(current) == 0 {
			return nil, renewalErr
		}
	}
	if len(current[tokenKey]) == 0 {
		current = maps.Clone(current)
		changed = true
		current[tokenKey] = w.secret[tokenKey]
		if current[tokenKey] == nil {
			current[tokenKey] = []byte(strings.ToLower(rand.Text()))
		}
	}

	switch {
	case create:
		secret, err = kube.ApplyObject(ctx, secrets,
			&corev1.Secret{ObjectMeta: w.newObjectMeta(), Type: corev1.SecretTypeOpaque, Data: current},
			kube.NewUniqueFieldManager())
	case changed:
		secret.Data = current
		secret, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return w.syncSecret(ctx)
	} else if err != nil {
		return nil, fmt.Errorf("write Secret data: %w", err)
	}
	return secret.Data, renewalErr
}

func (w *Webhook) newObjectMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: w.Name, Labels: w.Labels}
}
