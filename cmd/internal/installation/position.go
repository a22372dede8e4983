package installation

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
)

// positionKey is the ConfigMap's key for a reader's cursor.
const positionKey = "position.json"

// LoadCursor resumes from a ConfigMap, which need not exist yet. Unlike a file, it survives the loss of the pod.
func LoadCursor(ctx context.Context, client *kube.Client, namespace, name string) (*record.Cursor, error) {
	api := client.ConfigMaps(namespace)
	location := "ConfigMap " + namespace + "/" + name
	existing, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("get %s: %w", location, client.WrapError(err))
	}
	return record.ResumeCursor(location, []byte(existing.Data[positionKey]), func(text []byte) error {
		// Ignore the cancellation of ctx, because the final position is saved during shutdown.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		desired := &corev1.ConfigMap{Name: name,
			Data: map[string]string{positionKey: string(text)}}
		if _, err := kube.ApplyObject(ctx, api.Client, desired, kube.FieldManager); err != nil {
			return fmt.Errorf("update %s: %w", location, err)
		}
		return nil
	})
}
