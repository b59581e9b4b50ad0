{{/* The spec of the server's pods. */}}
{{- define "ayaserver.pod" -}}
{{- $knative := include "ayaserver.knative" . }}
{{- $layout := include "ayaserver.layout" . | fromJson }}
{{- $storage := include "ayaserver.storage" . | fromYaml }}
{{- include "ayaserver.podSettings" . }}
{{- if not $knative }}
{{- /* Time for the preStop pause and for the engine to exit. */}}
terminationGracePeriodSeconds: {{ add (include "ayaserver.shutdownSeconds" .) 30 }}
{{- end }}
{{- with .Values.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- /* Without a selector, a constraint would count no pods. */}}
  {{- range . }}
  - {{ hasKey . "labelSelector" | ternary dict (dict "labelSelector" (include "ayaserver.podSelector" $ | fromJson)) | merge (deepCopy .) | toJson }}
  {{- end }}
{{- end }}
securityContext: {{ include "ayaserver.podSecurityContext" . }}
volumes: {{- toYaml $storage.volumes | nindent 2 }}
containers:
  - name: {{ $layout.container }}
    image: {{ include "ayaserver.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    {{- if include "ayaserver.llm" . }}
    {{- /* In place of KServe's script, which has a shell evaluate the arguments. */}}
    command: [ayaserver]
    {{- end }}
    args: {{- include "ayaserver.args" . | trim | nindent 6 }}
    env: {{- include "ayaserver.env" . | trim | nindent 6 }}
    {{- with .Values.envFrom }}
    envFrom: {{- toYaml . | nindent 6 }}
    {{- end }}
    ports:
      - containerPort: {{ $layout.port }}
        protocol: TCP
        {{- if not $knative }}
        name: http
        {{- end }}
    resources: {{- include "ayaserver.resources" . | nindent 6 }}
    {{- include "ayaserver.probes" . | nindent 4 }}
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
    volumeMounts: {{- toYaml $storage.mounts | nindent 6 }}
{{- end }}

{{/* Annotations for the server's pods, as JSON. It reads a template once, so a new one needs new pods. */}}
{{- define "ayaserver.podAnnotations" -}}
{{- $own := dict }}
{{- with .Values.server.chatTemplate }}
  {{- $_ := set $own "checksum/chat-template" (sha256sum .) }}
{{- end }}
{{- include "ayaserver.textMap" .Values.annotations | fromYaml | mergeOverwrite $own | toJson }}
{{- end }}
