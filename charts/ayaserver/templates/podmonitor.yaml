{{- if .Values.monitoring.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ayaserver.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list . .Values.monitoring.labels) | nindent 4 }}
spec:
  selector: {{ include "ayaserver.podSelector" . }}
  podMetricsEndpoints:
    {{- /* Knative renames the port. Going around its proxy keeps scrapes from counting as traffic. */}}
    - port: {{ if include "ayaserver.knative" . }}user-port{{ else }}http{{ end }}
      path: /metrics
      interval: 15s
      {{- if (.Values.monitoring.podMonitor.apiKeySecret).name }}
      authorization:
        type: Bearer
        credentials:
          name: {{ quote .Values.monitoring.podMonitor.apiKeySecret.name }}
          key: {{ .Values.monitoring.podMonitor.apiKeySecret.key | default "api-key" | quote }}
      {{- end }}
{{- end }}
