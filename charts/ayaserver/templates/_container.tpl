{{- define "ayaserver.args" -}}
{{- $flags := dict "model_name" (include "ayaserver.modelName" .) "grace_period" (include "ayaserver.shutdownSeconds" .) }}
{{- if eq (include "ayaserver.downloader" .) "server" }}
  {{- $source := trimPrefix "hf://" .Values.model.storageUri | splitn ":" 2 }}
  {{- $flags = merge $flags (dict "model_id" $source._0 "model_revision" $source._1) }}
{{- else if or .Values.envFrom (regexMatch "\"MODEL_(ID|DIR)\"" (toJson .Values.env)) }}
  {{- /* A flag beats those two variables, which would name another model. */}}
  {{- $_ := set $flags "model_dir" "/mnt/models" }}
{{- end }}
{{- with .Values.server }}
  {{- $flags = merge $flags (dict "backend" .backend "dtype" .dtype "quantization" .quantization "device_map" .deviceMap "tensor_parallel_size" .tensorParallelSize "max_model_len" .maxModelLen "log_format" .logFormat "otlp_traces_endpoint" .otlpTracesEndpoint) }}
{{- end }}
{{- if ne (.Values.server.kvCacheDtype | default "auto") "auto" }}
  {{- $_ := set $flags "kv_cache_dtype" .Values.server.kvCacheDtype }}
{{- end }}
{{- $sampling := dict }}
{{- range $key, $value := include "ayaserver.textMap" .Values.server.overrideGenerationConfig | fromYaml }}
  {{- /* --set gives a fraction as text. */}}
  {{- $_ := set $sampling $key (float64 $value) }}
{{- end }}
{{- $_ := set $flags "override_generation_config" $sampling }}
{{- if include "ayaserver.llm" . }}
  {{- /* The gateway also routes by this second name. */}}
  {{- $_ := set $flags "model_aliases" (printf "publishers/%s/models/%s" .Release.Namespace $flags.model_name) }}
  {{- $_ := set $flags "http_port" (include "ayaserver.layout" . | fromJson).port }}
{{- end }}
{{- if .Values.server.chatTemplate }}
  {{- $_ := set $flags "chat_template" "/etc/chat-template/template.jinja" }}
{{- end }}
{{- if (.Values.server.apiKeysSecret).name }}
  {{- $_ := set $flags "api_keys_file" "/etc/ayaserver/keys/api-keys" }}
{{- end }}
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%s" $flag (include "ayaserver.text" $value) | toJson }}
{{- end }}
{{- end }}
{{- include "ayaserver.adapterArgs" . }}
{{- range .Values.extraArgs }}
- {{ include "ayaserver.text" . | toJson }}
{{- end }}
{{- end }}

{{- define "ayaserver.env" -}}
{{- $own := dict "HOME" "/tmp" }}
{{- $byServer := eq (include "ayaserver.downloader" .) "server" }}
{{- $token := and $byServer .Values.model.secretName }}
{{- if include "ayaserver.llm" . }}
  {{- /* KServe fills these in. Where it has TLS inside the cluster, its probes and router expect it. */}}
  {{- range $name, $value := dict "SSL_CERTFILE" "/var/run/kserve/tls/tls.crt" "SSL_KEYFILE" "/var/run/kserve/tls/tls.key" "ENABLE_SSL_REFRESH" "true" }}
    {{- $_ := set $own (print "AYASERVER_" $name) (printf "{{ if .GlobalConfig.EnableTLS }}%s{{ end }}" $value) }}
  {{- end }}
{{- else if include "ayaserver.kserveBringsModel" . }}
  {{- $_ := set $own "STORAGE_URI" .Values.model.storageUri }}
{{- end }}
{{- if .Values.kernelCache.claimName }}
  {{- $own = merge $own (dict "TRITON_CACHE_DIR" "/cache/triton" "TORCHINDUCTOR_CACHE_DIR" "/cache/inductor" "VLLM_CACHE_ROOT" "/cache/vllm") }}
{{- end }}
{{- range .Values.env }}
  {{- $own = omit $own .name }}
  {{- $token = and $token (ne .name "HF_TOKEN") }}
{{- end }}
{{- range $name, $value := $own }}
- name: {{ $name }}
  value: {{ toJson $value }}
{{- end }}
{{- if $token }}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ quote .Values.model.secretName }}
      key: HF_TOKEN
{{- end }}
{{- if .Values.server.apiKeySecret.name }}
- {{ include "ayaserver.apiKeyVariable" . | indent 2 | trim }}
{{- end }}
{{- range .Values.env }}
- name: {{ toJson .name }}
  {{- if .valueFrom }}
  valueFrom: {{- toYaml .valueFrom | nindent 4 }}
  {{- else if hasKey . "value" }}
  value: {{ include "ayaserver.text" .value | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "ayaserver.podSecurityContext" -}}
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- if and .Values.gpu.count .Values.gpu.groups }}
  {{- $_ := set $context "supplementalGroups" (concat ($context.supplementalGroups | default list) .Values.gpu.groups | uniq) }}
{{- end }}
{{- if and .Values.kernelCache.claimName (not (hasKey $context "fsGroup")) }}
  {{- /* A new claim belongs to root. Any group id makes it writable. */}}
  {{- $_ := set $context "fsGroup" 1000 }}
{{- end }}
{{- toJson $context }}
{{- end }}

{{- define "ayaserver.probes" -}}
{{- $port := (include "ayaserver.layout" . | fromJson).port -}}
startupProbe:
  httpGet: {path: /v2/health/ready, port: {{ $port }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: {{ divf .Values.timeouts.startupSeconds 5 | ceil | int64 }}
readinessProbe:
  httpGet: {path: /v2/health/ready, port: {{ $port }}}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 2
livenessProbe:
  httpGet: {path: /v2/health/live, port: {{ $port }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
