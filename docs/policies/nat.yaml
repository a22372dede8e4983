# Every node of the shop lists the router's address as its external one.
version: 1
nodeGroups:
- name: shop
  nodes: ["shop-*"]
  ipRanges: [192.0.2.128/27]
- name: office
  nodes: ["office-*"]
  ipRanges: [192.0.2.160/27]
sharedAddresses:
- nodes: ["shop-*"]
  ipRanges: [203.0.113.7]
