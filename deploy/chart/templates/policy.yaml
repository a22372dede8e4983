{{- with .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (dict "root" $ "name" "countersign-policy") | nindent 2 }}
data:
  policy.yaml: {{ toJson . }}
{{- end }}
{{- $installed := dig "data" "policy.yaml" "" (lookup "v1" "ConfigMap" .Release.Namespace "countersign-policy") }}
{{- if and .Values.policy (ne .Values.policy $installed) }}
---
# Running pods ignore an invalid policy and stay ready, so this hook validates a new policy before the upgrade.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-policy-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
data:
  policy.yaml: {{ toJson .Values.policy }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "countersign.metadata" (dict "root" . "name" "countersign-policy-check") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "countersign.placement" (dict "root" . "hostStorage" (and (not .Values.nats.url) (eq .Values.storage "node"))) }}
  containers:
  - name: validate
    image: {{ include "countersign.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    args: [policy, validate, /policy/policy.yaml]
    terminationMessagePolicy: FallbackToLogsOnError
    resources: {{ toJson .Values.resources }}
    securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    volumeMounts:
    - {name: policy, mountPath: /policy, readOnly: true}
  volumes:
  - name: policy
    configMap: {name: countersign-policy-check}
{{- end }}
