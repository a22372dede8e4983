package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy"
)

// Issuance is a bootstrap or serving certificate of one node.
type Issuance struct {
	// Data has the fields of the certificate's issued outcome.
	events.Data
	// Time is when the certificate was signed, or for one from the record, when it was recorded.
	Time time.Time
	// InCluster is true if the certificate was read from the API server, which is trusted.
	InCluster bool
	// Manual is true if Countersign's rules alone did not approve the certificate, or if that is unknown.
	Manual bool
	// Excluded is true if the certificate is not the kubelet's. See events.Lineage.
	Excluded bool
	// ContestedNames are the names that a manual approval granted despite another Node's listing.
	ContestedNames []string
}

func (i *Issuance) isSameCertificate(other *Issuance) bool {
	return i.Serial == other.Serial && i.NotBefore.Equal(other.NotBefore)
}

// summary is the state of a node after a sequence of certificates.
type summary struct {
	bootstrap *Issuance
	// last has the latest serving certificate. NotBefore has a resolution of one second, so several may tie.
	last []*Issuance
	// isCertified is true if last is later than bootstrap.
	isCertified bool
	lineage     events.Lineage
}

// summarizeIssuances applies issuances in order of NotBefore. A tie preserves their order, except that a bootstrap is
// first.
func summarizeIssuances(issuances []*Issuance) (s summary) {
	for _, issuance := range slices.SortedStableFunc(slices.Values(issuances), func(a, b *Issuance) int {
		return cmp.Or(a.NotBefore.Compare(b.NotBefore), cmp.Compare(a.Kind, b.Kind))
	}) {
		switch {
		case issuance.Kind == events.Bootstrap:
			s.bootstrap = issuance
			s.isCertified = false
			s.lineage = events.Lineage{ManualNames: s.lineage.ManualNames}
		case !issuance.Excluded:
			s.addServingIssuance(issuance)
		}
	}
	return s
}

func (s *summary) addServingIssuance(issuance *Issuance) {
	isTrusted := issuance.Manual || s.isFirstRequest(issuance.Uninitialized)
	own := cmp.Or(issuance.Lineage, &events.Lineage{
		PublicIPv4:  s.lineage.PublicIPv4 || isTrusted && policy.ContainsPublicIPv4(issuance.Names[1:]),
		ManualNames: issuance.ContestedNames,
	})
	if len(s.last) > 0 && issuance.NotBefore.After(s.last[0].NotBefore) {
		s.last = nil
	}
	s.last = append(s.last, issuance)
	s.isCertified = true
	s.lineage.Initialized = s.lineage.Initialized || own.Initialized || !issuance.Uninitialized
	s.lineage.PublicIPv4 = own.PublicIPv4
	inherited := slices.Concat(s.lineage.ManualNames, own.ManualNames)
	s.lineage.ManualNames = nil
	if len(inherited) > 0 {
		s.lineage.ManualNames = slices.DeleteFunc(s.listLastNames(), func(name string) bool {
			return !slices.Contains(inherited, name)
		})
	}
}

// isFirstRequest reports whether the next request is a first request, given whether the Node has the uninitialized
// taint at that time.
func (s *summary) isFirstRequest(isUninitialized bool) bool {
	return !s.isCertified || !s.lineage.Initialized && !isUninitialized
}

func (s *summary) listLastNames() (names []string) {
	for _, issuance := range s.last {
		names = append(names, issuance.Names[1:]...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// getLastTime returns the NotBefore of the last certificate, or the zero time.
func (s *summary) getLastTime() time.Time {
	if len(s.last) == 0 {
		return time.Time{}
	}
	return s.last[0].NotBefore
}

// describeLastCertificate returns the last certificate, which must exist.
func (s *summary) describeLastCertificate(now time.Time) events.Certificate {
	return events.Certificate{
		Serial: s.last[0].Serial, NotBefore: s.last[0].NotBefore, Names: s.listLastNames(), Trust: s.lineage.Trust,
		Expired:  slices.ContainsFunc(s.last, func(i *Issuance) bool { return now.After(i.NotAfter) }),
		Verified: !slices.ContainsFunc(s.last, func(i *Issuance) bool { return !i.InCluster }),
	}
}
