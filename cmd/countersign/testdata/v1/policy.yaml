version: 1
nodeGroups:
- {name: all, nodes: ["*"], ipRanges: [192.0.2.0/24], dnsNames: ["{node}", "/db[0-9]/"], mustResemble: true, maxLifetime: 30d}
- {name: control-plane, nodes: [cp-1], labels: [node-role.kubernetes.io/control-plane], ipRanges: [198.51.100.251]}
sharedAddresses: [{nodes: ["edge-*"], ipRanges: [203.0.113.10], dnsNames: [shop.example]}]
reusedAddresses: {downFor: 5m}
reserved: {ipRanges: [192.0.2.254], dnsNames: ["**.corp.example"]}
bootstrap: [{nodes: ["worker-*"], groups: ["system:bootstrappers"], rejoin: true}]
clusters: [{names: ["edge-*"], users: [bootstrap]}]
