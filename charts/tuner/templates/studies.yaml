apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tuner.name" . | quote }}
  labels: {{- include "tuner.labels" . | nindent 4 }}
{{- $data := dict }}
{{- range $name, $study := .Values.studies }}
{{- $_ := set $data (printf "%s.yaml" $name) (toPrettyJson $study) }}
{{- end }}
data: {{ toJson $data }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tuner.name" . }}-files
  labels: {{- include "tuner.labels" . | nindent 4 }}
stringData: {{ toJson .Values.files }}
