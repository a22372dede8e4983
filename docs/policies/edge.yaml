# Edge kubelets listen on another port, and a virtual kubelet requests its certificates as a service account.
version: 1
nodeGroups:
- name: edge
  nodes: ["edge-*"]
  ipRanges: [198.51.100.0/24]
  kubeletPort: 10350
  requireProof: true
- name: virtual
  nodes: ["virtual-*"]
  ipRanges: [10.244.0.0/16]
  requesters: ["system:serviceaccount:kube-system:virtual-kubelet"]
- name: cloud
  nodes: ["cp-*", "worker-*"]
  ipRanges: [192.0.2.0/24]
  requireProof: true
