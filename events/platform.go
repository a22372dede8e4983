package events

// Platform is a Kubernetes distribution that has platform-specific rules. It is empty for any other distribution.
type Platform string

// The platforms.
const (
	GKE Platform = "GKE"
	EKS Platform = "EKS"
	AKS Platform = "AKS"
	OKD Platform = "OKD"
)

// HasServingApprover reports whether the platform has its own approver for serving requests.
func (p Platform) HasServingApprover() bool { return p == GKE || p == EKS || p == AKS }

// IsBuiltInApproval reports whether reason is the approval reason of kube-controller-manager or the platform's
// approver.
func (p Platform) IsBuiltInApproval(reason string) bool {
	return reason == AutoApprovedReason || p == OKD && reason == "NodeCSRApprove"
}
