{{- $name := include "ayaserver.name" . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ print $name "-test" | quote }}
  namespace: {{ quote .Release.Namespace }}
  {{- /* A sidecar would keep the pod from ever completing. */}}
  labels: {{- include "ayaserver.labels" (list . (dict "sidecar.istio.io/inject" "false")) | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "ayaserver.podSettings" . | nindent 2 }}
  affinity:
    {{- /* The image is large, and the server's node already has it. */}}
    podAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {{ include "ayaserver.podSelector" . }}
  {{- with .Values.podSecurityContext }}
  securityContext: {{ toJson . }}
  {{- end }}
  containers:
    - name: completion
      image: {{ include "ayaserver.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python3
        - -c
        - {{ .Files.Get "files/completion.py" | toYaml | indent 8 | trim }}
      args:
        - {{ (include "ayaserver.layout" . | fromJson).url | quote }}
        - {{ include "ayaserver.modelName" . | quote }}
        - {{ int64 .Values.timeouts.startupSeconds | quote }}
      {{- if .Values.server.apiKeySecret.name }}
      env:
        - {{ include "ayaserver.apiKeyVariable" . | indent 10 | trim }}
      {{- else if (.Values.server.apiKeysSecret).name }}
      env:
        - name: API_KEYS
          valueFrom:
            secretKeyRef:
              name: {{ quote .Values.server.apiKeysSecret.name }}
              key: {{ .Values.server.apiKeysSecret.key | default "api-keys" | quote }}
      {{- end }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: 500m, memory: 128Mi}
      {{- with .Values.securityContext }}
      securityContext: {{ toJson . }}
      {{- end }}
