package admission

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	certv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
)

// buildWebhooks returns the desired entries of the ValidatingWebhookConfiguration.
//
// When a fail-closed webhook can't be called, the API server returns its URL to the requester, so that URL must not
// contain the secret token. With FailClosed, each route therefore has two entries that apply the same rules: a
// fail-closed one with a derived token, and a fail-open one with the secret token, whose reviews are recorded.
func (w *Webhook) buildWebhooks(
	caBundle []byte, registered []registrationv1.ValidatingWebhook,
) []registrationv1.ValidatingWebhook {
	tokens := newPathTokens(w.secret[tokenKey])
	var failClosed, failOpen []registrationv1.ValidatingWebhook
	for _, route := range w.server.routes {
		name := strings.TrimPrefix(route.Path, "/")
		if w.FailClosed {
			endpoint := w.buildClientConfig(route.Path+"/"+tokens.failClosed, caBundle)
			failClosed = append(failClosed, buildWebhook(name, route, endpoint, registrationv1.Fail))
			name = "record-" + strings.ToLower(string(route.Operation))
		}
		endpoint := w.buildClientConfig(route.Path+"/"+tokens.secret, caBundle)
		failOpen = append(failOpen, buildWebhook(name, route, endpoint, registrationv1.Ignore))
	}
	desired := slices.Concat(failClosed, failOpen)
	// AKS adds expressions to this selector, and restores them if they are removed. It has no effect on CSRs, which are
	// cluster-scoped.
	for i := range min(len(desired), len(registered)) {
		desired[i].NamespaceSelector = registered[i].NamespaceSelector
	}
	return desired
}

func (w *Webhook) buildClientConfig(path string, caBundle []byte) registrationv1.WebhookClientConfig {
	if w.URL != nil {
		return registrationv1.WebhookClientConfig{CABundle: caBundle, URL: new("https://" + w.URL.Host + path)}
	}
	return registrationv1.WebhookClientConfig{CABundle: caBundle, Service: &registrationv1.ServiceReference{
		Namespace: w.Namespace, Name: w.Name, Path: &path, Port: new(int32(443)),
	}}
}

// buildWebhook sets every field that the API server would default, so that any difference from it is drift.
func buildWebhook(
	name string, route Route, endpoint registrationv1.WebhookClientConfig, policy registrationv1.FailurePolicyType,
) registrationv1.ValidatingWebhook {
	return registrationv1.ValidatingWebhook{
		Name: name + ".csr.countersign.internal", ClientConfig: endpoint,
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{route.Operation},
			APIGroups:  []string{certv1.GroupName}, APIVersions: []string{"v1"},
			Resources: []string{route.Resource}, Scope: new(registrationv1.ClusterScope),
		}},
		MatchConditions: route.Conditions, MatchPolicy: new(registrationv1.Equivalent),
		NamespaceSelector: &metav1.LabelSelector{}, ObjectSelector: &metav1.LabelSelector{},
		FailurePolicy: &policy, TimeoutSeconds: new(int32(reviewSeconds)),
		SideEffects: new(registrationv1.SideEffectClassNoneOnDryRun), AdmissionReviewVersions: []string{"v1"},
	}
}

const strictAnnotation = "countersign.internal/strict"

// IsStrict reports whether c registers a strict webhook, which rejects the approval of a CSR that the rules would hold.
func IsStrict(c *registrationv1.ValidatingWebhookConfiguration) bool {
	return c.Annotations[strictAnnotation] == "true" && len(c.Webhooks) > 0
}

// syncRegistration creates or reconciles the ValidatingWebhookConfiguration. After a CA rotation, the bundle includes
// the previous CA, because another replica may still serve a certificate that it signed.
func (w *Webhook) syncRegistration(ctx context.Context) (registered bool, _ error) {
	api := w.Client.Webhooks()
	actual, err := api.Get(ctx, w.Name, metav1.GetOptions{})
	if w.missingConfig.shouldCreate(err) {
		empty := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: w.newObjectMeta()}
		actual, err = kube.ApplyObject(ctx, api, empty, kube.FieldManager)
	}
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	ca := w.secret[caCertKey]
	bundle := slices.Concat(bytes.TrimSpace(ca), []byte("\n"), w.previousCA)
	// A replica that started after the rotation has only the new CA. Accepting both bundles prevents an update loop.
	for _, acceptable := range [][]byte{bundle, bundle[:len(bundle)-len(w.previousCA)]} {
		if equality.Semantic.DeepEqual(actual.Webhooks, w.buildWebhooks(acceptable, actual.Webhooks)) &&
			IsStrict(actual) == w.Strict {
			return true, nil
		}
	}
	actual.Webhooks = w.buildWebhooks(bundle, actual.Webhooks)
	metav1.SetMetaDataAnnotation(&actual.ObjectMeta, strictAnnotation, strconv.FormatBool(w.Strict))
	if _, err = api.Update(ctx, actual, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
		return true, nil // another replica updated it concurrently
	} else if err == nil {
		w.Log.Info().Str("name", w.Name).Msg("registered the webhook")
	}
	return err == nil, err
}
