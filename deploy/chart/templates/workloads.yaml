{{- range $command := include "countersign.commands" . | splitList "," }}
{{- $name := include "countersign.account" $command }}
{{- $kind := ternary (ternary "DaemonSet" "StatefulSet" (eq $.Values.storage "node")) "Deployment" (eq $command "run") }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "countersign.metadata" (dict "root" $ "name" $name) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "countersign.selector" $command | nindent 6 }}
  {{- if eq $command "post" }}
  strategy: {type: Recreate}
  {{- else if eq $kind "Deployment" }}
  replicas: {{ get $.Values.nats (printf "%ss" $command) }}
  {{- else if eq $kind "StatefulSet" }}
  serviceName: countersign-audit
  # A pod whose record is full is not ready, which would block an OrderedReady rollout of a larger recordSize.
  podManagementPolicy: Parallel
  volumeClaimTemplates:
  - metadata: {name: state}
    spec:
      accessModes: [ReadWriteOnce]
      {{- /* volumeClaimTemplates is immutable, so it retains the installed size. The claim itself is in volume.yaml. */}}
      {{- $size := $.Values.volume.size }}
      {{- range ((lookup "apps/v1" "StatefulSet" $.Release.Namespace $name).spec).volumeClaimTemplates }}{{ $size = .spec.resources.requests.storage }}{{ end }}
      resources: {requests: {storage: {{ $size }}}}
      {{- with $.Values.volume.storageClass }}
      storageClassName: {{ . | quote }}
      {{- end }}
  {{- end }}
  template:
    {{- include "countersign.pod" (dict "root" $ "command" $command) | nindent 4 }}
{{- if and (eq $kind "Deployment") (ne $command "post") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "countersign.metadata" (dict "root" $ "name" $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "countersign.selector" $command | nindent 6 }}
{{- end }}
{{- end }}
