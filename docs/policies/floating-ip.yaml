# An address and its name move between two edge nodes.
version: 1
nodeGroups:
- name: all
  nodes: ["edge-*", "app-*"]
  ipRanges: [192.0.2.192/27]
sharedAddresses:
- nodes: [edge-a, edge-b]
  ipRanges: [203.0.113.10]
  dnsNames: [ingress.shop.example]
