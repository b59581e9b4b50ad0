{{- define "ayaserver.name" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{- define "ayaserver.modelName" -}}
{{ .Values.model.name | default (include "ayaserver.name" .) }}
{{- end }}

{{- define "ayaserver.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "ayaserver.maxReplicas" -}}
{{ .Values.scaling.maxReplicas | default (max 1 .Values.scaling.minReplicas) | int64 }}
{{- end }}

{{- define "ayaserver.shutdownSeconds" -}}
{{- $seconds := .Values.timeouts.shutdownSeconds }}
{{- kindIs "invalid" $seconds | ternary .Values.timeouts.requestSeconds $seconds | int64 }}
{{- end }}

{{/*
kserve or server. KServe's downloader has too little memory for a large model from the Hub, but only
it can use credentials that are on a service account, or that an annotation names. It also stays
for values that were written with it in mind, under which the server's download would fail.
*/}}
{{- define "ayaserver.downloader" -}}
{{- $theirs := or .Values.serviceAccountName (get (.Values.annotations | default dict) "serving.kserve.io/secretName") }}
{{- $expected := contains "/mnt/models" (toJson (list .Values.extraArgs .Values.env)) }}
{{- range .Values.env }}
  {{- $on := has (toString .value | lower) (list "1" "true" "on" "yes") }}
  {{- $expected = or $expected (and $on (has .name (list "HF_HUB_OFFLINE" "TRANSFORMERS_OFFLINE"))) }}
{{- end }}
{{- range .Values.volumeMounts }}
  {{- $expected = or $expected (eq (clean .mountPath) "/tmp") }}
{{- end }}
{{- with .Values.model }}
{{- if ne .downloader "auto" }}{{ .downloader }}
{{- else if and (hasPrefix "hf://" .storageUri) (not $expected) (or .secretName (not $theirs)) }}server
{{- else }}kserve
{{- end }}
{{- end }}
{{- end }}

{{/* Annotations that tell KServe's downloader its Secret, as JSON. */}}
{{- define "ayaserver.secretAnnotations" -}}
{{- if and .Values.model.secretName (eq (include "ayaserver.downloader" .) "kserve") }}
{{- /* KServe reads the first if Helm installed it, and the second if kustomize did. */}}
{{- dict "serving.kserve.io/secretName" .Values.model.secretName "serving.kserve.io/storageSecretName" .Values.model.secretName | toJson }}
{{- else }}{}{{ end }}
{{- end }}

{{/* The next three give "true" or nothing. */}}
{{- define "ayaserver.kserveBringsModel" -}}
{{ if and (eq (include "ayaserver.downloader" .) "kserve") (not (include "ayaserver.sharedModelClaim" .)) }}true{{ end }}
{{- end }}

{{- define "ayaserver.autoscales" -}}
{{ if gt (include "ayaserver.maxReplicas" . | int) (int .Values.scaling.minReplicas) }}true{{ end }}
{{- end }}

{{- define "ayaserver.vllm" -}}
{{- with .Values.server }}
{{- if or (eq .backend "vllm") (gt (int .tensorParallelSize) 1) }}true{{ end }}
{{- end }}
{{- end }}

{{/* A scalar as text. `quote` alone would turn 32000000 into 3.2e+07. */}}
{{- define "ayaserver.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* A map whose values Kubernetes needs as text. Nulls remove a key. */}}
{{- define "ayaserver.textMap" -}}
{{- $texts := dict }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $texts $key (include "ayaserver.text" $value) }}
{{- end }}
{{- end }}
{{- toYaml $texts }}
{{- end }}

{{/*
Takes the root context, then maps of further labels. There is no chart version here: KServe copies
labels to the pods, so each new chart would reload the model.
*/}}
{{- define "ayaserver.labels" -}}
{{- $root := first . }}
{{- $labels := dict "app.kubernetes.io/name" "ayaserver" "app.kubernetes.io/instance" $root.Release.Name "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- range prepend (rest .) $root.Values.labels }}
{{- $labels = mergeOverwrite $labels (include "ayaserver.textMap" . | fromYaml) }}
{{- end }}
{{- toYaml $labels }}
{{- end }}

{{/* What the server's pods and the test's pod have in common. */}}
{{- define "ayaserver.podSettings" -}}
enableServiceLinks: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- include "ayaserver.textMap" . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
{{- range . }}
  - {{ hasKey . "value" | ternary (dict "value" (include "ayaserver.text" .value)) dict | mergeOverwrite (deepCopy .) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ayaserver.apiKeyVariable" -}}
name: AYASERVER_API_KEY
valueFrom:
  secretKeyRef:
    name: {{ quote .Values.server.apiKeySecret.name }}
    key: {{ quote .Values.server.apiKeySecret.key }}
{{- end }}
