package approve

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/cache"
)

// Targets holds the nodes and CSRs that the command line specifies.
type Targets struct {
	Nodes    []string
	Requests []*kube.CSR
	// ambiguousNames can refer to a Node or a CSR. ResolveNames moves each to Nodes or Requests.
	ambiguousNames []string
	csrNames       []string
}

var csrResourceNames = []string{
	"csr", "certificatesigningrequest", "certificatesigningrequests", "certificatesigningrequest.certificates.k8s.io",
}

// ParseTargets classifies args as node names, CSR names or ambiguous names, without contacting the cluster.
func ParseTargets(args []string) (t Targets, _ error) {
	for _, arg := range args {
		if resource, name, _ := strings.Cut(arg, "/"); name != "" &&
			slices.Contains(csrResourceNames, strings.ToLower(resource)) {
			t.csrNames = append(t.csrNames, name)
			continue
		}
		for _, entry := range splitEntries(arg) {
			// A kubelet's bootstrap CSR has a base64 digest in its name, which is not valid in a Node name.
			if strings.HasPrefix(entry, "node-csr-") {
				t.csrNames = append(t.csrNames, entry)
				continue
			}
			name, err := parseName(entry)
			if err != nil {
				return t, err
			} else if strings.Contains(entry, "/") {
				t.Nodes = append(t.Nodes, name)
			} else {
				t.ambiguousNames = append(t.ambiguousNames, name)
			}
		}
	}
	return t, nil
}

// IsEmpty reports whether no target is specified.
func (t *Targets) IsEmpty() bool { return len(t.Nodes)+len(t.ambiguousNames)+len(t.csrNames) == 0 }

// ResolveNames gets the named CSRs, and resolves each ambiguous name to a node or a CSR. hasOverride is true if
// --override is set.
func (t *Targets) ResolveNames(ctx context.Context, client *kube.Client, hasOverride bool) error {
	for _, name := range t.csrNames {
		csr, err := getCSR(ctx, client, name)
		if err != nil {
			return err
		} else if csr == nil {
			return fmt.Errorf("CSR %q not found", name)
		}
		t.Requests = append(t.Requests, csr)
	}
	requests := make([]*kube.CSR, len(t.ambiguousNames))
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range t.ambiguousNames {
		group.Go(func() (err error) {
			requests[i], err = resolveName(ctx, client, name, hasOverride)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, csr := range requests {
		if csr == nil {
			t.Nodes = append(t.Nodes, t.ambiguousNames[i])
		} else {
			t.Requests = append(t.Requests, csr)
		}
	}
	if len(t.Nodes) > 0 && len(t.Requests) > 0 {
		return fmt.Errorf("cannot combine node %q and CSR %q: specify only nodes or only CSRs",
			t.Nodes[0], t.Requests[0].TruncatedName())
	}
	return nil
}

// kindsAffectedByNaming are the kinds whose rules are weaker for a node whose name an operator has passed
// to the command.
var kindsAffectedByNaming = []events.Kind{events.Bootstrap, events.Recovery}

// resolveName returns the CSR that an ambiguous name refers to, or nil if it refers to a node. A requester chooses the
// CSR's name and could use the name of a node that is about to be approved. A CSR without the kubelet's "csr-" prefix
// is therefore rejected if selecting it would grant more than the service does: an override or a bootstrap approval.
func resolveName(ctx context.Context, client *kube.Client, name string, hasOverride bool) (*kube.CSR, error) {
	hasGeneratedName := strings.HasPrefix(name, "csr-")
	csr, err := getCSR(ctx, client, name)
	if err != nil || csr == nil && !hasGeneratedName || csr != nil && csr.Holder.Node == name {
		return nil, err
	}
	if _, err := client.Nodes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return nil, client.WrapError(err)
	}
	switch {
	case csr == nil:
		return nil, fmt.Errorf("CSR or Node %q not found: use node/%s for a node that has not joined",
			name, name)
	case !hasGeneratedName && (hasOverride || slices.Contains(kindsAffectedByNaming, cache.ClassifyCSR(csr))):
		return nil, fmt.Errorf("ambiguous name %q matches a CSR for %s: use node/%s or csr/%s",
			name, csr.Holder, name, name)
	}
	return csr, nil
}

func getCSR(ctx context.Context, client *kube.Client, name string) (*kube.CSR, error) {
	csr, err := client.CSRs().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, client.WrapError(err)
	}
	return kube.TrimCSR(csr), nil
}
