{{- /* The API server enforces this policy while no pod is running. files/strict.yaml is generated from the Go source. */}}
{{- if .Values.webhook.strict }}
{{- $strict := .Files.Get "files/strict.yaml" | fromYaml }}
{{- $approvers := list }}
{{- range list "run" "worker" }}
  {{- $approvers = append $approvers (printf "system:serviceaccount:%s:%s" $.Release.Namespace (include "countersign.account" .)) }}
{{- end }}
{{- /* --reuse-values from an older chart leaves these two values unset. */}}
{{- if dig "exemptPlatformApprover" true .Values.webhook }}
  {{- $version := .Capabilities.KubeVersion.Version }}
  {{- if contains "-gke." $version }}{{ $approvers = concat $approvers $strict.platformApprovers.GKE }}
  {{- else if contains "-eks-" $version }}{{ $approvers = concat $approvers $strict.platformApprovers.EKS }}
  {{- else if include "countersign.okd" . }}{{ $approvers = concat $approvers $strict.platformApprovers.OKD }}
  {{- end }}
{{- end }}
{{- $approvers = concat $approvers (.Values.webhook.exemptApprovers | default list) }}
{{- $_ := set (first $strict.policy.spec.variables) "expression" (toJson $approvers) }}
{{ toYaml $strict.policy }}
---
{{ toYaml $strict.binding }}
{{- end }}
