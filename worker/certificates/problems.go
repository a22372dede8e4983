package certificates

import (
	"slices"

	"github.com/countersign/countersign/events"
)

// Problem is a fault of a certificate, or of the kubelet that should serve it.
type Problem string

// The problems, which docs/certificates.md defines.
const (
	Unrecorded      Problem = "Unrecorded"
	NodeGoneInUse   Problem = "NodeGoneInUse"
	WrongNode       Problem = "WrongNode"
	UntrustedIssuer Problem = "UntrustedIssuer"
	Expired         Problem = "Expired"
	RenewalOverdue  Problem = "RenewalOverdue"
	NoCertificate   Problem = "NoCertificate"
	SelfSigned      Problem = "SelfSigned"
	OtherIssuer     Problem = "OtherIssuer"
	Unreachable     Problem = "Unreachable"
	Overruled       Problem = "Overruled"
	NodeGone        Problem = "NodeGone"
)

// ListProblems returns every Problem, most severe first.
func ListProblems() []Problem {
	return []Problem{
		Unrecorded, NodeGoneInUse, WrongNode, UntrustedIssuer, Expired, RenewalOverdue, NoCertificate, SelfSigned,
		OtherIssuer, Unreachable, Overruled, NodeGone,
	}
}

func (p Problem) getSeverityRank() int { return slices.Index(ListProblems(), p) }

var problemsByState = map[events.ServedState]Problem{
	events.ServesWrongNode: WrongNode, events.ServesSelfSigned: SelfSigned, events.ServesOtherIssuer: OtherIssuer,
	events.ServesNoCertificate: NoCertificate, events.ServesUnreachable: Unreachable, events.ServesExpired: Expired,
}

// GetProblem returns the Problem of a kubelet in state, if there is one.
func GetProblem(state events.ServedState) (_ Problem, found bool) {
	problem, found := problemsByState[state]
	return problem, found
}
