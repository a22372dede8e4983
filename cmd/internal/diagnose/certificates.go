package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/cmd/internal/block"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/evidence/kubelet"
)

// CertificateQuery selects the certificates of a CertificateReport. The zero value selects the current certificates of
// every Node and managed cluster.
type CertificateQuery struct {
	// Nodes and Selector, a label selector, restrict the report to those nodes.
	Nodes    []string
	Selector string
	// All adds the valid certificates that are not in use, including those of deleted Nodes.
	All bool
	// Refresh forces a handshake with every kubelet, even with more than maxRefreshedNodes.
	Refresh bool
	// OnProgress, if set, is called after each handshake.
	OnProgress func(done, total int)
}

// CertificateReport lists the certificates of nodes and managed clusters, and the sources of that data.
type CertificateReport struct {
	certificates.Report
	// Direct holds the results of this command's handshakes, and Service the service's latest checks, by node name.
	Direct, Service map[string]*events.KubeletCheck
	// FromService is the number of nodes whose rows use the service's check because the direct handshake failed.
	FromService int
	// ReusedCount is the number of nodes whose rows use the service's check, with no direct handshake.
	ReusedCount int
	// RecordErr is set if the record was unreadable or incomplete, and TrustErr if the CA bundle was unreadable.
	RecordErr, TrustErr error
	// Blocks is set by a caller that also calls ListBlocks.
	Blocks []block.Status
}

const (
	// maxCheckAge is the maximum age of a usable service check. It tolerates two missed hourly checks.
	maxCheckAge = 3 * time.Hour
	// maxReusedCheckAge is the maximum age of a service check that replaces a handshake. It tolerates no missed check.
	maxReusedCheckAge = 65 * time.Minute
	// maxRefreshedNodes is the number of Nodes up to which handshakes are cheap enough to always make them.
	maxRefreshedNodes = 500
)

// ListCertificates joins the record, the Nodes, the CA bundle and the certificate that each kubelet serves.
func (d *Diagnoser) ListCertificates(
	ctx context.Context, open OpenRecord, query CertificateQuery,
) (*CertificateReport, error) {
	isSelected, err := d.resolveSelection(ctx, &query)
	if err != nil {
		return nil, err
	}
	report := &CertificateReport{}
	snapshot := &certificates.Snapshot{
		Now: d.Client.Now(), Nodes: d.Cache.Nodes.List(), CSRs: d.Cache.CSRs.List(),
		IsUnrecordedExpected: func(node, serial string) bool {
			return report.RecordErr != nil || d.Cache.CSRs.WasRecentlyIssued(node, serial)
		},
	}
	snapshot.TrustedKeyIDs, report.TrustErr = kubelet.NewTrust(d.Evaluator.KubeletCA).ListKeyIDs(ctx)
	selected := slices.DeleteFunc(slices.Clone(snapshot.Nodes), func(n *kube.Node) bool { return !isSelected(n.Name) })
	holders := slices.DeleteFunc(snapshot.ListHolders(), func(h events.Holder) bool { return !isSelected(h.Node) })
	for _, name := range query.Nodes {
		if holder := (events.Holder{Node: name}); !slices.Contains(holders, holder) {
			holders = append(holders, holder)
		}
	}

	var inventory *certificates.Inventory
	var reading sync.WaitGroup
	reading.Go(func() { inventory, report.RecordErr = readInventory(ctx, open, &query, holders, snapshot) })
	probed := selected
	if !query.Refresh && len(selected) > maxRefreshedNodes {
		reading.Wait()
		probed = listNodesToProbe(selected, inventory.GetLastCheck)
	}
	report.Direct, err = probeKubelets(ctx, d, probed, query.OnProgress)
	reading.Wait()
	if err != nil {
		return nil, err
	}
	report.mergeChecks(inventory, selected)

	snapshot.Now = d.Client.Now()
	report.Report = inventory.BuildReport(snapshot)
	report.Rows = slices.DeleteFunc(report.Rows,
		func(r certificates.Row) bool { return !isSelected(r.Node) || r.Inactive && !query.All })
	certificates.SortRows(report.Rows)
	return report, nil
}

// resolveSelection returns a predicate on node names. The API server evaluates query.Selector, because the cache omits
// the labels that a kubelet can set.
func (d *Diagnoser) resolveSelection(ctx context.Context, query *CertificateQuery) (func(string) bool, error) {
	hasLabels := map[string]bool{}
	if query.Selector != "" {
		nodes, err := d.Client.Nodes().List(ctx, metav1.ListOptions{LabelSelector: query.Selector})
		if err != nil {
			return nil, fmt.Errorf("list Nodes with selector %q: %w", query.Selector, err)
		}
		for i := range nodes.Items {
			hasLabels[nodes.Items[i].Name] = true
		}
	}
	return func(name string) bool {
		return (len(query.Nodes) == 0 || slices.Contains(query.Nodes, name)) &&
			(query.Selector == "" || hasLabels[name])
	}, nil
}

// listNodesToProbe returns the nodes for which the service has no reusable check. A recent check is reusable if it
// found a signed certificate. One that timed out is slow to repeat, so it is reusable if the service reached most
// kubelets.
func listNodesToProbe(nodes []*kube.Node, getCheck func(node string) *events.KubeletCheck) []*kube.Node {
	states := map[string]events.ServedState{}
	signedCount := 0
	for _, node := range nodes {
		check := getCheck(node.Name)
		if check == nil || time.Since(check.Time) > maxReusedCheckAge ||
			check.Time.Before(node.CreationTimestamp.Time) {
			continue
		}
		if served := &check.Served; served.State == events.ServesSigned && served.SignedBy != (events.Issuer{}) {
			states[node.Name] = served.State
			signedCount++
		} else if served.State == events.ServesUnreachable {
			states[node.Name] = served.State
		}
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *kube.Node) bool {
		state := states[node.Name]
		return state == events.ServesSigned || state == events.ServesUnreachable && signedCount*2 > len(nodes)
	})
}

// mergeChecks adds the direct handshakes to inventory, except for nodes whose service check is more reliable.
func (r *CertificateReport) mergeChecks(inventory *certificates.Inventory, nodes []*kube.Node) {
	reachableCount := 0
	for _, check := range r.Direct {
		if check.Served.State != events.ServesUnreachable {
			reachableCount++
		}
	}
	r.Service = map[string]*events.KubeletCheck{}
	for _, node := range nodes {
		direct := r.Direct[node.Name]
		service := inventory.GetLastCheck(node.Name)
		r.Service[node.Name] = service
		switch {
		case direct == nil:
			r.ReusedCount++
		case direct.Served.State != events.ServesUnreachable || service == nil:
			inventory.AddCheck(direct)
		// If most kubelets are reachable, a failed handshake indicates a node problem. Otherwise this host probably has
		// no route to the nodes, so use the service's recent check.
		case reachableCount*2 < len(r.Direct) && node.IsReady() && time.Since(service.Time) < maxCheckAge:
			r.FromService++
		default:
			direct.Served.Error += fmt.Sprintf("; last observed by the service at %s: %s",
				service.Time.UTC().Format(time.DateTime), service.Served)
			inventory.AddCheck(direct)
		}
	}
}

// readInventory builds the certificate inventory from the record, and sets snapshot.ValidCount. Unless query.All is set
// with no node selected, it reads only the outcomes of holders and of the managed clusters. On error, it returns a
// partial, non-nil inventory.
func readInventory(
	ctx context.Context, open OpenRecord, query *CertificateQuery, holders []events.Holder,
	snapshot *certificates.Snapshot,
) (*certificates.Inventory, error) {
	r, err := open(ctx)
	if err != nil {
		return certificates.NewInventory(time.Now()), err
	}
	var queries []record.Query
	for _, outcomeType := range certificates.ListOutcomeTypes() {
		queries = append(queries, record.Query{Holders: holders, Types: []events.Type{outcomeType}})
	}
	for _, csr := range snapshot.ListOrphanedCSRs() {
		if slices.Contains(holders, csr.Holder) {
			queries = append(queries,
				record.Query{Holder: csr.Holder, CSR: csr.TruncatedName(), Types: []events.Type{events.Decided}})
		}
	}
	if len(query.Nodes) == 0 && query.Selector == "" {
		queries = append(queries, record.Query{
			Clusters: true, ValidAt: snapshot.Now.Add(-certificates.ExpiredClusterRetention),
		})
		if query.All {
			queries = append(queries, record.Query{ValidAt: snapshot.Now})
		} else {
			snapshot.ValidCount, err = r.CountValidCertificates(ctx, snapshot.Now)
		}
	}
	inventory := certificates.NewInventory(r.StartTime())
	for _, q := range queries {
		err = cmp.Or(err, r.Read(ctx, q, func(e *record.Entry) error {
			inventory.AddOutcome(&e.Outcome)
			return nil
		}))
	}
	// The error is ignored because a backup may omit the kubelet check messages. Without them the inventory is less
	// detailed but still correct.
	_ = r.ReadKubeletChecks(ctx, time.Now().Add(-maxCheckAge), inventory.AddCheck)
	return inventory, cmp.Or(err, r.CheckCompleteness(ctx))
}

// probeKubelets performs a TLS handshake with each node's kubelet and returns the results by node name. A handshake
// that exceeds slowThreshold releases its semaphore slot, so that the timeouts of unresponsive kubelets overlap.
func probeKubelets(
	ctx context.Context, d *Diagnoser, nodes []*kube.Node, onProgress func(done, total int),
) (map[string]*events.KubeletCheck, error) {
	const (
		maxConcurrency = 256
		slowThreshold  = 150 * time.Millisecond
	)
	slots := semaphore.NewWeighted(maxConcurrency)
	checks := map[string]*events.KubeletCheck{}
	var mu sync.Mutex
	var group errgroup.Group
	for _, node := range nodes {
		if err := slots.Acquire(ctx, 1); err != nil {
			return nil, context.Cause(ctx)
		}
		group.Go(func() error {
			release := sync.OnceFunc(func() { slots.Release(1) })
			defer release()
			defer time.AfterFunc(slowThreshold, release).Stop()
			served, err := d.Checker.InspectKubeletDirectly(ctx, node)
			mu.Lock()
			defer mu.Unlock()
			checks[node.Name] = &events.KubeletCheck{Time: time.Now().UTC(), Node: node.Name, Served: served}
			if onProgress != nil {
				onProgress(len(checks), len(nodes))
			}
			return err
		})
	}
	return checks, cmp.Or(group.Wait(), context.Cause(ctx))
}
