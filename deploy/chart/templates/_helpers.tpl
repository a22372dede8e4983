{{- define "countersign.selector" -}}
app.kubernetes.io/name: countersign
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "countersign.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace }}
labels:
  app.kubernetes.io/part-of: countersign
{{- end }}

{{- /* A comma-separated list of the commands that this installation runs. */}}
{{- define "countersign.commands" -}}
{{- if .Values.nats.url }}publisher,worker{{ if (or .Values.webhook.enabled .Values.webhook.strict) }},webhook{{ end }}{{ else }}run{{ end }}
{{- if .Values.post.url }},post{{ end }}
{{- end }}

{{- define "countersign.account" -}}
countersign{{ if ne . "run" }}-{{ . }}{{ end }}
{{- end }}

{{- /* Non-empty if pods must run on control-plane nodes, which is the default when lookup returns no Nodes. */}}
{{- define "countersign.controlPlaneOnly" -}}
{{- if eq .Values.placement "control-plane" }}yes
{{- else if eq .Values.placement "auto" }}
  {{- $nodes := list }}
  {{- if or .Values.nats.url (eq .Values.storage "volume") }}{{ $nodes = (lookup "v1" "Node" "" "").items }}{{ end }}
  {{- if not $nodes }}yes{{ end }}
  {{- range $nodes }}{{ if hasKey (.metadata.labels | default dict) "node-role.kubernetes.io/control-plane" }}yes{{ end }}{{ end }}
{{- end }}
{{- end }}

{{- /* NAMESPACE/NAME of the ConfigMap with the kubelet CA, or empty if kubelets use the cluster CA. */}}
{{- define "countersign.kubeletCA" -}}
{{- $okd := not (empty (include "countersign.okd" .)) }}
{{- .Values.kubelet.caConfigMap | default (ternary "openshift-config-managed/csr-controller-ca" "" $okd) }}
{{- end }}

{{- define "countersign.okd" -}}
{{- if or (.Capabilities.APIVersions.Has "config.openshift.io/v1") (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}yes{{ end }}
{{- end }}

{{- /* A released chart stores its image in an annotation, because --reuse-values would retain an outdated value. */}}
{{- define "countersign.image" -}}
{{- $releaseImage := index .Chart.Annotations "countersign.internal/image" }}
{{- if and $releaseImage (eq .Values.image.repository "countersign") (not .Values.image.tag) }}{{ $releaseImage }}
{{- else }}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}
