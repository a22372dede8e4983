# Scenarios about who owns a name, with the expected verdicts and no policy. Model-labelled.
# The steps are those of scenarios.yaml, and these:
#   ask with names: [...]    the request has these names instead of the Node's addresses
#   ask with discard: true   the kubelet does not serve the issued certificate
#   relay: A, to: B          TCP connections to host:port A are forwarded to host:port B
# Fake kubelets also listen in 192.0.2.192/26 and 2001:db8:200::/48.
- story: replacement-renews-while-the-old-node-remains
  why: it requests exactly the names that it was given
  steps:
  - node: {name: old-123, addresses: [InternalIP=10.200.123.1, ExternalIP=203.0.113.123, Hostname=old-123]}
  - {ask: old-123, want: approved}
  - stop: old-123
  - node: {name: new-123, addresses: [InternalIP=10.200.123.1, ExternalIP=203.0.113.123, Hostname=new-123]}
  - {ask: new-123, want: approved}
  - {ask: new-123, want: approved}
- story: reinstalled-node-gets-a-younger-down-nodes-address
  why: the reinstall keeps the Node object, and DHCP assigns the address of a machine that was retired
  steps:
  - node: {name: first-124, addresses: [InternalIP=10.200.124.1, Hostname=first-124]}
  - {ask: first-124, want: approved}
  - node: {name: second-124, addresses: [InternalIP=10.200.124.2, Hostname=second-124]}
  - {ask: second-124, want: approved}
  - stop: second-124
  - wipe: first-124
  - bootstrap: first-124
  - node: {name: first-124, addresses: [InternalIP=10.200.124.2, Hostname=first-124]}
  - {ask: first-124, want: approved}
- story: shared-nat-address-approved-by-hand-then-renewed
  why: the operator has approved these exact names once
  steps:
  - node: {name: shop-a-126, addresses: [InternalIP=10.200.126.1, ExternalIP=203.0.113.126, Hostname=shop-a-126]}
  - node: {name: shop-b-126, addresses: [InternalIP=10.200.126.2, ExternalIP=203.0.113.126, Hostname=shop-b-126]}
  - {ask: shop-b-126, byHand: true}
  - {ask: shop-b-126, want: approved}
- story: three-nodes-share-a-nat-address-and-renew-in-turn
  why: one manual approval for each node lasts through later renewals, in any order
  steps:
  - node: {name: shop-a-201, addresses: [InternalIP=10.201.201.1, ExternalIP=203.0.113.171, Hostname=shop-a-201]}
  - {ask: shop-a-201, want: approved}
  - node: {name: shop-b-201, addresses: [InternalIP=10.201.201.2, ExternalIP=203.0.113.171, Hostname=shop-b-201]}
  - node: {name: shop-c-201, addresses: [InternalIP=10.201.201.3, ExternalIP=203.0.113.171, Hostname=shop-c-201]}
  - {ask: shop-b-201, byHand: true}
  - {ask: shop-c-201, byHand: true}
  - {ask: shop-a-201, byHand: true}
  - {ask: shop-b-201, want: approved}
  - {ask: shop-c-201, want: approved}
  - {ask: shop-a-201, want: approved}
  - {ask: shop-b-201, want: approved}
- story: edge-proxy-shares-the-nodes-identity
  why: the platform approves the proxy's certificate; the kubelet, behind NAT, then renews with unchanged names
  steps:
  - node: {name: kiosk-108, addresses: [InternalIP=10.201.108.1, Hostname=kiosk-108]}
  - {ask: kiosk-108, want: approved}
  - {ask: kiosk-108, names: [kubernetes, kubernetes.default.svc, 10.96.0.1, 127.0.0.1], discard: true, byHand: true, want: pending}
  - {ask: kiosk-108, want: approved}
- story: lists-a-firewalled-address-to-block-a-renewal
  why: "Can't: block a running node's renewal"
  steps:
  - node: {name: owner-141, addresses: [InternalIP=10.200.141.1, ExternalIP=203.0.113.141, Hostname=owner-141]}
  - {ask: owner-141, want: approved}
  - node: {name: rogue-141, addresses: [InternalIP=10.200.141.2, ExternalIP=203.0.113.141, Hostname=rogue-141]}
  - {ask: owner-141, want: approved}
- story: proves-a-public-address-by-relay-then-swaps-it
  why: "Can't: add an address at which it can't answer. Any outside host that forwards port 10250 supplies the first one"
  steps:
  - node: {name: rogue-143, addresses: [InternalIP=10.200.143.1, Hostname=rogue-143]}
  - {ask: rogue-143, want: approved}
  - node: {name: rogue-143, addresses: [InternalIP=10.200.143.1, ExternalIP=203.0.113.143, Hostname=rogue-143]}
  - {ask: rogue-143, want: pending}
  - {relay: 192.0.2.243:10250, to: 10.200.143.1:10250}
  - node: {name: rogue-143, addresses: [InternalIP=10.200.143.1, ExternalIP=192.0.2.243, Hostname=rogue-143]}
    at: [10.200.143.1:10250]
  - {ask: rogue-143}
  - node: {name: rogue-143, addresses: [InternalIP=10.200.143.1, ExternalIP=203.0.113.143, Hostname=rogue-143]}
  - {ask: rogue-143, want: pending}
- story: keeps-the-dns-name-of-a-swapped-address
  why: "Can't: get a live Node's address. It swaps, swaps back, and renews the name after another Node has it"
  steps:
  - node: {name: rogue-144, addresses: [InternalIP=10.200.144.2, ExternalIP=203.0.113.244, Hostname=rogue-144]}
  - {ask: rogue-144, want: approved}
  - node: {name: rogue-144, addresses: [InternalIP=10.200.144.2, ExternalIP=203.0.113.144, Hostname=rogue-144, ExternalDNS=ec2-203-0-113-144.cloud.example]}
  - {ask: rogue-144}
  - node: {name: rogue-144, addresses: [InternalIP=10.200.144.2, ExternalIP=203.0.113.244, Hostname=rogue-144, ExternalDNS=ec2-203-0-113-144.cloud.example]}
  - {ask: rogue-144}
  - node: {name: owner-144, addresses: [InternalIP=10.200.144.1, ExternalIP=203.0.113.144, Hostname=owner-144, ExternalDNS=ec2-203-0-113-144.cloud.example]}
  - {ask: owner-144, byHand: true}
  - {ask: rogue-144, want: pending}
- story: registers-with-the-taint-to-stay-new
  why: "Can't: add an address at which it can't answer. A kubelet sets its own taints when it registers"
  steps:
  - node: {name: rogue-145, uninitialized: true, addresses: [InternalIP=10.200.145.1, Hostname=rogue-145]}
  - {ask: rogue-145, want: approved}
  - node: {name: rogue-145, uninitialized: true, addresses: [InternalIP=10.200.145.1, InternalIP=10.201.145.50, Hostname=rogue-145]}
  - {ask: rogue-145}
  - node: {name: rogue-145, uninitialized: true, addresses: [InternalIP=10.200.145.1, InternalIP=10.201.145.51, Hostname=rogue-145]}
  - {ask: rogue-145, want: pending}
- story: spells-a-live-nodes-address-without-requesting-it
  why: "Can't: get a live Node's address. The name is the provider's DNS name for the owner's address"
  steps:
  - node: {name: i-0aa11bb22cc330146, addresses: [InternalIP=10.200.146.1, Hostname=i-0aa11bb22cc330146]}
  - {ask: i-0aa11bb22cc330146, want: approved}
  - node: {name: rogue-146, addresses: [InternalIP=10.200.146.2, InternalIP=10.200.146.1, Hostname=rogue-146, InternalDNS=ip-10-200-146-1.vpc.example]}
    at: [10.200.146.2:10250]
  - {ask: rogue-146, names: [10.200.146.2, rogue-146, ip-10-200-146-1.vpc.example], want: pending}
- story: rogue-renews-an-address-that-its-owner-now-lists
  steps:
  - node: {name: rogue-211, addresses: [InternalIP=10.200.211.2, InternalIP=10.200.211.1, Hostname=rogue-211]}
    at: [10.200.211.2:10250]
  - {ask: rogue-211, want: approved}
  - node: {name: owner-211, addresses: [InternalIP=10.200.211.1, Hostname=owner-211]}
  - {ask: owner-211}
  - {ask: rogue-211, want: pending}
- story: older-node-with-a-tainted-certificate-replaces-a-down-node
  why: its next request counts as a first one, and it answers at the down node's private address to get the public one
  steps:
  - node: {name: rogue-206, uninitialized: true, addresses: [InternalIP=10.200.206.2, Hostname=rogue-206]}
  - {ask: rogue-206, want: approved}
  - node: {name: rogue-206, addresses: [InternalIP=10.200.206.2, Hostname=rogue-206]}
  - node: {name: owner-206, addresses: [InternalIP=10.200.206.1, ExternalIP=203.0.113.176, Hostname=owner-206]}
  - {ask: owner-206, want: approved}
  - stop: owner-206
  - node: {name: rogue-206, addresses: [InternalIP=10.200.206.2, InternalIP=10.200.206.1, ExternalIP=203.0.113.176, Hostname=rogue-206]}
  - {ask: rogue-206, want: pending}
  # It uses its one first request, then registers with and without the taint to get another.
  - node: {name: rogue-206, addresses: [InternalIP=10.200.206.2, Hostname=rogue-206]}
  - {ask: rogue-206, want: approved}
  - drop: rogue-206
  - node: {name: rogue-206, uninitialized: true, addresses: [InternalIP=10.200.206.2, Hostname=rogue-206]}
  - {ask: rogue-206, want: approved}
  - drop: rogue-206
  - node: {name: rogue-206, addresses: [InternalIP=10.200.206.2, InternalIP=10.201.206.50, Hostname=rogue-206]}
  - {ask: rogue-206, want: pending}
- story: manually-approved-reserved-address-makes-the-next-request-first
  why: the API server's certificate names one address of this worker, so an operator approved its first request
  steps:
  - node: {name: rogue-207, addresses: [InternalIP=10.200.207.1, InternalIP=198.51.100.250, Hostname=rogue-207]}
  - {ask: rogue-207, byHand: true, want: pending}
  - node: {name: rogue-207, addresses: [InternalIP=10.200.207.1, InternalIP=10.201.207.50, Hostname=rogue-207]}
  - {ask: rogue-207, want: pending}
