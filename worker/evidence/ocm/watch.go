package ocm

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/background"
)

// watchedCluster is a ManagedCluster as the informer caches it.
type watchedCluster struct {
	kube.Meta
	facts events.ManagedCluster
}

func trimCluster(object *unstructured.Unstructured) *watchedCluster {
	var cluster ManagedCluster
	// Gather reports an object that does not decode.
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &cluster)
	identity := metav1.ObjectMeta{
		Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(),
	}
	return &watchedCluster{Meta: kube.Meta{ObjectMeta: identity}, facts: cluster.toFacts()}
}

// Watch starts an informer in tasks that calls onChange with the name of each ManagedCluster that is listed or created,
// or whose facts change. It does not wait for the informer: no decision reads its cache, so a failing watch only delays
// a held CSR until its next periodic decision.
func Watch(tasks *background.Group, client *kube.Client, onChange func(name string)) error {
	dynamicClient, err := dynamic.NewForConfig(client.Config)
	if err != nil {
		return fmt.Errorf("create client for ManagedClusters: %w", err)
	}
	informer := kube.NewInformer(resource.Resource, dynamicClient.Resource(resource), trimCluster)
	tasks.Go(informer.Run)
	tasks.Go(func(ctx context.Context) {
		// Subscribe fails only if ctx ends.
		_ = informer.Subscribe(ctx, func(change kube.Change[watchedCluster]) {
			if change.New != nil && (change.Old == nil || change.Old.facts != change.New.facts) {
				onChange(change.New.Name)
			}
		})
	})
	return nil
}
