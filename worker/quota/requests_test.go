package quota

import (
	"testing"
	"testing/synctest"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
)

// fixedUsage is a Cluster that returns the same Usage for every CSR, and has no cached CSRs.
type fixedUsage Usage

func (s fixedUsage) GetUsage(*kube.CSR, time.Duration) Usage { return Usage(s) }
func (fixedUsage) Get(string) *kube.CSR                      { return nil }

func newCSR(requester string, condition certv1.RequestConditionType) *kube.CSR {
	csr := &kube.CSR{}
	csr.Spec.Username = requester
	csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{{Type: condition}}
	return csr
}

func getQuotaName(e *Exceeded) events.Reason {
	if e == nil {
		return ""
	}
	return e.Quota
}

func TestExternalQuotaRefillsPerRequester(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewRequests(20, 100, fixedUsage{})
		countAccepted := func(requester string) (n int) {
			for ; n < 2*externalBurst; n++ {
				if e := q.TakeExternalQuota(newCSR(requester, certv1.CertificateDenied)); e != nil {
					if e.Quota != events.RequesterFollowQuota {
						t.Errorf("exceeded quota %s, expected RequesterFollowQuota", e.Quota)
					}
					break
				}
			}
			return n
		}
		first, other := countAccepted("flood"), countAccepted("valid")
		time.Sleep(time.Hour + time.Second)
		if later := countAccepted("flood"); first != 10_000 || other != 10_000 || later != 1000 {
			t.Errorf("accepted %d, %d for another requester and %d after one hour; expected 10000, 10000 and 1000",
				first, other, later)
		}
	})
}

func TestExternalQuotaScalesWithApprovalQuota(t *testing.T) {
	for approved, expected := range map[int]events.Reason{99: "", 100: events.FollowQuota} {
		q := NewRequests(20, 100, fixedUsage{Approved: approved})
		if actual := getQuotaName(q.TakeExternalQuota(newCSR("a", certv1.CertificateApproved))); actual != expected {
			t.Errorf("after %d approvals: %q, expected %q", approved, actual, expected)
		}
		if actual := getQuotaName(q.TakeExternalQuota(newCSR("a", certv1.CertificateDenied))); actual != "" {
			t.Errorf("a denial exceeded quota %s, expected none", actual)
		}
	}
}

func TestApprovalQuotaCountsUncachedApprovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewRequests(2, 100, fixedUsage{})
		assertQuota := func(uid types.UID, expected events.Reason) {
			csr := &kube.CSR{}
			csr.UID = uid
			if actual := getQuotaName(q.TakeDecisionQuota(csr, events.Approve)); actual != expected {
				t.Errorf("request %s: %q, expected %q", uid, actual, expected)
			}
		}
		assertQuota("a", "")
		assertQuota("b", "")
		assertQuota("b", "")
		assertQuota("c", events.ApprovalQuota)
		time.Sleep(window + time.Second)
		assertQuota("c", "")
	})
}
