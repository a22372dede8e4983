{{- /*
On OKD a kubelet can register its Node with the control-plane label. So, as in the service's rules, a Node must also be
the only labelled Node that lists an API server's address. If several match, only those in the installed affinity remain.
*/}}
{{- define "countersign.apiServerNodes" -}}
{{- $names := list }}
{{- $installedAffinity := "" }}
{{- range $kind, $name := dict "DaemonSet" "countersign" "StatefulSet" "countersign" "Deployment" "countersign-worker" }}
  {{- $installedAffinity = cat $installedAffinity (lookup "apps/v1" $kind $.Release.Namespace $name | dig "spec" "template" "spec" "affinity" dict | toJson) }}
{{- end }}
{{- $nodes := (lookup "v1" "Node" "" "").items }}
{{- range $endpoint := (lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes").endpoints }}
  {{- $matchingNodes := list }}
  {{- range $node := $nodes }}
    {{- if hasKey ($node.metadata.labels | default dict) "node-role.kubernetes.io/control-plane" }}
      {{- range $node.status.addresses }}
        {{- if has .address $endpoint.addresses }}{{ $matchingNodes = append $matchingNodes $node.metadata.name | uniq }}{{ end }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- range $matchingNodes }}
    {{- if or (eq (len $matchingNodes) 1) (contains (list . | toJson) $installedAffinity) }}{{ $names = append $names . }}{{ end }}
  {{- end }}
{{- end }}
{{- $names | uniq | sortAlpha | toJson }}
{{- end }}

{{- /* A pod's scheduling constraints, image pull secrets and security context. */}}
{{- define "countersign.placement" -}}
  {{- $v := .root.Values }}
  {{- $hostStorage := .hostStorage }}
  {{- if $hostStorage }}
  hostNetwork: true
  {{- end }}
  {{- with $v.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- if include "countersign.controlPlaneOnly" .root }}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        {{- if include "countersign.okd" .root }}
        - matchExpressions:
          - {key: node-restriction.kubernetes.io/control-plane, operator: Exists}
        {{- range include "countersign.apiServerNodes" .root | fromJsonArray }}
        - matchFields:
          - {key: metadata.name, operator: In, values: [{{ . | quote }}]}
        {{- end }}
        {{- else }}
        - matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- end }}
  tolerations:
  {{- if $hostStorage }}
  - operator: Exists
  {{- else }}
  # Only these taints, so that the pod is evicted from a drained or unreachable node.
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  {{- end }}
  {{- end }}
  {{- with $v.image.pullSecrets }}
  imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
    {{- with $v.seLinuxOptions }}
    seLinuxOptions: {{ toJson . }}
    {{- end }}
{{- end }}
