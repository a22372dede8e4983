// Package rbac reconciles a cluster's service accounts, roles, bindings and strict admission policy with those that
// package deploy defines.
package rbac

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
)

// helmFieldManager is the field manager with which Helm 4 applies a release's objects.
const helmFieldManager = "helm"

// Action is the operation that reconciliation performs on an object.
type Action string

// The values of Action.
const (
	Create    Action = "create"
	Update    Action = "update"
	Unchanged Action = "unchanged"
)

// Change is the difference between the current and the desired state of one object.
type Change struct {
	Object string   `json:"object"`
	Action Action   `json:"action"`
	Diff   []string `json:"diff,omitempty"` // each line starts with + or -

	current deploy.Object
	desired deploy.Object
	removed []string // the rules, role reference and subjects that only current has
}

// PlanChanges compares objects with the cluster, and modifies nothing. It returns an error if one of the objects
// exists without deploy.OwnerLabel.
func PlanChanges(ctx context.Context, client *kube.Client, objects []deploy.Object) ([]Change, error) {
	var changes []Change
	var ownershipErrors []error
	for _, desired := range objects {
		change, err := planChange(ctx, client, desired)
		if err != nil {
			return nil, err
		}
		if change.Action != Create && change.current.Metadata.Labels[deploy.OwnerLabel] != deploy.Owner {
			ownershipErrors = append(ownershipErrors, fmt.Errorf("%s exists without the label %s=%s, so no "+
				"object was modified", change.Object, deploy.OwnerLabel, deploy.Owner))
		}
		changes = append(changes, change)
	}
	return changes, errors.Join(ownershipErrors...)
}

// ReconcileObjects creates or updates objects in the cluster. It modifies nothing if PlanChanges fails, or if a change
// would remove a grant from an object that Helm manages.
func ReconcileObjects(ctx context.Context, client *kube.Client, objects []deploy.Object) ([]Change, error) {
	changes, err := PlanChanges(ctx, client, objects)
	for _, change := range changes {
		if change.isManagedByHelm() && len(change.removed) > 0 {
			err = errors.Join(err, fmt.Errorf("%s is managed by Helm, and the update would remove %s: run helm "+
				"upgrade, or pass the flags that match the chart's values", change.Object, change.removed[0]))
		}
	}
	if err != nil {
		return changes, err
	}
	asHelm := slices.ContainsFunc(changes, Change.isManagedByHelm)
	for _, change := range changes {
		if err := change.writeObject(ctx, client.REST(), asHelm); err != nil {
			return changes, fmt.Errorf("%s %s: %w", change.Action, change.Object, err)
		}
	}
	return changes, nil
}

func planChange(ctx context.Context, client *kube.Client, desired deploy.Object) (Change, error) {
	change := Change{Object: desired.String(), Action: Update, desired: desired}
	body, err := setCollectionPath(client.REST().Get(), desired).Suffix(desired.Metadata.Name).DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		change.Action = Create
	} else if err != nil {
		return Change{}, fmt.Errorf("get %s: %w", change.Object, client.WrapError(err))
	} else if err := json.Unmarshal(body, &change.current); err != nil {
		return Change{}, fmt.Errorf("decode %s: %w", change.Object, err)
	}
	change.removed = subtractLines(change.current.FormatGrants(), desired.FormatGrants())
	for _, line := range change.removed {
		change.Diff = append(change.Diff, "- "+line)
	}
	for _, line := range subtractLines(desired.FormatGrants(), change.current.FormatGrants()) {
		change.Diff = append(change.Diff, "+ "+line)
	}
	if change.Action == Update && len(change.Diff) == 0 {
		change.Action = Unchanged
	}
	return change, nil
}

func (c Change) isManagedByHelm() bool {
	return c.current.Metadata.Labels["app.kubernetes.io/managed-by"] == "Helm"
}

// writeObject performs c.Action. Each update is conditional on the resourceVersion that the plan read, so a concurrent
// modification causes a conflict error.
//
// If asHelm is true, it applies the object as Helm's field manager. Helm 4 does not force conflicts, so an upgrade
// would fail on rules that another field manager owns. That includes a new object, which a later upgrade may adopt.
func (c Change) writeObject(ctx context.Context, api rest.Interface, asHelm bool) error {
	if c.Action == Unchanged {
		return nil
	}
	object := c.desired
	name := object.Metadata.Name
	isUpdate := c.Action == Update
	if isUpdate && c.current.RoleRef != object.RoleRef {
		// roleRef is immutable, so the binding is deleted and created again.
		request := setCollectionPath(api.Delete(), object).Suffix(name).SetHeader("Content-Type", "application/json")
		options := metav1.NewRVDeletionPrecondition(c.current.Metadata.ResourceVersion)
		if err := sendJSON(ctx, request, options); err != nil {
			return err
		}
		isUpdate = false
	}
	if isUpdate {
		// This includes the resourceVersion, and the labels and annotations that an apply would otherwise remove.
		object.Metadata = c.current.Metadata
	}
	var request *rest.Request
	switch {
	case asHelm:
		request = setCollectionPath(api.Patch(types.ApplyPatchType), object).Suffix(name).
			Param("fieldManager", helmFieldManager).Param("force", strconv.FormatBool(isUpdate))
	case isUpdate && object.Spec != (deploy.AdmissionSpec{}): // a merge patch would keep fields that weaken the policy
		request = setCollectionPath(api.Put(), object).Suffix(name).SetHeader("Content-Type", "application/json")
	case isUpdate:
		request = setCollectionPath(api.Patch(types.MergePatchType), object).Suffix(name)
	default:
		request = setCollectionPath(api.Post(), object).SetHeader("Content-Type", "application/json")
	}
	return sendJSON(ctx, request, object)
}

func sendJSON[T any](ctx context.Context, request *rest.Request, value T) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return request.Body(body).Do(ctx).Error()
}

// setCollectionPath sets the path of request to the collection that contains object.
func setCollectionPath(request *rest.Request, object deploy.Object) *rest.Request {
	prefix := "/api"
	if strings.Contains(object.APIVersion, "/") {
		prefix = "/apis"
	}
	prefix = path.Join(prefix, object.APIVersion)
	if object.Metadata.Namespace != "" {
		prefix = path.Join(prefix, "namespaces", object.Metadata.Namespace)
	}
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return request.AbsPath(prefix, resource.Resource).SetHeader("Accept", "application/json")
}

// subtractLines returns the elements of lines that are not in excluded.
func subtractLines(lines, excluded []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(excluded, line) })
}
