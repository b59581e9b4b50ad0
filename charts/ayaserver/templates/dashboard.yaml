{{- if .Values.monitoring.dashboard.enabled }}
{{- $name := include "ayaserver.name" . }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := (.Files.Get "files/panels.yaml" | fromYaml).panels }}
  {{- $targets := list }}
  {{- range $legend, $query := $panel.queries }}
    {{- $targets = append $targets (dict "refId" (print "Q" (len $targets)) "legendFormat" $legend "expr" (replace "PODS" (include "ayaserver.series" $) $query)) }}
  {{- end }}
  {{- $place := dict "w" 8 "h" 8 "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)) }}
  {{- $panels = append $panels (dict "id" (add1 $index) "type" "timeseries" "title" $panel.title "datasource" $source "gridPos" $place "targets" $targets "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0))) }}
{{- end }}
{{- $title := printf "ayaserver: %s/%s" .Release.Namespace $name }}
{{- $variables := list (dict "name" "datasource" "type" "datasource" "query" "prometheus") }}
{{- $dashboard := dict "title" $title "uid" (sha1sum $title) "tags" (list "ayaserver") "schemaVersion" 39 "refresh" "30s" "time" (dict "from" "now-1h" "to" "now") "templating" (dict "list" $variables) "panels" $panels -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list . (dict "grafana_dashboard" "1") .Values.monitoring.labels) | nindent 4 }}
data:
  ayaserver-{{ .Release.Namespace }}-{{ $name }}.json: | {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
