package policy

import (
	"net/netip"
	"slices"

	"github.com/countersign/countersign/events"
)

// proofFacts interprets the probe results and last certificates of a serving request.
type proofFacts struct {
	*events.Proof
	node   string                    // the requester
	claims map[string][]events.Claim // by canonical name
	// certified indexes the addresses in the last certificates. It is built on first use.
	certified *encodedAddressIndex
}

// getProbeResult returns the probe result for address, or the zero value if address was not probed.
func (p *proofFacts) getProbeResult(address string) events.ProbeResult {
	index := slices.IndexFunc(p.ProbeResults, func(result events.ProbeResult) bool { return result.Address == address })
	if index < 0 {
		return events.ProbeResult{}
	}
	return p.ProbeResults[index]
}

// isFromRequester reports whether result has a cluster-signed certificate for the requester, even an expired one.
func (p *proofFacts) isFromRequester(result events.ProbeResult) bool {
	return result.Result == events.ProbeSigned && result.Node == p.node
}

// isFromAnotherKubelet reports whether a kubelet other than the requester's responds at address. A kubelet without a
// certificate is unauthenticated, so it counts only if the requester presents a certificate at another address.
func (p *proofFacts) isFromAnotherKubelet(address string) bool {
	result := p.getProbeResult(address)
	return result.Result == events.ProbeSigned && result.Node != p.node ||
		result.Result == events.ProbeNoCertificate && slices.ContainsFunc(p.ProbeResults, p.isFromRequester)
}

// isProven reports whether a probe shows that address belongs to the requester. A kubelet without a certificate is
// unauthenticated, so it counts only if no other live Node or Machine has the address.
func (p *proofFacts) isProven(address string) bool {
	result := p.getProbeResult(address)
	if result.Result == events.ProbeNoCertificate {
		mayBeLive := func(claim events.Claim) bool { return claim.More || !isClaimantDown(&claim) }
		return !result.OnOtherMachine && !slices.ContainsFunc(p.claims[address], mayBeLive)
	}
	return p.isFromRequester(result)
}

// certifiesName reports whether result has a valid certificate of the requester that contains name.
func (p *proofFacts) certifiesName(result events.ProbeResult, name string) bool {
	return p.isFromRequester(result) && !result.Expired && slices.Contains(result.Names, name)
}

// isServed reports whether name is in the valid certificate that the kubelet currently serves.
func (p *proofFacts) isServed(name string) bool {
	return slices.ContainsFunc(p.ProbeResults,
		func(result events.ProbeResult) bool { return p.certifiesName(result, name) })
}

// listLastCertificates returns each certificate that counts as the node's last certificate.
func (p *proofFacts) listLastCertificates() []events.Certificate {
	certificates := slices.Clip(p.LastCertificates)
	for _, result := range p.ProbeResults {
		if p.RecordUnreadable && p.isFromRequester(result) {
			certificates = append(certificates, events.Certificate{
				Names: result.Names, Expired: result.Expired, Verified: true,
				PublicIPv4: ContainsPublicIPv4(result.Names),
			})
		}
	}
	if len(certificates) == 0 && p.AwaitingCopy {
		return []events.Certificate{{}}
	}
	return certificates
}

// isFirstRequest reports whether the node is trusted with new names.
func (p *proofFacts) isFirstRequest() bool {
	return p.FirstRequest || len(p.listLastCertificates()) == 0
}

// isNew reports whether name is missing from one of the node's last certificates.
func (p *proofFacts) isNew(name string) bool {
	return slices.ContainsFunc(p.listLastCertificates(), func(c events.Certificate) bool {
		return !slices.Contains(c.Names, name)
	})
}

// findUnexpiredCertificate returns the node's latest certificate if it is unexpired and contains name, or else nil.
func (p *proofFacts) findUnexpiredCertificate(name string) *events.Certificate {
	certificates := p.listLastCertificates()
	for i := max(len(p.LastCertificates)-1, 0); i < len(certificates); i++ {
		if !certificates[i].Expired && slices.Contains(certificates[i].Names, name) {
			return &certificates[i]
		}
	}
	return nil
}

// findCertifiedAddressesIn returns the addresses in the last certificates that appear in name.
func (p *proofFacts) findCertifiedAddressesIn(name string) []string {
	if p.certified == nil {
		p.certified = &encodedAddressIndex{}
		for _, certificate := range p.listLastCertificates() {
			p.certified.addresses = append(p.certified.addresses, certificate.Names...)
		}
	}
	return p.certified.findAddressesIn(name)
}

// formatProbeResult returns a suffix for a finding that describes the probe of address, or "" if there was none.
func (p *proofFacts) formatProbeResult(address string) string {
	result := p.getProbeResult(address)
	endpoint := address
	if addr, err := netip.ParseAddr(address); err == nil {
		endpoint = netip.AddrPortFrom(addr, uint16(result.Port)).String()
	}
	var text string
	switch result.Result {
	case events.ProbeSigned:
		text = ": " + address + " presents the certificate of " + result.Node
		if result.Expired {
			text += ", which has expired"
		} else if p.isFromRequester(result) && !p.certifiesName(result, address) {
			text += ", which does not contain the address"
		}
	case events.ProbeNoCertificate:
		text = ": " + address + " is a kubelet that has no certificate"
		if result.OnOtherMachine {
			text += " and is on another Machine"
		}
	case events.ProbeOtherResponse:
		text = ": " + endpoint + " responded with " + result.Detail
	case events.ProbeNoResponse:
		text = ": no response from " + endpoint
	case events.ProbePending:
		text = ": the probe of " + endpoint + " is in progress"
	case events.ProbeSkipped:
		text = ": " + endpoint + " was not probed because " + result.Detail
	}
	return text
}
