{{- /* The grants are in files/roles.yaml, which is generated from the Go source. */}}
{{- $machines := ternary dict ((fromYaml .Values.policy).machines | default dict) (ne .Values.machineKubeconfigSecret "") }}
{{- $ca := include "countersign.kubeletCA" . }}
{{- $enabled := dict "always" true "kubeletCA" $ca "okd" (include "countersign.okd" .) "ocm" .Values.rbac.ocm "proxy" .Values.rbac.proxy "webhook" (or .Values.webhook.enabled .Values.webhook.strict) "machines" $machines.api }}
{{- $accounts := list "countersign-auditor" }}
{{- range include "countersign.commands" . | splitList "," }}{{ $accounts = append $accounts (include "countersign.account" .) }}{{ end }}
{{- $roles := .Files.Get "files/roles.yaml" | replace "RELEASE_NAMESPACE" (quote .Release.Namespace) | replace "MACHINE_API" (quote ($machines.api | default "" | lower)) | replace "MACHINE_NAMESPACE" (quote ($machines.namespace | default "" | lower)) | replace "CA_NAMESPACE" (quote (dir $ca)) | replace "CA_NAME" (quote (base $ca)) | fromYaml }}
{{- range $account := $accounts }}
{{- $role := get $roles $account }}
{{- $rules := dict }}
{{- range $role.grants }}
{{- if get $enabled .when }}{{ $_ := set $rules .namespace (append (get $rules .namespace | default list) .rule) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "countersign.metadata" (dict "root" $ "name" $account) | nindent 2 }}
{{- range $namespace, $namespaceRules := $rules }}
{{- $kind := ternary "ClusterRole" "Role" (eq $namespace "") }}
{{- range $binding := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $binding }}
metadata:
  name: {{ $role.name }}
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  labels:
    app.kubernetes.io/part-of: countersign
{{- if $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role.name | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace }}}
{{- else }}
rules:
{{- range $namespaceRules }}
- {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
