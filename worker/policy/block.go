package policy

import "github.com/countersign/countersign/events"

// ReasonNodeBlocked is the reason of a request for the name of a blocked node.
const ReasonNodeBlocked events.Reason = "NodeBlocked"

// nodeBlockedRule covers the requests that the block's admission policy cannot, because CEL cannot parse the requested
// name: those from a shared bootstrap token.
var nodeBlockedRule = Rule{
	Reason: ReasonNodeBlocked, Effect: events.Hold, notOverridable: true, applies: hasBlock, check: formatBlock,
	Requires: "the node is not blocked",
	Fix:      "remove the block with countersign unblock, once the node's last certificate has expired",
}

func hasBlock(e *evaluation) bool { return e.facts.Block != nil }

func formatBlock(e *evaluation) string {
	return "node " + e.holder.Node + " was blocked " + events.QuoteUnprintable(e.facts.Block.String())
}
