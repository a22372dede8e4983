# Nodes that are named by instance id or by resource name, with no Machines. An address is reused soon after its
# instance is terminated, often before the Node is deleted.
version: 1
nodeGroups:
- name: instances
  nodes: ['/i-[0-9a-f]{17}(\.eu-west-1\.compute\.internal)?/']
  ipRanges: [198.51.100.0/25]
  dnsNames: ["{node}", "{host}.eu-west-1.compute.internal", "ip-{ip}.eu-west-1.compute.internal"]
reusedAddresses:
  downFor: 2m
