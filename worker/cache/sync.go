package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// ErrStale means that the API server has a newer version of an object than the Cache.
var ErrStale = errors.New("cache is stale: its resourceVersion is behind the API server's")

// versionTimeout is how long to wait for a resourceVersion before checking with the API server that it exists.
const versionTimeout = 200 * time.Millisecond

// WaitForObservation returns once the Cache has reached the resourceVersions in o. After versionTimeout it reads the
// object from the API server: if that matches the Cache, the version in o is forged or was rolled back. Otherwise it
// returns ErrStale.
func (c *Cache) WaitForObservation(ctx context.Context, o *events.Observation) error {
	if err := c.Err(); err != nil {
		return err
	}
	if !c.informers.Nodes.WaitForVersion(o.Node.Version, versionTimeout) {
		if _, err := c.Nodes.GetConsistent(ctx, o.Node.Name); err != nil {
			return err
		}
	}
	if o.IsNodeEvent() {
		return nil
	}
	c.informers.CSRs.WaitForVersion(o.CSR.Version, versionTimeout)
	if cached := c.CSRs.Get(o.CSR.UID); cached != nil && cached.Version >= o.CSR.Version {
		return nil
	}
	live, err := c.CSRs.GetLive(ctx, o.CSR.Name, o.CSR.UID)
	if err != nil || live == nil {
		return err
	}
	if cached := c.CSRs.Get(o.CSR.UID); cached == nil || cached.Version < live.Version {
		return ErrStale
	}
	return nil
}

// GetLive reads a CSR from the API server. It returns nil if no CSR has both name, which may be truncated, and uid.
func (x *CSRs) GetLive(ctx context.Context, name, uid string) (*kube.CSR, error) {
	csr, err := x.client.CSRs().GetByUID(ctx, name, types.UID(uid))
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("get CSR %q: %w", events.TruncateName(name), err)
	}
	return kube.TrimCSR(csr), nil
}

// GetConsistent returns the cached Node, or nil if there is none, after confirming that it matches the API server's
// state. Otherwise it returns ErrStale.
func (x *Nodes) GetConsistent(ctx context.Context, name string) (*kube.Node, error) {
	live, err := x.client.Nodes().Get(ctx, name, metav1.GetOptions{})
	switch cached := x.Get(name); {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("get Node %q: %w", name, err)
	case err != nil && cached == nil, err == nil && cached != nil && cached.Equal(kube.TrimNode(live)):
		return cached, nil
	}
	return nil, ErrStale
}
