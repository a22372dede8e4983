package policy

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// usesVersion1Rules reports whether e replays a recorded decision whose evidence was gathered for version 1 of the
// serving rules. It is false for every new decision.
func (e *evaluation) usesVersion1Rules() bool {
	return e.facts.Proof != nil && e.facts.Proof.Version < events.ProofVersion
}

// isServedInVersion1 reports whether version 1 allows name because the kubelet serves it, at that address if dialable.
func isServedInVersion1(e *evaluation, name string) bool {
	return e.usesVersion1Rules() &&
		(e.proof.certifiesName(e.proof.getProbeResult(name), name) || !isDialable(name) && e.proof.isServed(name))
}

// allowsPublicAddressInVersion1 reports whether version 1 allows address to replace a public address in lastNames.
func allowsPublicAddressInVersion1(e *evaluation, address string, lastNames []string) bool {
	isKnownPrivate := func(name string) bool {
		return isPrivateIPv4(name) && (slices.Contains(lastNames, name) || e.proof.isProven(name))
	}
	return slices.Contains(lastNames, address) ||
		ContainsPublicIPv4(lastNames) && slices.ContainsFunc(e.names, isKnownPrivate)
}
