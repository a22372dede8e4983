package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy"
)

const (
	// maxOutOfOrder is how many more outcomes are read after the first checkpoint if a decision depends on more than
	// the names in it, because certificates issued close together may be recorded in any order.
	maxOutOfOrder = 16
	// signerBackdate is the interval by which kube-controller-manager backdates NotBefore.
	signerBackdate = 5 * time.Minute
)

// Cluster is the trusted state that a Reader combines with the untrusted record.
type Cluster interface {
	// ListIssuances returns the bootstrap and serving certificates of node that are in the cluster's CSRs.
	ListIssuances(node string) []*Issuance
	// GetCreationTime returns when the Node was created, or the zero time if it does not exist.
	GetCreationTime(node string) time.Time
	// VerifyCertificate reports whether issued carries a certificate that the cluster signed for node, and that matches
	// the other fields of issued.
	VerifyCertificate(ctx context.Context, node string, issued *events.Data) (bool, error)
	Now() time.Time
}

// Reader derives the facts about a node's certificates. It does no I/O except through its fields.
type Reader struct {
	Cluster Cluster
	// Records is treated as unreadable if it is empty.
	Records []Record
	// IgnoreErrors treats every error from a Record as ErrRecordUnreadable.
	IgnoreErrors bool
}

// nodeHistory is one node's certificates.
type nodeHistory struct {
	inCluster []*Issuance
	// all has inCluster and the recorded certificates, each once.
	all          []*Issuance
	isUnreadable bool
}

// AddFacts sets facts.Proof for the request of node for the canonical names, and annotates facts.Claims. facts.Node
// must be set.
//
// The result is the stricter of two summaries, with and without the record. A forged record can therefore only add a
// later certificate, whose names the rules accept once it is verified.
func (r Reader) AddFacts(ctx context.Context, node string, names []string, facts *events.Facts) error {
	var incompleteBefore time.Time // read before the outcomes, because replication may complete in between
	for _, record := range r.Records {
		if replica, ok := record.(Replica); ok {
			incompleteBefore = replica.IncompleteBefore()
		}
	}
	history, err := r.readHistory(ctx, node, func(checkpoint *Issuance) int {
		isNew := func(name string) bool { return !slices.Contains(checkpoint.Names, name) }
		if len(facts.Claims) == 0 && !slices.ContainsFunc(names, isNew) {
			return 0
		}
		return maxOutOfOrder
	})
	if err != nil {
		return err
	}
	trusted := summarizeIssuances(history.inCluster)
	combined := summarizeIssuances(history.all)
	proof := &events.Proof{
		Version: events.ProofVersion, RecordUnreadable: history.isUnreadable,
		LastCertificates: listLastCertificates(&trusted, &combined, r.Cluster.Now()),
	}
	facts.Proof = proof
	if len(proof.LastCertificates) > 0 || trusted.bootstrap != nil {
		isUninitialized := facts.Node.Uninitialized
		proof.FirstRequest = trusted.isFirstRequest(isUninitialized) && combined.isFirstRequest(isUninitialized)
	} else if created := r.Cluster.GetCreationTime(node); !created.IsZero() && created.Before(incompleteBefore) {
		proof.RecordUnreadable = true
		proof.AwaitingCopy = true
	}
	if err := r.markBootstrapAfterClaimants(ctx, node, combined.bootstrap, facts.Claims); err != nil {
		return err
	}
	if len(proof.LastCertificates) == 0 {
		return nil
	}
	last := &proof.LastCertificates[len(proof.LastCertificates)-1]
	if !last.Verified &&
		(len(facts.Claims) > 0 || len(proof.LastCertificates) > 1 || policy.ContainsUnrelatedName(node, names)) {
		if last.Verified, err = r.verifyCertificates(ctx, node, combined.last...); err != nil {
			return err
		}
	}
	return r.markLaterIssuance(ctx, last, facts.Claims)
}

// listLastCertificates returns the last certificate of trusted, and then that of combined if it is later.
func listLastCertificates(trusted, combined *summary, now time.Time) (certificates []events.Certificate) {
	if len(trusted.last) > 0 {
		certificates = append(certificates, trusted.describeLastCertificate(now))
	}
	switch {
	case combined.getLastTime().After(trusted.getLastTime()):
		certificates = append(certificates, combined.describeLastCertificate(now))
	case len(trusted.last) > 0:
		certificates[0].PublicIPv4 = trusted.lineage.PublicIPv4 && combined.lineage.PublicIPv4
		certificates[0].ManualNames = combined.lineage.ManualNames
	}
	return certificates
}

// markBootstrapAfterClaimants sets Down.BeforeBootstrap for each down Node that was created before bootstrap.
func (r Reader) markBootstrapAfterClaimants(
	ctx context.Context, node string, bootstrap *Issuance, claims []events.Claim,
) error {
	if bootstrap == nil {
		return nil
	}
	signedAt := slices.MinFunc([]time.Time{bootstrap.Time, bootstrap.NotBefore.Add(signerBackdate)}, time.Time.Compare)
	var older []*events.Down
	for _, claim := range claims {
		if claim.Down != nil && claim.Down.Seconds > 0 && r.Cluster.GetCreationTime(claim.Node).Before(signedAt) {
			older = append(older, claim.Down)
		}
	}
	if len(older) == 0 {
		return nil
	}
	isVerified, err := r.verifyCertificates(ctx, node, bootstrap)
	for _, down := range older {
		down.BeforeBootstrap = isVerified
	}
	return err
}

// markLaterIssuance sets IssuedLater for each claim on a name in last, if the claimant's last certificate is later and
// has that name. It can only cause a hold, so the claimant's certificate is not verified.
func (r Reader) markLaterIssuance(ctx context.Context, last *events.Certificate, claims []events.Claim) error {
	laterKeys := map[string][]string{} // by claimant
	for i := range claims {
		claim := &claims[i]
		if claim.IsName || !slices.Contains(last.Names, claim.Name) {
			continue
		}
		keys, isRead := laterKeys[claim.Node]
		if !isRead {
			history, err := r.readHistory(ctx, claim.Node, func(*Issuance) int { return 0 })
			if err != nil {
				return err
			}
			keys = listLaterKeys(history, last.NotBefore)
			laterKeys[claim.Node] = keys
		}
		claim.IssuedLater = slices.Contains(keys, policy.GetClaimKey(claim.Name))
	}
	return nil
}

// listLaterKeys returns the claim keys of the names in the last certificate of history, if it is later than notBefore.
func listLaterKeys(history *nodeHistory, notBefore time.Time) (keys []string) {
	if s := summarizeIssuances(history.all); s.getLastTime().After(notBefore) {
		for _, name := range s.listLastNames() {
			keys = append(keys, policy.GetClaimKey(name))
		}
	}
	return keys
}

func (r Reader) verifyCertificates(ctx context.Context, node string, issuances ...*Issuance) (bool, error) {
	for _, issuance := range issuances {
		if issuance.InCluster {
			continue
		}
		if isVerified, err := r.Cluster.VerifyCertificate(ctx, node, &issuance.Data); !isVerified || err != nil {
			return false, err
		}
	}
	return true, nil
}

// ComputeLineage returns the lineage to record with a serving certificate.
func (r Reader) ComputeLineage(ctx context.Context, issuance *Issuance) (*events.Lineage, error) {
	if issuance.Excluded {
		return &events.Lineage{Excluded: true}, nil
	}
	history, err := r.readHistory(ctx, issuance.Node, func(checkpoint *Issuance) int {
		if checkpoint.NotBefore.Before(issuance.NotBefore) {
			return 0
		}
		return maxOutOfOrder
	})
	if err != nil {
		return nil, err
	}
	isLater := func(other *Issuance) bool { return !other.Excluded && other.NotBefore.After(issuance.NotBefore) }
	isSuperseded := slices.ContainsFunc(history.all, isLater)
	earlier := slices.DeleteFunc(history.all, func(other *Issuance) bool {
		return isLater(other) || other.isSameCertificate(issuance)
	})
	lineage := summarizeIssuances(append(earlier, issuance)).lineage
	lineage.Superseded = isSuperseded
	return &lineage, nil
}

// readHistory reads each record up to its first checkpoint, which is a serving certificate that summarizes the earlier
// ones. getExtraCount returns how many outcomes to read after that checkpoint.
func (r Reader) readHistory(
	ctx context.Context, node string, getExtraCount func(checkpoint *Issuance) int,
) (*nodeHistory, error) {
	history := &nodeHistory{inCluster: r.Cluster.ListIssuances(node), isUnreadable: len(r.Records) == 0}
	history.all = slices.Clone(history.inCluster)
	for _, record := range r.Records {
		remaining := -1 // until the checkpoint
		for outcome, err := range record.Issued(ctx, node) {
			if err != nil && !r.IgnoreErrors && !errors.Is(err, ErrRecordUnreadable) {
				return nil, err
			} else if err != nil {
				history.isUnreadable = true
				break
			}
			issuance := parseIssuance(node, outcome)
			if issuance != nil {
				history.addRecordedIssuance(issuance)
			}
			if remaining > 0 {
				remaining--
			} else if issuance != nil && isCheckpoint(issuance) {
				remaining = getExtraCount(issuance)
			}
			if remaining == 0 {
				break
			}
		}
	}
	return history, nil
}

// isCheckpoint also accepts an issued outcome without a lineage, unless it was approved while the Node had the
// uninitialized taint: an earlier certificate then determines whether the next request is a first request.
func isCheckpoint(i *Issuance) bool {
	if i.Lineage != nil {
		return !i.Lineage.Excluded && !i.Lineage.Superseded
	}
	return i.Kind == events.Serving && i.Served == nil && !i.Uninitialized
}

// parseIssuance returns the bootstrap or serving certificate in outcome, or nil. It accepts an observed certificate
// only if its common name is that of node, because a kubelet can list any server's address.
func parseIssuance(node string, outcome *events.Outcome) *Issuance {
	issuance := &Issuance{Data: outcome.Data, Time: outcome.Time, Manual: outcome.Data.Lineage == nil}
	issuance.Excluded = issuance.Lineage != nil && issuance.Lineage.Excluded
	if served := issuance.Served; served != nil {
		if !served.IsClusterSigned() || len(served.Names) == 0 || served.Names[0] != events.NodePrefix+node {
			return nil
		}
		issuance.Kind = events.Serving
		issuance.Serial = served.Serial
		issuance.NotBefore = served.NotBefore
		issuance.NotAfter = served.NotAfter
		issuance.Names = served.Names
	}
	if issuance.Kind == events.Bootstrap || issuance.Kind == events.Serving && len(issuance.Names) > 0 {
		return issuance
	}
	return nil
}

// addRecordedIssuance adds a certificate from a record. For one that is also in the cluster it takes only the lineage
// and the state of the Node at approval. An issued outcome replaces an observed one.
func (h *nodeHistory) addRecordedIssuance(recorded *Issuance) {
	index := slices.IndexFunc(h.all, recorded.isSameCertificate)
	switch {
	case index < 0:
		h.all = append(h.all, recorded)
	case h.all[index].InCluster && recorded.Lineage != nil:
		merged := *h.all[index]
		merged.Lineage = recorded.Lineage
		merged.Excluded = recorded.Excluded
		merged.Uninitialized = recorded.Uninitialized
		h.all[index] = &merged
	case h.all[index].Served != nil:
		h.all[index] = recorded
	}
}
