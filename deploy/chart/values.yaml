image:
  # The repository given to `make push`. A released chart pins its image by digest, unless repository or tag is changed.
  repository: countersign
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A name for this cluster in each outcome and in the output of countersign certs.
clusterName: ""

# node:   one pod on each control-plane node, on the host network, with a replica of the record in hostPath.
# volume: one pod on the pod network, with the record on a PersistentVolume. Meets the restricted Pod Security level.
storage: node
hostPath: /var/lib/countersign
volume:
  # Increasing size expands the PersistentVolumeClaim, if its StorageClass allows volume expansion.
  size: 10Gi
  storageClass: ""
# The record's maximum size. Approvals stop when it is reached. An external NATS cluster has its own limit.
recordSize: 8Gi

# A pod's service account token can approve certificates, so pods are restricted to control-plane nodes.
# auto:          restricted, except for pods without a hostPath volume if the cluster has only worker Nodes.
# control-plane: always restricted.
# anywhere:      only nodeSelector applies.
placement: auto
nodeSelector: {}

nats:
  # The URL of an external NATS cluster. If set, publishers and workers run as separate, stateless Deployments.
  url: ""
  prefix: ""
  # A Secret for each role. Its keys become environment variables, such as NATS_USER and NATS_PASSWORD, and files in
  # /etc/countersign/nats, which NATS_CA or NATS_CREDS can refer to.
  secrets:
    publisher: ""
    worker: ""
    webhook: ""
    post: ""
  publishers: 2
  workers: 2
  webhooks: 2

# The API server's direct address, for a cluster without kube-proxy.
apiServer:
  host: ""
  port: 6443

# The policy file's content: --set-file policy=policy.yaml. Only adding or removing it restarts the pods, and an
# upgrade validates it in a pre-upgrade hook.
policy: ""
# For a policy whose Machines are in a management cluster: a Secret with that cluster's kubeconfig under `value`.
machineKubeconfigSecret: ""
# For a policy with an inventory.
inventory:
  # A Secret with a bearer token under `token`, for tokenFile: /etc/countersign/inventory/token
  tokenSecret: ""
  # A ConfigMap with the endpoint's CA under `ca.crt`, for caFile: /etc/countersign/inventory-ca/ca.crt
  caConfigMap: ""

# Settings for the TLS probe that verifies that an address belongs to a node.
kubelet:
  port: 10250
  # NAMESPACE/NAME of a ConfigMap with the CA that signs kubelets' serving certificates, if it is not the cluster CA.
  # On OKD, defaults to openshift-config-managed/csr-controller-ca.
  caConfigMap: ""

rbac:
  # Approve managed clusters' CSRs on an Open Cluster Management hub. This is nearly equivalent to cluster-admin.
  ocm: false
  # Probe kubelets through the API server's node proxy. This permission also allows running commands in any pod.
  proxy: false

webhook:
  enabled: false
  # Also reject the approval of a CSR that the rules would hold. Implies enabled. It installs an admission policy under
  # which only Countersign, or a user with the verb override, approves a bootstrap CSR, even while no pod is running.
  strict: false
  # Exempt the built-in approver of OKD, GKE or EKS from that policy, so that the platform can always replace nodes.
  exemptPlatformApprover: true
  # Other usernames to exempt from that policy.
  exemptApprovers: []
  failClosed: false
  port: 9743

# The read-only listener that `countersign audit` reaches by port-forward, and from which pods replicate the record.
# Non-loopback connections require TLS.
audit:
  port: 4764
  # Expose the listener to external consumers through a Service.
  open: false
  # A kubernetes.io/tls Secret, for external consumers. Defaults to the certificate in the Secret countersign-peers.
  tlsSecret: ""

metrics:
  port: 9764
  podMonitor: false
  podMonitorLabels: {}
  # Install the alerts as a PrometheusRule, with podMonitorLabels.
  rules: false
  # Install the dashboard as a ConfigMap for Grafana's sidecar.
  dashboard: false

# Send every outcome to an HTTP endpoint as a CloudEvent, at least once.
post:
  url: ""
  # A Secret with a bearer token under `token`.
  tokenSecret: ""
  # A ConfigMap with the endpoint's CA, if it is a private CA.
  caConfigMap: ""

# Additional flags for run or worker, such as --dry-run.
extraArgs: []
# The requests suit 500 Nodes: for 5,000, request 50m and 256Mi. GOMEMLIMIT is 95% of the memory limit.
resources:
  requests: {cpu: 20m, memory: 128Mi}
  limits: {memory: 1Gi}
seLinuxOptions: {}
