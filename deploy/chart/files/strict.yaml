# Generated from deploy/strict.go by make generate.
binding:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    labels:
      app.kubernetes.io/part-of: countersign
    name: countersign-strict
  spec:
    policyName: countersign-strict
    validationActions:
    - Deny
platformApprovers:
  EKS:
  - eks:certificate-controller
  GKE:
  - system:gcp-controller-manager
  OKD:
  - system:serviceaccount:openshift-cluster-machine-approver:machine-approver-sa
policy:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    labels:
      app.kubernetes.io/part-of: countersign
    name: countersign-strict
  spec:
    failurePolicy: Fail
    matchConditions:
    - expression: oldObject.spec.signerName == 'kubernetes.io/kube-apiserver-client-kubelet'
      name: kubelet-client-signer
    - expression: '!(oldObject.spec.?username.orValue('''').startsWith(''system:node:'')
        && ''system:nodes'' in oldObject.spec.?groups.orValue([]))'
      name: requester-is-not-a-node
    - expression: object.?status.?conditions.orValue([]).exists(c, c.type == 'Approved')
        && !oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Approved')
      name: adds-approved-condition
    matchConstraints:
      matchPolicy: Equivalent
      namespaceSelector: {}
      objectSelector: {}
      resourceRules:
      - apiGroups:
        - certificates.k8s.io
        apiVersions:
        - '*'
        operations:
        - UPDATE
        resources:
        - certificatesigningrequests/approval
        scope: '*'
    validations:
    - expression: request.userInfo.username in variables.approvers || authorizer.group('certificates.k8s.io').resource('signers').name(oldObject.spec.signerName).check('override').allowed()
        || authorizer.group('certificates.k8s.io').resource('signers').name('kubernetes.io/*').check('override').allowed()
      message: only Countersign, or a user with the verb override on the signer, may
        approve a kubelet's bootstrap or recovery request
      reason: Forbidden
    variables:
    - expression: '[]'
      name: approvers
