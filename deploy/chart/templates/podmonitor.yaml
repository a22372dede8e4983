{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign") | nindent 2 }}
    {{- range $key, $value := .Values.metrics.podMonitorLabels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: countersign
  podMetricsEndpoints:
  - port: metrics
{{- end }}
