package quota

import (
	"fmt"

	"github.com/countersign/countersign/events"
)

// Exceeded describes a quota that a request exceeds.
type Exceeded struct {
	Quota          events.Reason
	Limit, Waiting int
	// UnlessApproved is true if the quota applies only to a CSR that the rules would hold or deny.
	UnlessApproved bool
}

// BuildOutcome returns the throttled outcome that represents all CSRs with the same quota and subject as request, and
// its chain, which is constant within a clock hour.
func (e *Exceeded) BuildOutcome(request events.Data) (events.Outcome, events.Chain) {
	data := events.Data{Requester: request.Requester, Reason: e.Quota, Waiting: e.Waiting}
	subject := request.Requester
	if e.Quota == events.ApprovalQuota || e.Quota == events.FollowQuota {
		data.Holder = request.Holder
		data.Kind = request.Kind
		subject = data.String() + " " + string(data.Kind)
	}
	switch e.Quota {
	case events.ApprovalQuota:
		data.Message = fmt.Sprintf("%s exceeded the quota of %d approvals per hour: %d requests are pending",
			subject, e.Limit, e.Waiting)
	case events.RefusalQuota:
		data.Message = fmt.Sprintf("%s exceeded the quota of %d holds and denials per hour: %d requests are pending",
			subject, e.Limit, e.Waiting)
	default:
		data.Message = fmt.Sprintf("other approvers decided more than %d requests in one hour for %s: "+
			"further requests are not recorded", e.Limit, subject)
	}
	outcome := events.New(events.Throttled, data)
	id := events.ComputeDigest(string(e.Quota)+subject) + outcome.Time.Format("-2006010215")
	return outcome, events.Chain{Holder: data.Holder, ID: id}
}
