{{- if .Values.metrics.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign") | nindent 2 }}
    {{- range $key, $value := .Values.metrics.podMonitorLabels }}
    {{ $key }}: {{ $value | quote }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  countersign.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
