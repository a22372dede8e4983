package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/countersign/countersign/events"
)

// GetJSON gets and decodes an API path whose type is not in the scheme.
func GetJSON[T any](ctx context.Context, c *Client, path ...string) (value T, _ error) {
	body, err := c.REST().Get().AbsPath(path...).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &value)
	}
	return value, err
}

// DetectPlatform detects the Kubernetes distribution from the API server's version, certificate and API groups, which
// any user can read and no kubelet can modify.
func (c *Client) DetectPlatform(ctx context.Context) (events.Platform, error) {
	version, err := GetJSON[struct{ GitVersion string }](ctx, c, "/version")
	switch {
	case err != nil:
		return "", fmt.Errorf("get /version from the API server: %w", err)
	case strings.Contains(version.GitVersion, "-gke."):
		return events.GKE, nil
	case strings.Contains(version.GitVersion, "-eks-"):
		return events.EKS, nil
	case c.hasServerNameUnder("azmk8s.io"):
		return events.AKS, nil
	}
	if _, err = GetJSON[struct{}](ctx, c, "/apis/config.openshift.io"); apierrors.IsNotFound(err) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("get API group config.openshift.io: %w", err)
	}
	return events.OKD, nil
}
