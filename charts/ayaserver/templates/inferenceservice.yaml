{{- include "ayaserver.validate" . }}
{{- $knative := include "ayaserver.knative" . }}
{{- $autoscales := include "ayaserver.autoscales" . }}
{{- $storage := include "ayaserver.storage" . | fromYaml }}

{{- $annotations := dict "serving.kserve.io/deploymentMode" .Values.mode }}
{{- if $knative }}
  {{- $_ := set $annotations "serving.knative.dev/progress-deadline" (printf "%ds" (int64 .Values.timeouts.startupSeconds)) }}
  {{- if $autoscales }}
    {{- /* A load takes minutes, so a short lull must not cost a replica. */}}
    {{- $_ := set $annotations "autoscaling.knative.dev/scale-down-delay" "15m" }}
  {{- end }}
{{- else }}
  {{- $_ := set $annotations "serving.kserve.io/autoscalerClass" ($autoscales | empty | ternary "none" "keda") }}
{{- end }}
{{- if and .Values.model.secretName (eq .Values.model.downloader "kserve") }}
  {{- $_ := set $annotations "serving.kserve.io/storageSecretName" .Values.model.secretName }}
{{- end -}}

apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: {{ include "ayaserver.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list .) | nindent 4 }}
  annotations: {{- include "ayaserver.textMap" .Values.annotations | fromYaml | mergeOverwrite $annotations | toYaml | nindent 4 }}
spec:
  predictor:
    timeout: {{ int64 .Values.timeouts.requestSeconds }}
    minReplicas: {{ int64 .Values.scaling.minReplicas }}
    maxReplicas: {{ include "ayaserver.maxReplicas" . }}
    {{- if $knative }}
    scaleMetric: concurrency
    scaleTarget: {{ int64 .Values.scaling.targetOpenRequests }}
    {{- else }}
    {{- /* Time for the preStop pause and for the engine to exit. */}}
    terminationGracePeriodSeconds: {{ add (include "ayaserver.shutdownSeconds" .) 30 }}
    deploymentStrategy:
      {{- with .Values.deploymentStrategy }}
      {{- toYaml . | nindent 6 }}
      {{- else }}
      type: RollingUpdate
      rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
      {{- end }}
    {{- if $autoscales }}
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
    {{- include "ayaserver.podSettings" . | nindent 4 }}
    {{- with .Values.affinity }}
    affinity: {{- toYaml . | nindent 6 }}
    {{- end }}
    securityContext: {{ include "ayaserver.podSecurityContext" . }}
    volumes: {{- toYaml $storage.volumes | nindent 6 }}
    containers:
      - name: kserve-container
        image: {{ include "ayaserver.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: {{- include "ayaserver.args" . | trim | nindent 10 }}
        env: {{- include "ayaserver.env" . | trim | nindent 10 }}
        {{- with .Values.envFrom }}
        envFrom: {{- toYaml . | nindent 10 }}
        {{- end }}
        ports:
          - containerPort: 8080
            protocol: TCP
            {{- if not $knative }}
            name: http
            {{- end }}
        resources: {{- include "ayaserver.resources" . | nindent 10 }}
        {{- include "ayaserver.probes" . | nindent 8 }}
        {{- if not $knative }}
        lifecycle:
          {{- /* The server refuses new requests once signalled, so let the Service drop it first. */}}
          preStop:
            exec:
              command: [sleep, "5"]
        {{- end }}
        terminationMessagePolicy: FallbackToLogsOnError
        {{- with .Values.securityContext }}
        securityContext: {{ toJson . }}
        {{- end }}
        volumeMounts: {{- toYaml $storage.mounts | nindent 10 }}
