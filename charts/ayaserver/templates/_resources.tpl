{{/* A Kubernetes quantity, such as 500m or 16Gi, in thousandths. */}}
{{- define "ayaserver.thousandths" -}}
{{- $text := include "ayaserver.text" . }}
{{- $unit := regexFind "[A-Za-z]*$" $text }}
{{- $factors := dict "m" 1 "" 1e3 "k" 1e6 "M" 1e9 "G" 1e12 "T" 1e15 "Ki" 1024e3 "Mi" 1048576e3 "Gi" 1073741824e3 "Ti" 1099511627776e3 }}
{{- mulf (trimSuffix $unit $text) (get $factors $unit) | int64 }}
{{- end }}

{{/* GiB that land on the node's disk. A claim or an OCI image is mounted, not copied. */}}
{{- define "ayaserver.downloadGiB" -}}
{{ regexMatch "^(pvc|oci)://" .Values.model.storageUri | ternary 0 (ceil .Values.model.sizeGiB) | int64 }}
{{- end }}

{{- define "ayaserver.shmGiB" -}}
{{ gt (int .Values.gpu.count) 1 | ternary 8 1 }}
{{- end }}

{{- define "ayaserver.memoryGiB" -}}
{{- $size := ceil .Values.model.sizeGiB | int64 }}
{{- $gpus := int .Values.gpu.count }}
{{- /* Weights stream to the cards, so the host holds the libraries and a few tensors. */}}
{{- $memory := add 10 (div $size 8) (mul 2 $gpus) }}
{{- /* The server also chooses vLLM for these flags. */}}
{{- $forVllm := "(?i)(kv[-_](transfer|events|offloading)|speculative[-_]config|pipeline[-_]parallel|\"-(pp|sc)\\b)" }}
{{- $mayBeVllm := and (eq .Values.server.backend "auto") (regexMatch $forVllm (toJson (list .Values.extraArgs .Values.env))) }}
{{- if eq $gpus 0 }}
  {{- /* A CPU may widen 16-bit weights to float32, and holds the KV cache too. */}}
  {{- $memory = add 4 (mul 2 $size) }}
{{- else if or (include "ayaserver.vllm" .) $mayBeVllm }}
  {{- /* vLLM has a process for each card, and each compiles the model. */}}
  {{- $memory = add $memory (mul 6 $gpus) }}
{{- else if contains "\"cpu\"" (toJson .Values.server.deviceMap) }}
  {{- $memory = add $memory $size }}
{{- end }}
{{- add $memory (eq (include "ayaserver.downloader" .) "server" | ternary 2 0) }}
{{- end }}

{{/*
The container's resources. KServe would fill any gap with 1 CPU and 2Gi, so there is none. An
operator's request or limit wins, and moves the chart's other bound if that is in its way.
*/}}
{{- define "ayaserver.resources" -}}
{{- $gpus := int .Values.gpu.count }}
{{- $cpus := add 2 (mul 2 $gpus) }}
{{- $memory := include "ayaserver.memoryGiB" . }}
{{- $download := include "ayaserver.downloadGiB" . }}
{{- $requests := dict "cpu" $cpus "memory" (printf "%sGi" $memory) "ephemeral-storage" (printf "%dGi" (add $download 5)) }}
{{- $limits := dict "cpu" (mul 2 $cpus) "memory" (printf "%dGi" (add $memory (include "ayaserver.shmGiB" .))) "ephemeral-storage" (printf "%dGi" (add $download 10)) }}
{{- $given := .Values.resources | default dict }}
{{- range $name := list "cpu" "memory" "ephemeral-storage" }}
  {{- $givenRequest := get ($given.requests | default dict) $name }}
  {{- $givenLimit := get ($given.limits | default dict) $name }}
  {{- $request := $givenRequest | default (get $requests $name) }}
  {{- $limit := $givenLimit | default (get $limits $name) }}
  {{- if gt (include "ayaserver.thousandths" $request | int64) (include "ayaserver.thousandths" $limit | int64) }}
    {{- if and $givenRequest $givenLimit }}
      {{- fail (printf "resources.requests.%s (%v) is above resources.limits.%s (%v)." $name $request $name $limit) }}
    {{- else if $givenLimit }}
      {{- $request = $limit }}
    {{- else }}
      {{- $limit = $request }}
    {{- end }}
  {{- end }}
  {{- $_ := set $requests $name $request }}
  {{- $_ := set $limits $name $limit }}
{{- end }}
{{- $disk := get $limits "ephemeral-storage" }}
{{- if le (include "ayaserver.thousandths" $disk | int64) (include "ayaserver.thousandths" (printf "%sGi" $download) | int64) }}
  {{- fail (printf "resources.limits.ephemeral-storage (%v) does not exceed the %s GiB download, so the pod would be evicted. Raise or remove it, correct model.sizeGiB, or use a pvc:// URI." $disk $download) }}
{{- end }}
{{- if $gpus }}
  {{- $_ := set $requests .Values.gpu.resource $gpus }}
  {{- $_ := set $limits .Values.gpu.resource $gpus }}
{{- end -}}
requests: {{- include "ayaserver.textMap" $requests | nindent 2 }}
limits: {{- include "ayaserver.textMap" $limits | nindent 2 }}
{{- end }}
