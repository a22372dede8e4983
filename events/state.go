package events

import "slices"

// State is the state of a request, as given by the last outcome in its chain. States are ordered: every transition
// leads to a later state, except that one decision may follow another.
type State int

// The states, in order.
const (
	StateNone State = iota
	StateDecided
	StateApproved
	StateOverdue // approved, and not signed before the issue timeout
	StateIssued
	StateEnded
)

func (s State) String() string {
	return [...]string{"None", "Decided", "Approved", "Overdue", "Issued", "Ended"}[s]
}

// Transition is a state change, caused by appending an outcome to a request's chain.
type Transition struct {
	From []State
	To   State
	// Type and Reasons select the outcomes that cause the transition. An empty Reasons matches any reason.
	Type    Type
	Reasons []Reason
}

// transitions is the request state machine. The first row that matches an outcome applies.
var transitions = []Transition{
	{From: []State{StateNone, StateDecided}, Type: Decided, To: StateDecided},
	{From: []State{StateNone, StateDecided}, Type: Approved, To: StateApproved},
	{From: []State{StateNone, StateDecided}, Type: Denied, To: StateEnded},
	{From: []State{StateApproved}, Type: Failed, Reasons: []Reason{NeverIssued}, To: StateOverdue},
	{From: []State{StateApproved, StateOverdue}, Type: Issued, To: StateIssued},
	{From: []State{StateIssued}, Type: Verified, To: StateEnded},
	{
		From: []State{StateApproved, StateOverdue}, Type: Failed, Reasons: []Reason{SignerFailed, BadCertificate},
		To: StateEnded,
	},
	{From: []State{StateIssued}, Type: Failed, Reasons: []Reason{NotAnswering}, To: StateEnded},
	{From: []State{StateDecided, StateApproved, StateIssued}, Type: Failed, Reasons: []Reason{Deleted}, To: StateEnded},
}

// ListTransitions returns the request state machine. It omits the backward transitions that an etcd restore causes,
// which a worker records only after confirming them with the API server.
func ListTransitions() []Transition { return slices.Clone(transitions) }

// findTransition returns the transition that o causes, or nil if o is not part of a request's chain.
func findTransition(o *Outcome) *Transition {
	for i := range transitions {
		t := &transitions[i]
		if t.Type == o.Type && (t.Reasons == nil || slices.Contains(t.Reasons, o.Data.Reason)) {
			return t
		}
	}
	return nil
}

// State returns the state of a chain whose last outcome is o. The zero Outcome represents an empty chain.
func (o *Outcome) State() State {
	if o.Type == "" {
		return StateNone
	}
	if transition := findTransition(o); transition != nil {
		return transition.To
	}
	return StateEnded
}

// Accepts reports whether next is a valid transition from state s.
func (s State) Accepts(next *Outcome) bool {
	transition := findTransition(next)
	return transition != nil && slices.Contains(transition.From, s)
}

// IsPending reports whether a request in state s is neither approved nor denied.
func (s State) IsPending() bool { return s.Accepts(&Outcome{Type: Decided}) }
