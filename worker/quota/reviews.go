package quota

// The limits are per requester. The one for allowed reviews is higher, because many nodes may share one token.
const rejectedReviewsPerHour, allowedReviewsPerHour = 100, 2000

// Reviews has the quotas on recording admission reviews.
type Reviews struct{ rejected, allowed *Hourly }

// NewReviews returns unused quotas.
func NewReviews() Reviews {
	return Reviews{
		rejected: NewHourly(rejectedReviewsPerHour, rejectedReviewsPerHour),
		allowed:  NewHourly(allowedReviewsPerHour, allowedReviewsPerHour),
	}
}

// TakeQuota consumes quota of requester, and reports whether the review may be recorded.
func (q Reviews) TakeQuota(requester string, allowed bool) bool {
	if allowed {
		return q.allowed.Allow(requester)
	}
	return q.rejected.Allow(requester)
}
