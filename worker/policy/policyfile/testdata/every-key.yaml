version: 1
nodeGroups:
- {name: a, nodes: [a-*], labels: [node-role.kubernetes.io/worker], ipRanges: [192.0.2.0/24], dnsNames: ["{node}"],
   mustResemble: true, maxLifetime: 30d, requireProof: true}
sharedAddresses: [{nodes: [a-*], ipRanges: [198.51.100.1], dnsNames: [vip.example]}]
reusedAddresses: {downFor: 5m}
reserved: {ipRanges: [203.0.113.0/24], dnsNames: ["**.internal.example"]}
dns: {server: 192.0.2.53, except: ["{host}"]}
machines: {api: cluster.x-k8s.io, namespace: default, clusterName: prod, bootstrapWindow: 1h, except: [cp-*],
  allowProvenAddresses: true, rejoin: true}
bootstrap: [{nodes: ["/a-[0-9]+/"], users: [alice], groups: [installers], rejoin: true}]
clusters: [{names: [edge-*], users: [bob], groups: [agents], rejoin: true}]
