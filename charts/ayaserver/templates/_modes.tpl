{{/* The next two give "true" or nothing. */}}
{{- define "ayaserver.knative" -}}
{{ if eq .Values.mode "Knative" }}true{{ end }}
{{- end }}

{{- define "ayaserver.llm" -}}
{{ if eq .Values.mode "LLMInferenceService" }}true{{ end }}
{{- end }}

{{/*
The names and ports that KServe gives in this mode, as JSON. The pods' names start with `workload`,
as the Deployment's does.
*/}}
{{- define "ayaserver.layout" -}}
{{- $name := include "ayaserver.name" . }}
{{- if include "ayaserver.llm" . }}
  {{- $pods := dict "app.kubernetes.io/name" $name "app.kubernetes.io/part-of" "llminferenceservice" "kserve.io/component" "workload" }}
  {{- $url := printf "http://%s-kserve-workload-svc.%s.svc:8000" $name .Release.Namespace }}
  {{- dict "container" "main" "port" 8000 "workload" (print $name "-kserve") "podLabels" $pods "url" $url | toJson }}
{{- else }}
  {{- $pods := dict "serving.kserve.io/inferenceservice" $name }}
  {{- $url := printf "http://%s-predictor.%s.svc" $name .Release.Namespace }}
  {{- dict "container" "kserve-container" "port" 8080 "workload" (print $name "-predictor") "podLabels" $pods "url" $url | toJson }}
{{- end }}
{{- end }}

{{- define "ayaserver.podSelector" -}}
{{ dict "matchLabels" (include "ayaserver.layout" . | fromJson).podLabels | toJson }}
{{- end }}

{{/* PromQL label matchers for this release's pods. The longest names are cut after -predictor. */}}
{{- define "ayaserver.series" -}}
namespace="{{ .Release.Namespace }}", pod=~"{{ (include "ayaserver.layout" . | fromJson).workload }}.+"
{{- end }}

{{/* The service that an upgrade changes, as JSON. */}}
{{- define "ayaserver.installed" -}}
{{- if .Release.IsUpgrade }}
{{- $kind := include "ayaserver.llm" . | empty | ternary (list "v1beta1" "InferenceService") (list "v1alpha2" "LLMInferenceService") }}
{{- lookup (print "serving.kserve.io/" (first $kind)) (last $kind) .Release.Namespace (include "ayaserver.name" .) | toJson }}
{{- else }}{}{{ end }}
{{- end }}
