// Package machine gathers evidence from Cluster API and OpenShift Machines.
package machine

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/background"
	"github.com/countersign/countersign/worker/evidence"
	"github.com/countersign/countersign/worker/policy"
)

// Source indexes the cluster's Machines by node name and by address.
type Source struct {
	informer *kube.Informer[machine]

	mu                sync.RWMutex
	byNode, byAddress machineIndex
}

// Watch starts an informer in tasks for the Machines that config selects, and returns once it has synced or ctx ends.
// onChange is called with each node whose Machine is added or updated.
func Watch(
	ctx context.Context, tasks *background.Group, client *kube.Client, config policy.MachineSource,
	onChange func(string),
) (*Source, error) {
	s := &Source{byNode: machineIndex{}, byAddress: machineIndex{}}
	resource, err := discoverResource(ctx, client, config)
	if err != nil {
		return nil, err
	}
	s.informer = kube.NewInformer("machines", resource, func(object *unstructured.Unstructured) *machine {
		return trimMachine(object, config.ClusterName)
	})
	tasks.Go(s.informer.Run)
	return s, s.informer.Subscribe(ctx, func(change kube.Change[machine]) {
		s.applyChange(change)
		if !change.Initial && change.New != nil &&
			(change.Old == nil || !reflect.DeepEqual(change.Old.facts, change.New.facts)) {
			for _, node := range change.New.nodes {
				onChange(node)
			}
		}
	})
}

// discoverResource returns a client for the first API version that serves Machines, which may not be the group's
// preferred version.
func discoverResource(
	ctx context.Context, client *kube.Client, source policy.MachineSource,
) (resource dynamic.ResourceInterface, _ error) {
	group, err := kube.GetJSON[metav1.APIGroup](ctx, client, "/apis", source.APIGroup)
	if err != nil {
		return nil, fmt.Errorf("discover API group %s at %s, which the policy requires: %w",
			source.APIGroup, client.Config.Host, client.WrapError(err))
	}
	dynamicClient, err := dynamic.NewForConfig(client.Config)
	if err != nil {
		return nil, err
	}
	for _, version := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
		resource = dynamicClient.Resource(schema.GroupVersionResource{
			Group: source.APIGroup, Version: version.Version, Resource: "machines",
		}).Namespace(source.Namespace)
		if _, err = resource.List(ctx, metav1.ListOptions{Limit: 1}); !apierrors.IsNotFound(err) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the policy requires {apiGroups: [%s], resources: [machines], verbs: [list, watch]} "+
			"in namespace %s: %w", source.APIGroup, source.Namespace, err)
	}
	return resource, nil
}

// Gather implements evidence.Source. It sets q.Facts.Machines, and OnMachine for each of q.Facts.Claims.
func (s *Source) Gather(_ context.Context, q *evidence.Query) error {
	if q.NodeName() == "" || !q.HasRule("NoMachine") && !q.HasRule("NodeNotExpected") {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	machines := &events.Machines{}
	for _, m := range s.byNode[q.NodeName()] {
		machines.Found = append(machines.Found, m.facts)
	}
	slices.SortFunc(machines.Found, func(a, b events.Machine) int { return cmp.Compare(a.Name, b.Name) })
	q.Facts.Machines = machines
	for i := range q.Facts.Claims {
		claim := &q.Facts.Claims[i]
		claim.OnMachine = new(slices.ContainsFunc(s.byNode[claim.Node], func(m *machine) bool {
			return slices.Contains(m.facts.Addresses, claim.Name)
		}))
	}
	return s.informer.Err()
}

// AnnotateProbes sets OnOtherMachine on each probe result whose address belongs to another node's Machine.
func (s *Source) AnnotateProbes(_ context.Context, q *evidence.Query) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i := range q.Facts.Proof.ProbeResults {
		result := &q.Facts.Proof.ProbeResults[i]
		result.OnOtherMachine = slices.ContainsFunc(s.byAddress[result.Address], func(m *machine) bool {
			return !slices.Contains(m.nodes, q.NodeName())
		})
	}
	return nil
}

func (s *Source) applyChange(change kube.Change[machine]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := change.Old; m != nil {
		s.byNode.removeMachine(m.nodes, m)
		s.byAddress.removeMachine(m.facts.Addresses, m)
	}
	if m := change.New; m != nil {
		s.byNode.addMachine(m.nodes, m)
		s.byAddress.addMachine(m.facts.Addresses, m)
	}
}

type machineIndex map[string][]*machine

func (x machineIndex) addMachine(keys []string, m *machine) {
	for _, key := range keys {
		x[key] = append(x[key], m)
	}
}

func (x machineIndex) removeMachine(keys []string, m *machine) {
	for _, key := range keys {
		x[key] = slices.DeleteFunc(x[key], func(other *machine) bool { return other.Name == m.Name })
		if len(x[key]) == 0 {
			delete(x, key)
		}
	}
}
