{{- if include "ayaserver.llm" . }}
{{- $annotations := include "ayaserver.podAnnotations" . | fromJson }}
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: {{ include "ayaserver.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "ayaserver.labels" (list .) | nindent 4 }}
  annotations: {{ mergeOverwrite (include "ayaserver.secretAnnotations" . | fromJson) $annotations | toJson }}
spec:
  model:
    name: {{ include "ayaserver.modelName" . | quote }}
    uri: {{ toJson .Values.model.storageUri }}
  storageInitializer:
    enabled: {{ include "ayaserver.kserveBringsModel" . | empty | not }}
  replicas: {{ int64 .Values.scaling.minReplicas }}
  {{- if include "ayaserver.published" . }}
  router: {gateway: {}, route: {}, scheduler: {}}
  {{- end }}
  {{- /* For the pods. The chart's own labels would replace those by which KServe finds them. */}}
  labels: {{- include "ayaserver.textMap" .Values.labels | nindent 4 }}
  annotations: {{ toJson $annotations }}
  template: {{- include "ayaserver.pod" . | nindent 4 }}
{{- end }}
