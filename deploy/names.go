package deploy

// The labels and object names that commands use to discover an installation.
const (
	AppLabel        = "app.kubernetes.io/name"
	AuditSecret     = "countersign-audit"
	PeersSecret     = "countersign-peers"
	PolicyConfigMap = "countersign-policy"
	// WebhookName is the name of the webhook's Service, Secret and ValidatingWebhookConfiguration.
	WebhookName = "countersign-webhook"
	// HighWaterMarkLease is the Lease, in the installation's namespace, that stores the record's high-water marks.
	HighWaterMarkLease = "countersign-record"
)

// Countersign modifies an object only if its label OwnerLabel has the value Owner.
const (
	OwnerLabel = "app.kubernetes.io/part-of"
	Owner      = "countersign"
)
