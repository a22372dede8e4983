{{- if not .Values.nats.url }}
# The first pod to start writes the auditor's password to this Secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-audit") | nindent 2 }}
---
# The first pod to start writes the certificate for peer authentication to this Secret.
apiVersion: v1
kind: Secret
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-peers") | nindent 2 }}
{{- if .Values.audit.open }}
---
# Each pod has its own consumers, so the Service is headless and resolves to every pod's address.
apiVersion: v1
kind: Service
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-audit") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "countersign.selector" "run" | nindent 4 }}
  ports:
  - {name: nats, port: {{ .Values.audit.port }}, targetPort: audit}
{{- end }}
{{- end }}
