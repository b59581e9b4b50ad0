{{/* The next three give "true" or nothing. */}}
{{- define "ayaserver.keyed" -}}
{{ if or .Values.server.apiKeySecret.name (.Values.server.apiKeysSecret).name }}true{{ end }}
{{- end }}

{{- define "ayaserver.published" -}}
{{- $local := has "cluster-local" (include "ayaserver.givenVisibility" . | fromJson | values) }}
{{- $default := and (include "ayaserver.keyed" .) (not $local) }}
{{- if kindIs "bool" .Values.public | ternary .Values.public $default }}true{{ end }}
{{- end }}

{{- define "ayaserver.wasPublished" -}}
{{- with include "ayaserver.installed" . | fromJson }}
{{- $local := get (.metadata.labels | default dict) (include "ayaserver.visibilityLabel" $) | eq "cluster-local" }}
{{- if eq .kind "InferenceService" | ternary (not $local) (hasKey .spec "router") }}true{{ end }}
{{- end }}
{{- end }}

{{- define "ayaserver.visibilityLabel" -}}
networking.{{ if include "ayaserver.knative" . }}knative.dev{{ else }}kserve.io{{ end }}/visibility
{{- end }}

{{/* The operator's own labels that say who can reach the model, as JSON. */}}
{{- define "ayaserver.givenVisibility" -}}
{{ pick (include "ayaserver.textMap" .Values.labels | fromYaml) "networking.kserve.io/visibility" "networking.knative.dev/visibility" | toJson }}
{{- end }}

{{/* The label that keeps an InferenceService inside the cluster, if it stays there, as JSON. */}}
{{- define "ayaserver.visibility" -}}
{{- include "ayaserver.published" . | empty | ternary (dict (include "ayaserver.visibilityLabel" .) "cluster-local") dict | toJson }}
{{- end }}

{{- define "ayaserver.check.access" }}
{{ $published := include "ayaserver.published" . }}
{{ range $label, $value := include "ayaserver.givenVisibility" . | fromJson }}
  {{ if eq (empty $published) (ne $value "cluster-local") }}
    {{ if $published }}public=true contradicts the label {{ $label }}. Remove one of them.{{ else }}The label {{ $label }} would publish a model that stays in the cluster. Set public=true, or remove it.{{ end }}
  {{ end }}
{{ end }}
{{ with (include "ayaserver.installed" . | fromJson).spec }}
  {{ $hadKey := regexMatch "AYASERVER_API_KEY|--api_keys_file" (toJson .) }}
  {{ if and $published (not (or $.Values.public $hadKey (include "ayaserver.wasPublished" $))) }}
    The running pods have no key, and would be published until they are replaced. Upgrade with public=false first, and set public=null once they are gone.
  {{ end }}
{{ end }}

{{ $keys := .Values.server.apiKeysSecret | default dict }}
{{ $monitor := .Values.monitoring.podMonitor }}
{{ $scraper := $monitor.apiKeySecret | default dict }}
{{ range $value, $secret := dict "server.apiKeySecret" .Values.server.apiKeySecret "server.apiKeysSecret" $keys "monitoring.podMonitor.apiKeySecret" $scraper }}
  {{ $default := eq $value "server.apiKeysSecret" | ternary "api-keys" "api-key" }}
  {{/* Not quoted, since it may be the API key itself. */}}
  {{ if and (not $secret.name) (ne ($secret.key | default $default) $default) }}
    {{ $value }}.key names an entry of a Secret, so it needs {{ $value }}.name. Put the API key in a Secret, and give both.
  {{ end }}
{{ end }}
{{ if and $scraper.name (not $monitor.enabled) }}
  monitoring.podMonitor.apiKeySecret needs monitoring.podMonitor.enabled=true.
{{ else if and $scraper.name (eq $scraper.name ($keys.name | default "")) (eq ($scraper.key | default "api-key") ($keys.key | default "api-keys")) }}
  monitoring.podMonitor.apiKeySecret must hold one bare key, not the lines of server.apiKeysSecret. Copy a key into an entry of its own.
{{ end }}
{{ end }}
