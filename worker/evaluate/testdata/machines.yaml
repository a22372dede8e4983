# Machines as each provider writes them, with the Node that belongs to each. Model-written, from the providers' source.
# `example` is a file in docs/policies. `answers` are the addresses at which the kubelet, with no certificate, listens.
- provider: Hetzner bare metal, with prefix lengths
  example: cluster-api
  machine:
    metadata: {name: md-0-x7k2p}
    spec: {clusterName: prod, infrastructureRef: {kind: HetznerBareMetalMachine, name: md-0-x7k2p}}
    status:
      addresses:
      - {type: InternalIP, address: 203.0.113.70/26}
      - {type: InternalIP, address: "2001:db8:7::2/64"}
      - {type: Hostname, address: md-0-x7k2p}
      - {type: InternalDNS, address: md-0-x7k2p}
  node: {name: bm-md-0-x7k2p, addresses: [ExternalIP=203.0.113.70, "ExternalIP=2001:db8:7::2", Hostname=bm-md-0-x7k2p]}
- provider: Hetzner bare metal, with a constant host name
  example: cluster-api
  machine:
    metadata: {name: md-0-q4w8z}
    spec: {clusterName: prod, providerID: "hrobot://2471", infrastructureRef: {kind: HetznerBareMetalMachine, name: md-0-q4w8z}}
    status: {addresses: [{type: ExternalIP, address: 203.0.113.71}, {type: Hostname, address: md-0-q4w8z}]}
  node: {name: bm-prod-2471, addresses: [ExternalIP=203.0.113.71, Hostname=bm-prod-2471]}
- provider: Metal3, which lists only what inspection saw
  example: cluster-api-proven
  machine:
    metadata: {name: workers-b5n6m}
    spec: {clusterName: prod, infrastructureRef: {kind: Metal3Machine, name: workers-b5n6m}}
    status: {addresses: [{type: InternalIP, address: 172.22.0.31}, {type: Hostname, address: localhost.localdomain}]}
  node: {name: workers-b5n6m, addresses: [InternalIP=192.168.111.21, Hostname=workers-b5n6m]}
  answers: [192.168.111.21]
- provider: AWS, with a secondary address
  example: cluster-api-proven
  machine:
    metadata: {name: md-0-c2v3b}
    spec: {clusterName: prod, providerID: "aws:///eu-west-1a/i-0123456789abcdef0"}
    status: {addresses: [{type: InternalDNS, address: ip-10-0-1-5.eu-west-1.compute.internal}, {type: InternalIP, address: 10.0.1.5}]}
  node:
    name: ip-10-0-1-5.eu-west-1.compute.internal
    addresses: [InternalIP=10.0.1.5, InternalIP=10.0.1.77, InternalDNS=ip-10-0-1-5.eu-west-1.compute.internal]
  answers: [10.0.1.5, 10.0.1.77]
- provider: AWS, with a resource-based name
  example: cluster-api
  machine:
    metadata: {name: md-0-h9j8k}
    spec: {clusterName: prod, providerID: "aws:///us-gov-west-1a/i-0123456789abcdef1"}
    status: {addresses: [{type: InternalDNS, address: ip-10-0-1-6.us-gov-west-1.compute.internal}, {type: InternalIP, address: 10.0.1.6}]}
  node:
    name: i-0123456789abcdef1.us-gov-west-1.compute.internal
    addresses: [InternalIP=10.0.1.6, Hostname=i-0123456789abcdef1.us-gov-west-1.compute.internal]
- provider: a MachinePool, whose Machine comes after its instance
  example: cluster-api
  late: true
  machine:
    metadata: {name: pool-0-t6y7u, labels: {cluster.x-k8s.io/pool-name: pool-0}}
    spec: {clusterName: prod, providerID: "aws:///us-east-1b/i-0123456789abcdef2"}
    status: {addresses: [{type: InternalIP, address: 10.0.1.7}]}
  node: {name: i-0123456789abcdef2.ec2.internal, addresses: [InternalIP=10.0.1.7, Hostname=i-0123456789abcdef2.ec2.internal]}
- provider: one that lists the name only as ExternalDNS
  example: cluster-api
  machine:
    metadata: {name: md-0-r1e2w}
    spec: {clusterName: prod}
    status: {addresses: [{type: ExternalDNS, address: calm-fox.maas.example}, {type: ExternalIP, address: 10.0.1.8}]}
  node: {name: calm-fox.maas.example, addresses: [InternalIP=10.0.1.8, Hostname=calm-fox.maas.example]}
