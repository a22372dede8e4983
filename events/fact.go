package events

import "strings"

// DeduplicationKey returns the outcome's deduplication key within its chain. It is part of the outcome ID, so it must
// not change.
func (o *Outcome) DeduplicationKey() string {
	fact := o.Type.ShortName()
	switch o.Type {
	case Decided:
		fact += "/" + EncodeToken(string(o.Data.Verdict))
		if len(o.Data.Reasons) > 0 {
			fact += "-" + ComputeDigest(JoinReasons(o.Data.Reasons))[:8]
		}
	case Issued: // after etcd is restored, a request can be signed again
		fact += "/" + ComputeDigest(o.Data.Serial)[:8]
	case Observed:
		if served := o.Data.Served; served != nil {
			fact += "/" + EncodeToken(string(served.State)) + "-" + ComputeDigest(o.Data.Serial + served.AnswersAs)[:8]
		}
	case Failed:
		fact += "/" + string(o.Data.Reason)
	}
	return fact
}

// JoinReasons returns reasons as a comma-separated list.
func JoinReasons(reasons []Reason) string {
	names := make([]string, len(reasons))
	for i, reason := range reasons {
		names[i] = string(reason)
	}
	return strings.Join(names, ",")
}
