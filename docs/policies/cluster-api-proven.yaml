# For providers whose Machines list too few addresses. Metal3 lists what inspection saw, and AWS lists only the first
# address of each interface. The node may have another address if its kubelet responds there.
version: 1
machines:
  api: cluster.x-k8s.io
  namespace: fleet
  clusterName: prod
  allowProvenAddresses: true
