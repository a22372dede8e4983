# Generated from deploy/chart, with its default values, by make generate.
---
# Source: countersign/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: countersign-auditor
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
---
# Source: countersign/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: countersign
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
---
# Source: countersign/templates/audit.yaml
# The first pod to start writes the auditor's password to this Secret.
apiVersion: v1
kind: Secret
metadata:
  name: countersign-audit
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
---
# Source: countersign/templates/audit.yaml
# The first pod to start writes the certificate for peer authentication to this Secret.
apiVersion: v1
kind: Secret
metadata:
  name: countersign-peers
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: countersign:auditor
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
- {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["list","watch"]}
- {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
- {"apiGroups":[""],"resources":["nodes"],"verbs":["get"]}
- {"apiGroups":["networking.k8s.io"],"resources":["servicecidrs"],"verbs":["list","watch"]}
- {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-block"],"resources":["validatingadmissionpolicies"],"verbs":["list","watch"]}
- {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["get"]}
- {"apiGroups":["rbac.authorization.k8s.io"],"resourceNames":["countersign:run","countersign:worker"],"resources":["clusterrolebindings"],"verbs":["get"]}
- {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterrolebindings"],"verbs":["list"]}
- {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterroles"],"verbs":["list"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-webhook"],"resources":["validatingwebhookconfigurations"],"verbs":["get"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-block"],"resources":["validatingadmissionpolicybindings"],"verbs":["get"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-strict"],"resources":["validatingadmissionpolicies"],"verbs":["get"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-strict"],"resources":["validatingadmissionpolicybindings"],"verbs":["get"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: countersign:run
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["kube-system"],"resources":["namespaces"],"verbs":["get"]}
- {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["list","watch"]}
- {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
- {"apiGroups":[""],"resources":["nodes"],"verbs":["get"]}
- {"apiGroups":["networking.k8s.io"],"resources":["servicecidrs"],"verbs":["list","watch"]}
- {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
- {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["countersign-block"],"resources":["validatingadmissionpolicies"],"verbs":["list","watch"]}
- {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["get"]}
- {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests/approval"],"verbs":["update"]}
- {"apiGroups":["certificates.k8s.io"],"resourceNames":["kubernetes.io/kubelet-serving","kubernetes.io/kube-apiserver-client-kubelet"],"resources":["signers"],"verbs":["approve"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: countersign:auditor
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "countersign:auditor"}
subjects:
- {kind: ServiceAccount, name: countersign-auditor, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: countersign:run
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "countersign:run"}
subjects:
- {kind: ServiceAccount, name: countersign, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:auditor
  namespace: default
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["kubernetes"],"resources":["services"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["events"],"verbs":["list"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:auditor
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:auditor
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["countersign-policy"],"resources":["configmaps"],"verbs":["get"]}
- {"apiGroups":[""],"resourceNames":["kube-root-ca.crt"],"resources":["configmaps"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
- {"apiGroups":[""],"resources":["pods/portforward"],"verbs":["create","get"]}
- {"apiGroups":[""],"resourceNames":["countersign-audit"],"resources":["secrets"],"verbs":["get"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:run
  namespace: default
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["kubernetes"],"resources":["services"],"verbs":["get"]}
- {"apiGroups":[""],"resources":["events"],"verbs":["create"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:run
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: countersign:run
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
rules:
- {"apiGroups":[""],"resourceNames":["kube-root-ca.crt"],"resources":["configmaps"],"verbs":["get"]}
- {"apiGroups":[""],"resourceNames":["countersign-audit","countersign-peers"],"resources":["secrets"],"verbs":["get","patch","create"]}
- {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
- {"apiGroups":["coordination.k8s.io"],"resourceNames":["countersign-record"],"resources":["leases"],"verbs":["get","create","update"]}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:auditor
  namespace: default
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:auditor"}
subjects:
- {kind: ServiceAccount, name: countersign-auditor, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:auditor
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:auditor"}
subjects:
- {kind: ServiceAccount, name: countersign-auditor, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:auditor
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:auditor"}
subjects:
- {kind: ServiceAccount, name: countersign-auditor, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:run
  namespace: default
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:run"}
subjects:
- {kind: ServiceAccount, name: countersign, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:run
  namespace: kube-node-lease
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:run"}
subjects:
- {kind: ServiceAccount, name: countersign, namespace: kube-system}
---
# Source: countersign/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: countersign:run
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "countersign:run"}
subjects:
- {kind: ServiceAccount, name: countersign, namespace: kube-system}
---
# Source: countersign/templates/workloads.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: countersign
  namespace: kube-system
  labels:
    app.kubernetes.io/part-of: countersign
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: countersign
      app.kubernetes.io/component: run
  template:
    metadata:
      labels:
        app.kubernetes.io/name: countersign
        app.kubernetes.io/component: run
    spec:
      serviceAccountName: countersign
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      hostNetwork: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
      - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
      - name: chown-state-dir
        image: "countersign:0.4.0"
        imagePullPolicy: IfNotPresent
        args: [own-folder, /state]
        securityContext:
          runAsNonRoot: false
          runAsUser: 0
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL], add: [CHOWN]}
        volumeMounts:
        - {name: state, mountPath: /state}
      containers:
      - name: countersign
        image: "countersign:0.4.0"
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --namespace=kube-system
        - --listen=127.0.0.1:9764
        - --record-size=8Gi
        - --audit-listen=0.0.0.0:4764
        - --share-record
        - --kubelet-port=10250
        env:
        - {name: XDG_STATE_HOME, value: /state}
        - name: MEMORY_LIMIT_MIB
          valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
        - {name: GOMEMLIMIT, value: $(MEMORY_LIMIT_MIB)000000}
        ports:
        - {name: metrics, containerPort: 9764}
        - {name: audit, containerPort: 4764}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics, host: 127.0.0.1}
          periodSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics, host: 127.0.0.1}
          timeoutSeconds: 5
        resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"20m","memory":"128Mi"}}
        securityContext:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: state, mountPath: /state}
      volumes:
      - name: state
        hostPath: {path: "/var/lib/countersign", type: DirectoryOrCreate}
