{{/* What an LLMInferenceService cannot honour. KServe merges a template of its own into the pod. */}}
{{- define "ayaserver.check.llm" }}
{{ if include "ayaserver.llm" . }}
{{ $name := include "ayaserver.name" . }}
{{ if gt (len $name) 43 }}
  An LLMInferenceService's name may have 43 characters, or KServe hashes its Service's. Rename the release, or set fullnameOverride.
{{ end }}
{{ if regexMatch "^(gs|hdfs|webhdfs|https?)://" .Values.model.storageUri }}
  An LLMInferenceService reads only hf, s3, pvc and oci URIs. Change model.storageUri, or set mode=Standard.
{{ end }}
{{ if or (include "ayaserver.autoscales" .) .Values.scaling.prometheusUrl .Values.scaling.targetWaitingRequests }}
  Autoscaling needs mode=Standard or mode=Knative. In scaling, give an LLMInferenceService only minReplicas, of 1 or more.
{{ end }}
{{ if .Values.deploymentStrategy }}
  deploymentStrategy needs mode=Standard: an LLMInferenceService has no such field.
{{ end }}
{{ if ne (int .Values.timeouts.requestSeconds) 600 }}
  timeouts.requestSeconds needs mode=Standard or mode=Knative: an LLMInferenceService's route has no time limit. For a stopping pod, set timeouts.shutdownSeconds.
{{ end }}

{{/* The chat template and the values of other charts stay out of the service. */}}
{{ $values := omit .Values "global" }}
{{ range $value, $given := set $values "server" (omit .Values.server "chatTemplate") }}
  {{ if contains "{{" (toJson $given) }}
    KServe would run the double braces in {{ $value }} as a template of its own. Remove them.
  {{ end }}
{{ end }}
{{ range $label, $_ := include "ayaserver.textMap" .Values.labels | fromYaml }}
  {{ if regexMatch "^(app.kubernetes.io/(name|part-of|component)|kserve.io/component|llm-d.ai/role)$" $label }}
    Remove {{ $label }} from labels: KServe finds an LLMInferenceService's pods by it.
  {{ end }}
{{ end }}
{{ range .Values.volumes }}
  {{ if has .name (list "home" "dshm" "model-cache" "tmp-dir" "tls-certs") }}
    KServe has a volume {{ quote .name }} of its own in an LLMInferenceService. Rename yours.
  {{ end }}
{{ end }}
{{ $container := .Values.securityContext | default dict }}
{{ range list "runAsNonRoot" "allowPrivilegeEscalation" "readOnlyRootFilesystem" "capabilities" }}
  {{ if kindIs "invalid" (index $container .) }}
    Give securityContext.{{ . }} a value. In an LLMInferenceService, KServe fills it in when it is removed.
  {{ end }}
{{ end }}
{{ if and (ne (toString ((.Values.podSecurityContext).seccompProfile).type) "RuntimeDefault") (not $container.seccompProfile) }}
  Set securityContext.seccompProfile. In an LLMInferenceService, KServe's own would override that of podSecurityContext.
{{ end }}
{{ end }}
{{ end }}
