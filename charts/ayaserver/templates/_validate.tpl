{{/*
What values.schema.json cannot say clearly: the rules of KServe, Knative and Kubernetes, and values
that contradict each other. Each check prints one line per problem, and all are reported together.
*/}}
{{- define "ayaserver.validate" -}}
{{- $problems := list }}
{{- range $check := list "names" "model" "adapters" "devices" "mode" "llm" "access" "strategy" "budget" "security" "overrides" "volumes" }}
  {{- range include (print "ayaserver.check." $check) $ | splitList "\n" }}
    {{- with trim . }}{{ $problems = append $problems . }}{{ end }}
  {{- end }}
{{- end }}
{{- with $problems }}{{ fail (print "\n- " (join "\n- " .)) }}{{ end }}
{{- end }}

{{- define "ayaserver.check.names" }}
{{ $name := include "ayaserver.name" . }}
{{ if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name) }}
  KServe refuses the name {{ quote $name }}: use lower-case letters, digits and inner hyphens, and start with a letter. Rename the release, or set fullnameOverride.
{{ else if gt (len $name) 48 }}
  The name {{ quote $name }} has {{ len $name }} characters, and KServe's labels allow 48. Rename the release, or set fullnameOverride.
{{ else if and (gt (len $name) 36) (include "ayaserver.knative" .) (or .Values.monitoring.alerts.enabled .Values.monitoring.dashboard.enabled) }}
  Knative hashes the pods' names when the service's has over 36 characters, so the alerts and the dashboard would not find them. Rename the release, or set fullnameOverride.
{{ else if and (gt (len (print $name .Release.Namespace)) 52) (eq .Values.mode "Standard") (not .Values.allowLongHost) }}
  The name and the namespace have over 52 characters together, so KServe's host {{ $name }}-predictor-{{ .Release.Namespace }} would be too long for DNS. Set a shorter fullnameOverride, or allowLongHost=true if your KServe has another domainTemplate.
{{ end }}
{{ end }}

{{- define "ayaserver.check.model" }}
{{ with .Values.model }}
{{ if not .storageUri }}
  model.storageUri is empty. Pass a preset, as in -f charts/ayaserver/models/smollm2-135m-cpu.yaml, or set it and model.sizeGiB.
{{ else if hasPrefix "hf://" .storageUri }}
  {{ if not (regexMatch "^hf://[\\w.-]+/[\\w.-]+(:[\\w./-]+)?$" .storageUri) }}
    model.storageUri {{ quote .storageUri }} must look like hf://OWNER/NAME or hf://OWNER/NAME:REVISION.
  {{ else if and (regexMatch "^hf://.*:.*/" .storageUri) (eq (include "ayaserver.downloader" $) "kserve") }}
    KServe cannot download a revision with a slash. Give its commit in model.storageUri, or set model.downloader=server.
  {{ end }}
{{ else if not (regexMatch "^(s3|pvc|gs|oci|hdfs|webhdfs|https?)://[^/\\s]+(/.*\\S|/)?$" .storageUri) }}
  model.storageUri {{ quote .storageUri }} must look like s3://BUCKET/FOLDER, pvc://CLAIM/FOLDER or hf://OWNER/NAME. KServe also reads gs, oci, hdfs, webhdfs, http and https.
{{ else if hasPrefix "https://huggingface.co/" .storageUri }}
  model.storageUri {{ quote .storageUri }} is a web page. Write {{ replace "https://huggingface.co/" "hf://" .storageUri }}.
{{ else if eq .downloader "server" }}
  model.downloader=server needs an hf:// URI. Set it to auto.
{{ else if and .secretName (regexMatch "^(pvc|oci)://" .storageUri) }}
  model.secretName is not used with a pvc:// or oci:// URI. Remove it.
{{ end }}
{{ if and .storageUri (not (float64 .sizeGiB)) }}
  model.sizeGiB is not set. Give the size of the model's files, from which storage and memory follow.
{{ end }}
{{ end }}
{{ end }}

{{- define "ayaserver.check.devices" }}
{{ $gpus := int .Values.gpu.count }}
{{ $vllm := include "ayaserver.vllm" . }}
{{ with .Values.server }}
{{ $parallel := int .tensorParallelSize }}
{{ $mapped := kindIs "map" .deviceMap }}
{{ if and $vllm (eq .backend "torch") }}
  server.backend=torch has no tensor parallelism. Set server.backend=vllm.
{{ else if and $vllm $mapped }}
  vLLM takes no device map. Set server.deviceMap=auto, and split the model with server.tensorParallelSize.
{{ else if and $vllm (eq .quantization "int8") }}
  vLLM cannot quantize to int8 while loading. Use the torch backend, or a checkpoint that is quantized already.
{{ end }}
{{ if and (gt $parallel 1) (or (eq $gpus 0) (mod $gpus $parallel)) }}
  server.tensorParallelSize={{ $parallel }} needs that many cards, or a multiple, but gpu.count is {{ $gpus }}.
{{ else if and $vllm (gt $gpus $parallel) (not (regexMatch "(?i)(pipeline|data)[-_]parallel[-_]size|\"-[pd]p\\b" (toJson (list $.Values.extraArgs $.Values.env)))) }}
  vLLM would use {{ $parallel }} of the {{ $gpus }} cards in gpu.count. Set server.tensorParallelSize={{ $gpus }}.
{{ end }}
{{ if $mapped }}
  {{ $highest := -1 }}
  {{ range .deviceMap }}
    {{ with regexFind "[0-9]+$" (toString .) }}{{ $highest = max $highest . }}{{ end }}
  {{ end }}
  {{ if ge $highest $gpus }}
    server.deviceMap names card {{ $highest }}, counted from 0, but gpu.count is {{ $gpus }}.
  {{ end }}
{{ end }}
{{ end }}
{{ end }}

{{- define "ayaserver.check.mode" }}
{{ $scaling := .Values.scaling }}
{{ if lt (include "ayaserver.maxReplicas" . | int) (int $scaling.minReplicas) }}
  scaling.maxReplicas is below scaling.minReplicas.
{{ end }}
{{ if include "ayaserver.knative" . }}
  {{ if .Values.deploymentStrategy }}
    deploymentStrategy needs mode=Standard: Knative always starts a new revision beside the old one.
  {{ end }}
  {{ if not (kindIs "invalid" .Values.timeouts.shutdownSeconds) }}
    timeouts.shutdownSeconds needs mode=Standard: Knative gives a stopping pod timeouts.requestSeconds.
  {{ end }}
  {{ if or $scaling.prometheusUrl $scaling.targetWaitingRequests }}
    scaling.prometheusUrl and scaling.targetWaitingRequests need mode=Standard: Knative scales on scaling.targetOpenRequests alone.
  {{ end }}
  {{ $given := include "ayaserver.textMap" .Values.annotations | fromYaml }}
  {{ $metric := get $given "autoscaling.knative.dev/metric" }}
  {{ $class := get $given "autoscaling.knative.dev/class" | default "kpa.autoscaling.knative.dev" }}
  {{ if and (hasPrefix "kpa." $class) (not (has $metric (list "" "concurrency" "rps"))) }}
    Knative's own autoscaler knows the metrics concurrency and rps, not {{ quote $metric }}. Change the annotation autoscaling.knative.dev/metric, or set autoscaling.knative.dev/class.
  {{ else if and (hasPrefix "hpa." $class) (has $metric (list "" "concurrency" "rps")) }}
    The class {{ $class }} cannot scale on open requests. Set the annotation autoscaling.knative.dev/metric to cpu or memory, or remove the class.
  {{ end }}
{{ else if not (kindIs "invalid" .Values.canaryTrafficPercent) }}
  canaryTrafficPercent needs mode=Knative: a Deployment has no revisions to share the traffic.
{{ else if not $scaling.minReplicas }}
  scaling.minReplicas=0 needs mode=Knative: in another mode no request would wake the model.
{{ else if and (eq .Values.mode "Standard") (or (include "ayaserver.autoscales" .) $scaling.targetWaitingRequests) (not $scaling.prometheusUrl) }}
  Autoscaling in Standard mode needs KEDA and scaling.prometheusUrl. For a fixed number of replicas, set only scaling.minReplicas.
{{ end }}
{{ $mode := include "ayaserver.installed" . | fromJson | dig "metadata" "annotations" "serving.kserve.io/deploymentMode" .Values.mode }}
{{ if ne $mode .Values.mode }}
  KServe cannot change a service from {{ $mode }} to {{ .Values.mode }} mode. Set mode={{ $mode }}, or install a new release.
{{ end }}
{{ end }}

{{- define "ayaserver.check.budget" }}
{{ with .Values.podDisruptionBudget }}
{{ $least := not (kindIs "invalid" .minAvailable) }}
{{ $most := not (kindIs "invalid" .maxUnavailable) }}
{{ if and $least $most }}
  podDisruptionBudget takes minAvailable or maxUnavailable. Remove one of them.
{{ else if and (or $least $most) (kindIs "invalid" .enabled) }}
  The bound in podDisruptionBudget needs podDisruptionBudget.enabled=true.
{{ end }}
{{ end }}
{{ end }}

{{/* KServe accepts what the next two refuse, so Helm would report success and no pod would start. */}}
{{- define "ayaserver.check.strategy" }}
{{ $strategy := .Values.deploymentStrategy | default dict }}
{{ with $strategy.rollingUpdate }}
  {{ if eq ($strategy.type | default "") "Recreate" }}
    deploymentStrategy.type=Recreate takes no rollingUpdate. Remove one of them.
  {{ else if regexMatch "^0+%? 0+%?$" (printf "%v %v" .maxSurge .maxUnavailable) }}
    deploymentStrategy.rollingUpdate could never replace a pod. Raise maxSurge or maxUnavailable above 0.
  {{ end }}
{{ end }}
{{ end }}

{{- define "ayaserver.check.security" }}
{{ $pod := .Values.podSecurityContext | default dict }}
{{ $container := .Values.securityContext | default dict }}
{{ $effective := mergeOverwrite (deepCopy $pod) $container }}
{{ if and $effective.runAsNonRoot (eq (toString $effective.runAsUser) "0") }}
  runAsUser=0 contradicts runAsNonRoot. To open the cards without root, set gpu.groups. To run as root, set securityContext.runAsNonRoot=false.
{{ end }}
{{ if and $container.privileged (include "ayaserver.knative" .) }}
  securityContext.privileged needs mode=Standard: Knative refuses it.
{{ else if and $container.privileged (eq (toString $container.allowPrivilegeEscalation) "false") }}
  securityContext.privileged needs securityContext.allowPrivilegeEscalation=true. The device plugin gives the cards without either.
{{ end }}
{{ if include "ayaserver.knative" . }}
  {{ range $value, $context := dict "podSecurityContext" $pod "securityContext" $container }}
    {{ range $key, $_ := pick $context "appArmorProfile" "fsGroupChangePolicy" "procMount" "seLinuxChangePolicy" "seLinuxOptions" "supplementalGroupsPolicy" "sysctls" }}
      {{ $value }}.{{ $key }} needs mode=Standard: Knative refuses it.
    {{ end }}
  {{ end }}
{{ end }}
{{ end }}

{{/* extraArgs, env and annotations must not go around a value: the checks above would miss it. */}}
{{- define "ayaserver.check.overrides" }}
{{ $flags := dict
  "model_name" "set model.name"
  "model_dir" "set model.storageUri" "model_id" "set model.storageUri" "model_revision" "end model.storageUri with :REVISION"
  "backend" "set server.backend" "dtype" "set server.dtype" "quantization" "set server.quantization"
  "device_map" "set server.deviceMap" "tensor_parallel_size" "set server.tensorParallelSize"
  "max_model_len" "set server.maxModelLen" "log_format" "set server.logFormat"
  "api_key" "set server.apiKeySecret" "api_keys_file" "set server.apiKeysSecret"
  "grace_period" "set timeouts.shutdownSeconds"
  "http_port" (printf "the probes need port %v" (include "ayaserver.layout" . | fromJson).port)
  "ssl_certfile" "the probes would fail, so end TLS at the gateway" }}
{{ if include "ayaserver.llm" . }}
  {{ $_ := set $flags "model_aliases" "it would replace the name by which the gateway routes" }}
{{ end }}
{{ if ne (.Values.server.kvCacheDtype | default "auto") "auto" }}
  {{ $_ := set $flags "kv_cache_dtype" "server.kvCacheDtype is set too" }}
{{ end }}
{{ if include "ayaserver.textMap" .Values.server.overrideGenerationConfig | fromYaml }}
  {{ $_ := set $flags "override_generation_config" "server.overrideGenerationConfig is set too, so add its keys there" }}
{{ end }}
{{ with .Values.server.chatTemplate }}
  {{ $_ := set $flags "chat_template" "server.chatTemplate is set too" }}
  {{ if not (contains "{" .) }}
    server.chatTemplate must be a template's text, not its path. Use --set-file server.chatTemplate=FILE.
  {{ end }}
{{ end }}
{{ $aliases := dict "served_model_name" "model_name" "revision" "model_revision" "max_length" "max_model_len" "model" "model_dir" "shutdown_timeout" "grace_period" "port" "http_port" "tp" "tensor_parallel_size" "q" "quantization" }}
{{ range .Values.extraArgs }}
  {{ $flag := toString . | regexFind "^-[\\w-]+" }}
  {{ $name := trimAll "-" $flag | replace "-" "_" | lower }}
  {{ with get $aliases $name | default $name | get $flags }}
    Remove {{ $flag }} from extraArgs: {{ . }}.
  {{ end }}
{{ end }}

{{ $variables := dict
  "STORAGE_URI" "set model.storageUri" "MODEL_PATH" "set model.storageUri" "MODEL_NAME" "set model.name"
  "DTYPE" "set server.dtype" "DEVICE" "set server.deviceMap"
  "QUANTIZED" "set server.quantization" "BITSANDBYTES_DTYPE" "set server.quantization"
  "VLLM_ADDITIONAL_ARGS" "give its flags in extraArgs"
  "PYTHONPATH" "KServe refuses it from 0.18 on" }}
{{ range $flag, $advice := $flags }}
  {{ $_ := set $variables (print "AYASERVER_" (upper $flag)) $advice }}
{{ end }}
{{ if include "ayaserver.knative" . }}
  {{ range list "PORT" "K_SERVICE" "K_CONFIGURATION" "K_REVISION" }}
    {{ $_ := set $variables . "Knative reserves it" }}
  {{ end }}
{{ end }}
{{ if and .Values.model.secretName (eq .Values.model.downloader "server") }}
  {{ $_ := set $variables "HF_TOKEN" "model.secretName already gives it" }}
{{ end }}
{{ range $variable := .Values.env }}
  {{ with get $variables .name }}
    Remove {{ $variable.name }} from env: {{ . }}.
  {{ end }}
  {{ $_ := set $variables .name "it is there twice" }}
{{ end }}

{{ $annotations := dict
  "serving.kserve.io/deploymentMode" "set mode" "serving.kserve.io/storageSecretName" "set model.secretName"
  "serving.knative.dev/progress-deadline" "set timeouts.startupSeconds" }}
{{ range $name, $advice := $annotations }}
  {{ if hasKey ($.Values.annotations | default dict) $name }}
    Remove {{ $name }} from annotations: {{ $advice }}.
  {{ end }}
{{ end }}
{{ end }}

{{- define "ayaserver.check.volumes" }}
{{ $defined := list }}
{{ $mounted := list }}
{{ $paths := list }}
{{ range .Values.volumes }}
  {{ if has .name $defined }}
    volumes has {{ quote .name }} twice.
  {{ else if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" .name) }}
    Kubernetes refuses the volume name {{ quote .name }}: use at most 63 lower-case letters, digits and inner hyphens.
  {{ end }}
  {{ $defined = append $defined .name }}
{{ end }}
{{ range .Values.volumeMounts }}
  {{ if has (clean .mountPath) $paths }}
    volumeMounts has {{ quote .mountPath }} twice.
  {{ end }}
  {{ $paths = append $paths (clean .mountPath) }}
  {{ $mounted = append $mounted .name }}
  {{ if not (has .name $defined) }}
    volumeMounts names {{ quote .name }}, which is not in volumes.
  {{ end }}
  {{ if eq (clean .mountPath) "/mnt/models" }}
    KServe mounts the model at /mnt/models. To read it from a claim, set model.storageUri=pvc://CLAIM/FOLDER.
  {{ else if and $.Values.kernelCache.claimName (eq (clean .mountPath) "/cache") }}
    kernelCache.claimName is mounted at /cache. Mount {{ quote .name }} elsewhere.
  {{ else if and ($.Values.server.apiKeysSecret).name (eq (clean .mountPath) "/etc/ayaserver/keys") }}
    server.apiKeysSecret is mounted at /etc/ayaserver/keys. Mount {{ quote .name }} elsewhere.
  {{ else if and $.Values.server.chatTemplate (eq (clean .mountPath) "/etc/chat-template") }}
    server.chatTemplate is mounted at /etc/chat-template. Mount {{ quote .name }} elsewhere.
  {{ end }}
{{ end }}
{{ range $defined }}
  {{ if and (include "ayaserver.knative" $) (not (has . $mounted)) }}
    Knative refuses the volume {{ quote . }}, which is not in volumeMounts.
  {{ end }}
{{ end }}
{{ end }}
