{{- if (or .Values.webhook.enabled .Values.webhook.strict) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-webhook") | nindent 2 }}
spec:
  selector:
    {{- include "countersign.selector" (ternary "run" "webhook" (empty .Values.nats.url)) | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: webhook}
---
# The webhook populates these two objects at startup. The chart declares them so that helm uninstall deletes them.
apiVersion: v1
kind: Secret
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-webhook") | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: countersign-webhook
  labels:
    app.kubernetes.io/part-of: countersign
{{- end }}
