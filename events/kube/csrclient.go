package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
)

// FieldManager is the field manager of Countersign's approvals.
const FieldManager = "countersign"

const (
	csrResource = "certificatesigningrequests"

	// maxNameBytes is the length at which events.Title truncates a name. The API server does not limit a CSR's name.
	maxNameBytes = 253
	// scanPageSize bounds the memory of a scan, in which each CSR can exceed 1 MiB.
	scanPageSize = 32
	// scanQueueTimeout limits how long a scan that waits for another one occupies its caller.
	scanQueueTimeout = 250 * time.Millisecond
)

type (
	csrObject = certv1.CertificateSigningRequest
	csrList   = certv1.CertificateSigningRequestList
)

// truncateName replaces a name longer than maxNameBytes with PREFIX/UID. The result is unique, has the same
// events.Title as name, and can't collide with an actual name, in which the API server forbids a slash.
func truncateName(name string, uid types.UID) string {
	if len(name) <= maxNameBytes {
		return name
	}
	return name[:maxNameBytes] + "/" + string(uid)
}

func isTruncatedName(name string) bool { return len(name) > maxNameBytes && name[maxNameBytes] == '/' }

// CSRClient is the typed client for CertificateSigningRequests.
type CSRClient struct {
	*gentype.ClientWithList[*csrObject, *csrList]
	scans chan struct{}
}

// Get returns the CSR with this name, which may be the truncated name of a cached CSR. The result has its full name.
func (c CSRClient) Get(ctx context.Context, name string, options metav1.GetOptions) (*csrObject, error) {
	if isTruncatedName(name) {
		return c.scanForUID(ctx, types.UID(name[maxNameBytes+1:]))
	}
	return c.ClientWithList.Get(ctx, name, options)
}

// GetByUID returns the CSR with both name and uid. name may also be truncated as in the cache, or as in a message or an
// outcome.
func (c CSRClient) GetByUID(ctx context.Context, name string, uid types.UID) (*csrObject, error) {
	if isTruncatedName(name) || strings.HasSuffix(name, "…") {
		return c.scanForUID(ctx, uid)
	}
	csr, err := c.ClientWithList.Get(ctx, name, metav1.GetOptions{})
	if err == nil && csr.UID != uid {
		return nil, apierrors.NewNotFound(certv1.Resource(csrResource), name)
	}
	return csr, err
}

// scanForUID lists CSRs until it finds the one with uid, because the API has no lookup by UID. Only one scan runs at a
// time, and the others fail with a retryable error, so a flood of long names can't block other work.
func (c CSRClient) scanForUID(ctx context.Context, uid types.UID) (*csrObject, error) {
	select {
	case c.scans <- struct{}{}:
		defer func() { <-c.scans }()
	case <-time.After(scanQueueTimeout):
		return nil, fmt.Errorf("get CSR with UID %q: another lookup of a name over %d bytes is in progress", uid,
			maxNameBytes)
	}
	for options := (metav1.ListOptions{Limit: scanPageSize}); ; {
		page, err := c.List(ctx, options)
		if err != nil {
			return nil, fmt.Errorf("list CSRs to find UID %q: %w", uid, err)
		}
		for _, csr := range page.Items {
			if csr.UID == uid {
				return &csr, nil
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil, apierrors.NewNotFound(certv1.Resource(csrResource), string(uid))
		}
	}
}

// UpdateApproval sets a CSR's conditions. The API server returns a conflict unless the UID and the resourceVersion in
// csr are current.
func (c *Client) UpdateApproval(ctx context.Context, csr *certv1.CertificateSigningRequest) error {
	return c.groups[certv1.GroupName].Put().Resource(csrResource).Name(csr.Name).SubResource("approval").
		Param("fieldManager", FieldManager).Body(csr).Do(ctx).Error()
}
