{{/* Takes the root context and an adapter's URI. Gives its path, if KServe fetches it with the model. */}}
{{- define "ayaserver.adapterInModel" -}}
{{- $model := print (trimSuffix "/" (first .).Values.model.storageUri) "/" }}
{{- if and (hasPrefix $model (last .)) (not (regexMatch "^(pvc|hf)://" $model)) }}/mnt/models/{{ trimPrefix $model (last .) }}{{ end }}
{{- end }}

{{- define "ayaserver.adapterArgs" -}}
{{- range $index, $adapter := .Values.adapters }}
{{- if not $index }}
- "--lora_modules"
{{- end }}
{{- $path := include "ayaserver.adapterInModel" (list $ .storageUri) | default .storageUri }}
{{- if hasPrefix "hf://" $path }}
  {{- $path = trimPrefix "hf://" $path | replace ":" "@" }}
{{- end }}
- {{ printf "%s=%s" .name (hasPrefix "pvc://" $path | ternary (printf "/mnt/adapters/%d" $index) $path) | toJson }}
{{- end }}
{{- end }}

{{- define "ayaserver.check.adapters" }}
{{ $names := list (include "ayaserver.modelName" .) }}
{{ range .Values.adapters }}
  {{ if has .name $names }}
    The name {{ quote .name }} in adapters is the model's, or another adapter's. Give each its own.
  {{ end }}
  {{ $names = append $names .name }}
  {{ $known := regexMatch "^(pvc://[a-z0-9][-a-z0-9.]*(/.*)?|hf://[\\w.-]+/[\\w.-]+(:[\\w./-]+)?)$" .storageUri }}
  {{ if or (regexMatch "\\s|/\\.\\.(/|$)" .storageUri) (not (or $known (include "ayaserver.adapterInModel" (list $ .storageUri)))) }}
    The storageUri {{ quote .storageUri }} in adapters must be pvc://CLAIM/FOLDER, hf://OWNER/NAME[:REVISION], or a folder inside model.storageUri.
  {{ end }}
{{ end }}
{{ if and .Values.adapters (regexMatch "(?i)lora[-_]modules" (toJson (list .Values.extraArgs .Values.env))) }}
  Remove lora_modules from extraArgs and env: adapters is set too.
{{ end }}
{{ end }}
