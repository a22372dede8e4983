{{- /* The pod template of one command. */}}
{{- define "countersign.pod" -}}
{{- $v := .root.Values }}
{{- $run := eq .command "run" }}
{{- $hostStorage := and $run (eq $v.storage "node") }}
{{- $post := eq .command "post" }}
{{- $evaluates := not (or $post (eq .command "publisher")) }}
{{- $webhook := or (eq .command "webhook") (and $run (or $v.webhook.enabled $v.webhook.strict)) }}
{{- $inventory := ternary ($v.inventory | default dict) dict $evaluates }}
{{- $natsSecret := get $v.nats.secrets .command }}
{{- $healthHost := ternary "127.0.0.1" "" (and $hostStorage (not $v.metrics.podMonitor)) }}
{{- $image := include "countersign.image" .root -}}
metadata:
  labels:
    {{- include "countersign.selector" .command | nindent 4 }}
spec:
  serviceAccountName: {{ include "countersign.account" .command }}
  enableServiceLinks: false
  {{- if eq .root.Release.Namespace "kube-system" }}
  priorityClassName: system-cluster-critical
  {{- end }}
  {{- include "countersign.placement" (dict "root" .root "hostStorage" $hostStorage) }}
  {{- if not $run }}
  topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "countersign.selector" .command | nindent 8 }}
  {{- end }}
  {{- if $hostStorage }}
  initContainers:
  - name: chown-state-dir
    image: {{ $image | quote }}
    imagePullPolicy: {{ $v.image.pullPolicy }}
    args: [own-folder, /state]
    securityContext:
      runAsNonRoot: false
      runAsUser: 0
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL], add: [CHOWN]}
    volumeMounts:
    - {name: state, mountPath: /state}
  {{- end }}
  containers:
  - name: countersign
    image: {{ $image | quote }}
    imagePullPolicy: {{ $v.image.pullPolicy }}
    args:
    {{- if $post }}
    - audit
    - --follow
    - --durable=configmap/countersign-post
    - {{ printf "--post=%s" $v.post.url | quote }}
    {{- if $v.post.tokenSecret }}
    - --post-token-file=/etc/countersign/post/token
    {{- end }}
    {{- else }}
    - {{ .command }}
    {{- with $v.clusterName }}
    - {{ printf "--cluster-name=%s" . | quote }}
    {{- end }}
    {{- end }}
    - --namespace={{ .root.Release.Namespace }}
    - --listen={{ $healthHost }}:{{ $v.metrics.port }}
    {{- if $run }}
    - --record-size={{ $v.recordSize }}
    - --audit-listen={{ ternary "0.0.0.0" "127.0.0.1" (or $hostStorage $v.audit.open) }}:{{ $v.audit.port }}
    - --share-record
    {{- if $v.audit.tlsSecret }}
    - --audit-cert=/etc/countersign/audit/tls.crt
    - --audit-key=/etc/countersign/audit/tls.key
    {{- end }}
    {{- else if $v.nats.url }}
    - {{ printf "--nats-url=%s" $v.nats.url | quote }}
    {{- with $v.nats.prefix }}
    - --nats-prefix={{ . }}
    {{- end }}
    {{- end }}
    {{- if and $evaluates $v.policy }}
    - --policy=/etc/countersign/policy/policy.yaml
    {{- end }}
    {{- if and $evaluates $v.machineKubeconfigSecret }}
    - --machine-kubeconfig=/etc/countersign/machines/value
    {{- end }}
    {{- if $evaluates }}
    {{- with $v.kubelet.port }}
    - --kubelet-port={{ . }}
    {{- end }}
    {{- with include "countersign.kubeletCA" .root }}
    - --kubelet-ca-configmap={{ . }}
    {{- end }}
    {{- end }}
    {{- if $webhook }}
    {{- if $run }}
    - --webhook
    {{- end }}
    - --bind=:{{ $v.webhook.port }}
    - --strict={{ $v.webhook.strict }}
    - --fail-closed={{ $v.webhook.failClosed }}
    {{- end }}
    {{- if or $run (eq .command "worker") }}
    {{- range $v.extraArgs }}
    - {{ . | quote }}
    {{- end }}
    {{- end }}
    env:
    - {name: XDG_STATE_HOME, value: /state}
    {{- if and $post $v.post.caConfigMap }}
    - {name: SSL_CERT_DIR, value: /etc/countersign/post-ca}
    {{- end }}
    {{- /* A megabyte for each mebibyte leaves 5% of the limit to memory outside the Go heap, such as SQLite's. */}}
    - name: MEMORY_LIMIT_MIB
      valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
    - {name: GOMEMLIMIT, value: $(MEMORY_LIMIT_MIB)000000}
    {{- with $v.apiServer.host }}
    - {name: KUBERNETES_SERVICE_HOST, value: {{ . | quote }}}
    - {name: KUBERNETES_SERVICE_PORT, value: {{ $v.apiServer.port | quote }}}
    {{- end }}
    {{- with $natsSecret }}
    envFrom:
    - secretRef: {name: {{ . | quote }}}
    {{- end }}
    ports:
    - {name: metrics, containerPort: {{ $v.metrics.port }}}
    {{- if $run }}
    - {name: audit, containerPort: {{ $v.audit.port }}}
    {{- end }}
    {{- if $webhook }}
    - {name: webhook, containerPort: {{ $v.webhook.port }}}
    {{- end }}
    readinessProbe:
      httpGet: {path: /readyz{{ if $webhook }}/webhook{{ end }}, port: metrics{{ with $healthHost }}, host: {{ . }}{{ end }}}
      periodSeconds: 2
    livenessProbe:
      httpGet: {path: /healthz, port: metrics{{ with $healthHost }}, host: {{ . }}{{ end }}}
      timeoutSeconds: 5
    resources: {{ toJson $v.resources }}
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    {{- $secrets := dict "nats" $natsSecret "machines" (ternary $v.machineKubeconfigSecret "" $evaluates) "inventory" $inventory.tokenSecret "audit" (ternary $v.audit.tlsSecret "" $run) "post" (ternary $v.post.tokenSecret "" $post) }}
    volumeMounts:
    {{- if $inventory.caConfigMap }}
    - {name: inventory-ca, mountPath: /etc/countersign/inventory-ca, readOnly: true}
    {{- end }}
    {{- if and $post $v.post.caConfigMap }}
    - {name: post-ca, mountPath: /etc/countersign/post-ca, readOnly: true}
    {{- end }}
    {{- if $run }}
    - {name: state, mountPath: /state}
    {{- end }}
    {{- if and $evaluates $v.policy }}
    - {name: policy, mountPath: /etc/countersign/policy, readOnly: true}
    {{- end }}
    {{- range $name, $secret := $secrets }}{{ if $secret }}
    - {name: {{ $name }}, mountPath: /etc/countersign/{{ $name }}, readOnly: true}
    {{- end }}{{ end }}
  volumes:
  {{- with $inventory.caConfigMap }}
  - name: inventory-ca
    configMap: {name: {{ . | quote }}}
  {{- end }}
  {{- if and $post $v.post.caConfigMap }}
  - name: post-ca
    configMap: {name: {{ $v.post.caConfigMap | quote }}}
  {{- end }}
  {{- if $hostStorage }}
  - name: state
    hostPath: {path: {{ $v.hostPath | quote }}, type: DirectoryOrCreate}
  {{- end }}
  {{- if and $evaluates $v.policy }}
  - name: policy
    configMap: {name: countersign-policy}
  {{- end }}
  {{- range $name, $secret := $secrets }}{{ if $secret }}
  - name: {{ $name }}
    secret: {secretName: {{ $secret | quote }}}
  {{- end }}{{ end }}
{{- end }}
