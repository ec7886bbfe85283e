{{- define "tuner.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "tuner.labels" -}}
app.kubernetes.io/name: tuner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The arguments that name every study, as a JSON list. */}}
{{- define "tuner.studies" -}}
{{- $all := list }}
{{- range $name, $_ := .Values.studies }}{{ $all = append $all (printf "/etc/tuner/%s.yaml" $name) }}{{ end }}
{{- concat $all .Values.presets | toJson }}
{{- end }}

{{/* A pod that runs `tuner` with .args. .own is its part of the values, and .measures says that it runs servers. */}}
{{- define "tuner.pod" -}}
{{- $values := .root.Values }}
{{- $args := .args }}
{{- if and .measures $values.download }}{{ $args = append $args "--yes" }}{{ end }}
{{- if hasKey .own "gpu" }}{{ $args = concat $args (list "--gpu" .own.gpu) }}{{ end -}}
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
{{- range $key, $value := pick .own "nodeSelector" "tolerations" "runtimeClassName" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
volumes:
  - name: studies
    projected:
      sources:
        - configMap: {name: {{ include "tuner.name" .root | quote }}}
        - secret: {name: {{ include "tuner.name" .root }}-files}
  - name: data
    {{- if and .measures $values.dataClaim }}
    persistentVolumeClaim: {claimName: {{ quote $values.dataClaim }}}
    {{- else }}
    emptyDir: {}
    {{- end }}
  {{- range ternary $values.volumes list .measures }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: tuner
    image: {{ quote $values.image }}
    imagePullPolicy: {{ $values.imagePullPolicy }}
    args:
      {{- range $args }}
      - {{ toString . | replace "$" "$$" | toJson }}
      {{- end }}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    resources: {{ toJson (.own.resources | default dict) }}
    volumeMounts:
      - {name: studies, mountPath: /etc/tuner, readOnly: true}
      - {name: data, mountPath: /var/lib/tuner}
      {{- range ternary $values.volumeMounts list .measures }}
      - {{ toJson . }}
      {{- end }}
    env:
      - name: TUNER_STORAGE
        valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: storage}}
    {{- if .measures }}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    {{- else }}
      - name: TUNER_TOKEN
        valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: token}}
    ports:
      - {name: http, containerPort: 8642}
    readinessProbe:
      httpGet: {path: /healthz, port: http}
    {{- end }}
{{- end }}
