# An accepted cluster's first request is approved if it comes from the hub's bootstrap account.
version: 1
clusters:
- names: ["edge-*"]
  users: ["system:serviceaccount:open-cluster-management:agent-registration-bootstrap"]
  # An edge cluster may be off for longer than its certificate lasts.
  rejoin: true
- names: ["prod-*"]
  users: ["system:serviceaccount:open-cluster-management:agent-registration-bootstrap"]
