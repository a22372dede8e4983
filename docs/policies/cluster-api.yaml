# A node joins because its Machine expects it, and gets that Machine's addresses.
# This also suits Hetzner bare metal, MachinePools, and AWS with resource-based names.
# If the Machines are in a management cluster, name it with --machine-kubeconfig.
version: 1
machines:
  api: cluster.x-k8s.io
  namespace: fleet
  clusterName: prod
  bootstrapWindow: 1h
