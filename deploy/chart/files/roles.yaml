# Generated from deploy/roles.go by make generate.
countersign:
  grants:
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - networking.k8s.io
      resources:
      - servicecidrs
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - authorization.k8s.io
      resources:
      - subjectaccessreviews
      verbs:
      - create
    when: always
  - namespace: kube-node-lease
    rule:
      apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-block
      resources:
      - validatingadmissionpolicies
      verbs:
      - list
      - watch
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kubernetes
      resources:
      - services
      verbs:
      - get
    when: always
  - namespace: default
    rule:
      apiGroups:
      - discovery.k8s.io
      resourceNames:
      - kubernetes
      resources:
      - endpointslices
      verbs:
      - get
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - k8s.ovn.org
      resources:
      - egressips
      verbs:
      - list
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - get
    when: ocm
  - namespace: MACHINE_NAMESPACE
    rule:
      apiGroups:
      - MACHINE_API
      resources:
      - machines
      verbs:
      - list
      - watch
    when: machines
  - namespace: CA_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - CA_NAME
      resources:
      - configmaps
      verbs:
      - get
    when: kubeletCA
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests/approval
      verbs:
      - update
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resourceNames:
      - kubernetes.io/kubelet-serving
      - kubernetes.io/kube-apiserver-client-kubelet
      resources:
      - signers
      verbs:
      - approve
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resources:
      - events
      verbs:
      - create
    when: always
  - namespace: kube-system
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-root-ca.crt
      resources:
      - configmaps
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resourceNames:
      - kubernetes.io/kube-apiserver-client
      resources:
      - signers
      verbs:
      - approve
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - list
      - watch
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - coordination.k8s.io
      resourceNames:
      - managed-cluster-lease
      resources:
      - leases
      verbs:
      - get
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes/proxy
      verbs:
      - get
    when: proxy
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-audit
      - countersign-peers
      resources:
      - secrets
      verbs:
      - get
      - patch
      - create
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resources:
      - pods
      verbs:
      - list
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - coordination.k8s.io
      resourceNames:
      - countersign-record
      resources:
      - leases
      verbs:
      - get
      - create
      - update
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-webhook
      resources:
      - secrets
      verbs:
      - get
      - update
      - patch
      - create
    when: webhook
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-webhook
      resources:
      - validatingwebhookconfigurations
      verbs:
      - get
      - update
      - patch
      - create
    when: webhook
  name: countersign:run
countersign-auditor:
  grants:
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - networking.k8s.io
      resources:
      - servicecidrs
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - authorization.k8s.io
      resources:
      - subjectaccessreviews
      verbs:
      - create
    when: always
  - namespace: kube-node-lease
    rule:
      apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-block
      resources:
      - validatingadmissionpolicies
      verbs:
      - list
      - watch
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kubernetes
      resources:
      - services
      verbs:
      - get
    when: always
  - namespace: default
    rule:
      apiGroups:
      - discovery.k8s.io
      resourceNames:
      - kubernetes
      resources:
      - endpointslices
      verbs:
      - get
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - k8s.ovn.org
      resources:
      - egressips
      verbs:
      - list
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - get
    when: ocm
  - namespace: MACHINE_NAMESPACE
    rule:
      apiGroups:
      - MACHINE_API
      resources:
      - machines
      verbs:
      - list
      - watch
    when: machines
  - namespace: CA_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - CA_NAME
      resources:
      - configmaps
      verbs:
      - get
    when: kubeletCA
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - get
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-policy
      resources:
      - configmaps
      verbs:
      - get
    when: always
  - namespace: kube-system
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-root-ca.crt
      resources:
      - configmaps
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - rbac.authorization.k8s.io
      resourceNames:
      - countersign:run
      - countersign:worker
      resources:
      - clusterrolebindings
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - rbac.authorization.k8s.io
      resources:
      - clusterrolebindings
      verbs:
      - list
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - rbac.authorization.k8s.io
      resources:
      - clusterroles
      verbs:
      - list
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-webhook
      resources:
      - validatingwebhookconfigurations
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-block
      resources:
      - validatingadmissionpolicybindings
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-strict
      resources:
      - validatingadmissionpolicies
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-strict
      resources:
      - validatingadmissionpolicybindings
      verbs:
      - get
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resources:
      - events
      verbs:
      - list
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resources:
      - pods
      verbs:
      - list
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resources:
      - pods/portforward
      verbs:
      - create
      - get
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-audit
      resources:
      - secrets
      verbs:
      - get
    when: always
  name: countersign:auditor
countersign-post:
  grants:
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resources:
      - pods
      verbs:
      - list
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resources:
      - pods/portforward
      verbs:
      - create
      - get
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-audit
      resources:
      - secrets
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-post
      resources:
      - configmaps
      verbs:
      - get
      - patch
      - create
    when: always
  name: countersign:post
countersign-publisher:
  grants:
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - list
      - watch
    when: always
  name: countersign:publisher
countersign-webhook:
  grants:
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - networking.k8s.io
      resources:
      - servicecidrs
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - authorization.k8s.io
      resources:
      - subjectaccessreviews
      verbs:
      - create
    when: always
  - namespace: kube-node-lease
    rule:
      apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-block
      resources:
      - validatingadmissionpolicies
      verbs:
      - list
      - watch
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kubernetes
      resources:
      - services
      verbs:
      - get
    when: always
  - namespace: default
    rule:
      apiGroups:
      - discovery.k8s.io
      resourceNames:
      - kubernetes
      resources:
      - endpointslices
      verbs:
      - get
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - k8s.ovn.org
      resources:
      - egressips
      verbs:
      - list
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - get
    when: ocm
  - namespace: MACHINE_NAMESPACE
    rule:
      apiGroups:
      - MACHINE_API
      resources:
      - machines
      verbs:
      - list
      - watch
    when: machines
  - namespace: CA_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - CA_NAME
      resources:
      - configmaps
      verbs:
      - get
    when: kubeletCA
  - namespace: RELEASE_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - countersign-webhook
      resources:
      - secrets
      verbs:
      - get
      - update
      - patch
      - create
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-webhook
      resources:
      - validatingwebhookconfigurations
      verbs:
      - get
      - update
      - patch
      - create
    when: always
  name: countersign:webhook
countersign-worker:
  grants:
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-system
      resources:
      - namespaces
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - networking.k8s.io
      resources:
      - servicecidrs
      verbs:
      - list
      - watch
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - authorization.k8s.io
      resources:
      - subjectaccessreviews
      verbs:
      - create
    when: always
  - namespace: kube-node-lease
    rule:
      apiGroups:
      - coordination.k8s.io
      resources:
      - leases
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - admissionregistration.k8s.io
      resourceNames:
      - countersign-block
      resources:
      - validatingadmissionpolicies
      verbs:
      - list
      - watch
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kubernetes
      resources:
      - services
      verbs:
      - get
    when: always
  - namespace: default
    rule:
      apiGroups:
      - discovery.k8s.io
      resourceNames:
      - kubernetes
      resources:
      - endpointslices
      verbs:
      - get
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - k8s.ovn.org
      resources:
      - egressips
      verbs:
      - list
    when: okd
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - get
    when: ocm
  - namespace: MACHINE_NAMESPACE
    rule:
      apiGroups:
      - MACHINE_API
      resources:
      - machines
      verbs:
      - list
      - watch
    when: machines
  - namespace: CA_NAMESPACE
    rule:
      apiGroups:
      - ""
      resourceNames:
      - CA_NAME
      resources:
      - configmaps
      verbs:
      - get
    when: kubeletCA
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resources:
      - certificatesigningrequests/approval
      verbs:
      - update
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resourceNames:
      - kubernetes.io/kubelet-serving
      - kubernetes.io/kube-apiserver-client-kubelet
      resources:
      - signers
      verbs:
      - approve
    when: always
  - namespace: default
    rule:
      apiGroups:
      - ""
      resources:
      - events
      verbs:
      - create
    when: always
  - namespace: kube-system
    rule:
      apiGroups:
      - ""
      resourceNames:
      - kube-root-ca.crt
      resources:
      - configmaps
      verbs:
      - get
    when: always
  - namespace: ""
    rule:
      apiGroups:
      - certificates.k8s.io
      resourceNames:
      - kubernetes.io/kube-apiserver-client
      resources:
      - signers
      verbs:
      - approve
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - cluster.open-cluster-management.io
      resources:
      - managedclusters
      verbs:
      - list
      - watch
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - coordination.k8s.io
      resourceNames:
      - managed-cluster-lease
      resources:
      - leases
      verbs:
      - get
    when: ocm
  - namespace: ""
    rule:
      apiGroups:
      - ""
      resources:
      - nodes/proxy
      verbs:
      - get
    when: proxy
  name: countersign:worker
