{{- if .Values.monitoring.alerts.enabled }}
{{- $name := include "ayaserver.name" . }}
{{- $series := include "ayaserver.series" . -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  groups:
    - name: ayaserver.{{ .Release.Namespace }}.{{ $name }}
      rules:
        {{- $labels := printf "namespace: %q, inferenceservice: %q" .Release.Namespace $name }}
        {{- if .Values.scaling.minReplicas }}
        - alert: AyaserverDown
          expr: absent(vllm:cache_config_info{ {{- $series -}} })
          {{- /* An upgrade without a spare GPU is down for as long as a start takes. */}}
          for: {{ int64 .Values.timeouts.startupSeconds }}s
          labels: {severity: critical, {{ $labels }}}
          annotations:
            summary: No replica of {{ $name }} has a model loaded.
            description: If a start failed, `kubectl describe pod` shows the reason and the fix.
        {{- end }}
        - alert: AyaserverRequestsFail
          expr: sum(increase(vllm:request_success_total{ {{- $series }}, finished_reason="error"}[10m])) > 0
          for: 1m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: Requests to {{ $name }} fail in the engine.
            description: The server's log names each failed request and the cause.
        - alert: AyaserverServerErrors
          expr: sum(increase(ayaserver_requests_total{ {{- $series }}, status=~"5.."}[10m])) > 0
          for: 1m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: Requests to {{ $name }} get a 5xx status.
            description: The server's log names each such request and the cause.
        - alert: AyaserverRequestsRefused
          expr: sum(rate(ayaserver_requests_total{ {{- $series }}, status="429"}[2m])) > 0
          for: 5m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: The queue of {{ $name }} is full, and requests have got a 429 for 5 minutes.
            description: Add replicas, or have the clients send less at once.
        - alert: AyaserverRequestsWait
          expr: sum(vllm:num_requests_waiting{ {{- $series -}} }) > 0
          for: 15m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: The queue of {{ $name }} has not emptied for 15 minutes.
            description: Add replicas, or raise scaling.maxReplicas.
        - alert: AyaserverCacheTooSmall
          expr: sum(rate(vllm:num_preemptions_total{ {{- $series -}} }[5m])) > 0
          for: 15m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: Requests to {{ $name }} are paused and recomputed, for lack of KV cache or for more urgent ones.
            description: Add replicas. If the dashboard shows a full KV cache, quantizing the model or lowering server.maxModelLen helps too.
        - alert: AyaserverSlowFirstToken
          expr: histogram_quantile(0.95, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{ {{- $series -}} }[5m]))) > 10
          for: 15m
          labels: {severity: warning, {{ $labels }}}
          annotations:
            summary: One request in twenty to {{ $name }} waits over 10 s for its first token.
            description: If requests are waiting, add replicas. If not, the prompts are long.
{{- end }}
