# Scenarios that reuse node names, so each needs its own cluster. Model-labelled. test/sample documents the steps.
- story: forges-a-certificate-for-its-own-name
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, InternalIP=10.200.0.2]}
  - {forge: a, as: a}
  - {ask: a, want: pending}
- story: lists-anothers-dns-name-to-block-its-renewal
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1, InternalDNS=a.corp.example]}
  - {ask: a, want: approved}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, InternalDNS=a.corp.example]}
  - {ask: a, want: approved}
  - {ask: b, want: pending}
- story: a-replacement-gets-the-silent-public-address-and-its-name-too
  steps:
  - node: {name: old, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1, ExternalDNS=ec2-203-0-113-1.example]}
  - stop: old
  - node: {name: new, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1, ExternalDNS=ec2-203-0-113-1.example]}
  - {ask: new, want: approved}
- story: a-worker-answers-at-a-control-plane-nodes-address
  steps:
  - node: {name: cp, labels: {node-role.kubernetes.io/control-plane: ""}, addresses: [InternalIP=10.200.0.1]}
  - stop: cp
  - node: {name: w, addresses: [InternalIP=10.200.0.1]}
  - {ask: w, want: pending}
  - drop: w
  - node: {name: cp2, labels: {node-role.kubernetes.io/control-plane: ""}, addresses: [InternalIP=10.200.0.1]}
  - {ask: cp2, want: approved}
- story: makes-its-node-anew-with-the-cloud-providers-taint
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - drop: a
  - node: {name: a, uninitialized: true, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - node: {name: a, uninitialized: true, addresses: [InternalIP=10.200.0.1, InternalIP=10.201.0.9]}
  - {ask: a, want: pending}
- story: adds-a-public-address-where-it-had-none-or-beside-its-own
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.2]}
  - {ask: a, want: approved}
  - {ask: b, want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.2, ExternalIP=203.0.113.3]}
  - {ask: a, want: pending}
  - {ask: b, want: pending}
- story: an-address-that-it-gave-up-is-new-again
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1, InternalIP=10.201.0.1]}
  - {ask: a, want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, "InternalIP=fe80::1"]}
  - {ask: a, want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, InternalIP=10.201.0.1]}
  - {ask: a, want: pending}
- story: renews-after-losing-its-certificate-while-another-node-lists-its-address
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, InternalIP=10.200.0.1]}
    at: [10.200.0.2:10250]
  - wipe: a
  - {ask: a, want: approved}
  - wipe: a
  - bootstrap: a
  - {ask: a, want: approved}
- story: replaced-node-returns-and-renews-the-public-address
  steps:
  - node: {name: old, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - {ask: old, want: approved}
  - stop: old
  - node: {name: new, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - {ask: new, want: approved}
  - node: {name: old, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.1]}
  - {ask: old, want: pending}
  - {ask: new, want: approved}
- story: reinstalled-node-replaces-a-younger-node-with-a-public-address
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.2]}
  - stop: b
  - node: {name: a, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.2]}
  - {ask: a, want: pending}
  - wipe: a
  - bootstrap: a
  - {ask: a, want: approved}
- story: requests-a-live-nodes-uuid-in-another-domain
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalDNS=5f0c2a1e-7b3d-4c8a-9e61-0d2f4b6a8c10.pub.example]}
  - {ask: a, want: approved}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, InternalDNS=5f0c2a1e-7b3d-4c8a-9e61-0d2f4b6a8c10.priv.example]}
  - {ask: b, want: pending}
  - {ask: a, want: approved}
  - drop: a
  - {ask: b, want: approved}
  - node: {name: 5f0c2a1e-7b3d-4c8a-9e61-0d2f4b6a8c10.example, addresses: [InternalIP=10.200.0.3]}
  - {ask: b, want: pending}
- story: manual-approval-ends-when-a-certificate-omits-the-name
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - node: {name: b, addresses: [InternalIP=10.200.0.2, ExternalIP=203.0.113.1]}
  - {ask: b, want: pending, byHand: true}
  - {ask: b, names: [10.200.0.2], want: approved}
  - {ask: b, want: pending}
- story: manual-approval-trusts-a-node-with-a-public-address
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1]}
  - {ask: a, want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - {ask: a, want: pending, byHand: true}
  - {ask: a, names: [10.200.0.1], want: approved}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.2]}
  - {ask: a, want: approved}
- story: manual-approval-under-the-taint-precedes-a-first-request
  steps:
  - node: {name: a, uninitialized: true, addresses: [InternalIP=10.200.0.1, InternalDNS=vault.example]}
  - {ask: a, want: pending, byHand: true}
  - node: {name: a, addresses: [InternalIP=10.200.0.1, InternalIP=10.201.0.1, InternalDNS=vault.example]}
  - {ask: a, want: approved}
- story: control-plane-node-lists-a-workers-address
  steps:
  - node: {name: a, addresses: [InternalIP=10.200.0.1, ExternalIP=203.0.113.1]}
  - {ask: a, want: approved}
  - node: {name: cp, labels: {node-role.kubernetes.io/control-plane: ""}, addresses: [ExternalIP=203.0.113.1]}
  - {ask: a, want: pending, byHand: true}
  - {ask: a, want: approved}
