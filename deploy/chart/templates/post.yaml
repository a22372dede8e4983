{{- if .Values.post.url }}
# The pod stores its position in the record in this ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-post") | nindent 2 }}
{{- end }}
