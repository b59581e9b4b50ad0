{{- include "ayaserver.validate" . }}
{{- if not (include "ayaserver.llm" .) }}
{{- $knative := include "ayaserver.knative" . }}
{{- $given := include "ayaserver.podAnnotations" . | fromJson }}

{{- $annotations := dict "serving.kserve.io/deploymentMode" .Values.mode }}
{{- if $knative }}
  {{- $_ := set $annotations "serving.knative.dev/progress-deadline" (printf "%ds" (int64 .Values.timeouts.startupSeconds)) }}
  {{- if include "ayaserver.autoscales" . }}
    {{- /* A load takes minutes, so a short lull must not cost a replica. */}}
    {{- $_ := set $annotations "autoscaling.knative.dev/scale-down-delay" "15m" }}
  {{- end }}
{{- else }}
  {{- /* Not by the replicas: a change of class reloads the model, and strands KEDA's object. */}}
  {{- $_ := set $annotations "serving.kserve.io/autoscalerClass" (.Values.scaling.prometheusUrl | empty | ternary "none" "keda") }}
{{- end }}
{{- $annotations = include "ayaserver.secretAnnotations" . | fromJson | merge $annotations }}
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: {{ include "ayaserver.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list . (include "ayaserver.visibility" . | fromJson)) | nindent 4 }}
  annotations: {{- mergeOverwrite $annotations $given | toYaml | nindent 4 }}
spec:
  predictor:
    timeout: {{ int64 .Values.timeouts.requestSeconds }}
    minReplicas: {{ int64 .Values.scaling.minReplicas }}
    maxReplicas: {{ include "ayaserver.maxReplicas" . }}
    {{- if $knative }}
    {{- /* These two fields would contradict Knative's own annotations, so they give way. */}}
    {{- $metric := get $given "autoscaling.knative.dev/metric" }}
    {{- if not $metric }}
    scaleMetric: concurrency
    {{- end }}
    {{- if and (has $metric (list "" "concurrency")) (not (get $given "autoscaling.knative.dev/target")) }}
    scaleTarget: {{ int64 .Values.scaling.targetOpenRequests }}
    {{- end }}
    {{- if not (kindIs "invalid" .Values.canaryTrafficPercent) }}
    canaryTrafficPercent: {{ int64 .Values.canaryTrafficPercent }}
    {{- end }}
    {{- else }}
    deploymentStrategy:
      {{- with .Values.deploymentStrategy }}
      {{- toYaml . | nindent 6 }}
      {{- else }}
      type: RollingUpdate
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
      {{- end }}
    {{- if .Values.scaling.prometheusUrl }}
    {{- $waiting := printf "sum(vllm:num_requests_waiting{%s})" (include "ayaserver.series" .) }}
    {{- $running := printf "sum(vllm:num_requests_running{%s})" (include "ayaserver.series" .) }}
    {{- /* The queue alone empties as soon as a replica is added, which would remove it again. */}}
    {{- $targets := dict $waiting (.Values.scaling.targetWaitingRequests | default 4) (printf "%s + %s" $waiting $running) .Values.scaling.targetOpenRequests }}
    autoScaling:
      metrics:
        {{- range $query, $target := $targets }}
        - type: External
          external:
            metric:
              backend: prometheus
              serverAddress: {{ toJson $.Values.scaling.prometheusUrl }}
              query: {{ quote $query }}
            target: {type: Value, value: {{ int64 $target | quote }}}
        {{- end }}
    {{- end }}
    {{- end }}
    {{- include "ayaserver.pod" . | nindent 4 }}
{{- end }}
