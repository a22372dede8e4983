{{- if and (not .Values.nats.url) (eq .Values.storage "volume") }}
{{- /* Helm cannot adopt a claim that the StatefulSet controller created. NOTES.txt prints the command to resize it. */}}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace "state-countersign-0" }}
{{- if or (not $claim) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $claim) .Release.Name) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "state-countersign-0") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.volume.size }}}}
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
