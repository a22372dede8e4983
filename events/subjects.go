package events

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

// Names builds the stream names and subjects of one installation. Prefix lets installations share a NATS account.
type Names struct{ Prefix string }

func (n Names) addPrefix(separator, name string) string {
	if n.Prefix == "" {
		return name
	}
	return n.Prefix + separator + name
}

// ObservedStream returns the name of the stream of work queues.
func (n Names) ObservedStream() string { return n.addPrefix("_", "OBSERVED") }

// OutcomesStream returns the name of the stream of outcomes.
func (n Names) OutcomesStream() string { return n.addPrefix("_", "OUTCOMES") }

// UnhandledStream returns the name of the dead-letter stream.
func (n Names) UnhandledStream() string { return n.addPrefix("_", "UNHANDLED") }

// Observed joins tokens into a subject of the OBSERVED stream: PARTITION.QUEUE.OBJECT.KEY.
func (n Names) Observed(tokens ...string) string {
	return n.addPrefix(".", "countersign.observed.") + strings.Join(tokens, ".")
}

// Outcomes joins tokens into a subject of the OUTCOMES stream: SCOPE.HOLDER.NAME.CHAIN.TYPE.KEY.
func (n Names) Outcomes(tokens ...string) string {
	return n.addPrefix(".", "countersign.outcomes.") + strings.Join(tokens, ".")
}

// Unhandled returns a subject of the UNHANDLED stream.
func (n Names) Unhandled(token string) string {
	return n.addPrefix(".", "countersign.unhandled.") + token
}

// Observation returns the subject of o. Each stage of a request has its own subject, which deduplicates it. epoch
// changes when the record is recreated, so that every request is published again.
func (n Names) Observation(partition Partition, epoch string, o *Observation) string {
	if o.IsNodeEvent() {
		return n.Observed(string(partition), string(o.Queue()), EncodeToken(o.Node.Name), string(o.Change))
	}
	key := string(o.Change) + "-" + epoch
	if o.Change == CSRPending {
		key += "-" + strconv.FormatUint(o.CSR.Version, 10)
	} else if o.Instance != "" {
		key += "-" + EncodeToken(o.Instance)
	}
	return n.Observed(string(partition), string(o.Queue()), EncodeToken(o.CSR.UID), key)
}

// Attempts returns the subject of the status messages for a request's verification attempts.
func (n Names) Attempts(uid, key string) string {
	return n.Observed("notes", "attempt", EncodeToken(uid), key)
}

// KubeletChecks returns the subject of the status messages for a node's kubelet checks.
func (n Names) KubeletChecks(token string) string { return n.Observed("notes", "kubelet", token, "_") }

// Chain identifies a sequence of outcomes, usually one request's, that is appended to by compare-and-set.
type Chain struct {
	Holder Holder
	Name   string // the request's name
	ID     string // the request's UID, or a synthetic ID for outcomes outside the request's chain
}

// Chain returns the subject filter that matches every outcome in c.
func (n Names) Chain(c Chain) string { return n.buildChainSubject(c, "*", "*") }

// Outcome returns the subject of o in chain c.
func (n Names) Outcome(c Chain, o *Outcome) string {
	return n.buildChainSubject(c, o.Type.ShortName(), cmp.Or(EncodeToken(o.Data.Serial), "_"))
}

func (n Names) buildChainSubject(c Chain, outcomeType, key string) string {
	scope, holder := c.Holder.Tokens()
	return n.Outcomes(scope, holder, ComputeDigest(c.Name), EncodeToken(c.ID), outcomeType, key)
}

// Tokens returns the SCOPE and HOLDER of a subject.
func (h Holder) Tokens() (scope, holder string) {
	switch {
	case h.Node != "":
		return "node", EncodeToken(h.Node)
	case h.Cluster != "":
		return "cluster", EncodeToken(h.Cluster)
	}
	return "other", "_"
}

// EncodeToken encodes text as one subject token. Node names and UIDs stay readable, with underscores in place of dots.
// Any other text is encoded as X followed by its digest.
func EncodeToken(text string) string {
	isUnsafe := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '.' }
	if len(text) > 253 || strings.ContainsFunc(text, isUnsafe) {
		return "X" + ComputeDigest(text)
	}
	return strings.ReplaceAll(text, ".", "_")
}

// ComputeDigest returns the first 16 hex digits of the SHA-256 of text.
func ComputeDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// DryRunSuffix is appended to the UID in the chain ID of dry-run decisions, to isolate them from real decisions.
const DryRunSuffix = "-dry-run"
