{{/* Names are fixed: the CRDs, roles and admission policies allow one install in a cluster. */}}

{{- define "toolgate.labels" -}}
app.kubernetes.io/name: toolgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* This and the next three take (list $ COMPONENT). */}}
{{- define "toolgate.selector" -}}
app.kubernetes.io/name: toolgate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Ends with the labels, so that more can follow. */}}
{{- define "toolgate.metadata" -}}
name: toolgate-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "toolgate.labels" (first .) | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* A pod template, but for its containers and volumes. */}}
{{- define "toolgate.pod" -}}
{{- $root := first . }}
{{- $values := get $root.Values (last .) -}}
metadata:
  labels:
    {{- merge (include "toolgate.selector" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- /* Links to the Service `toolgate` would be TOOLGATE_* variables. */}}
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    fsGroupChangePolicy: OnRootMismatch
    {{- range $field, $id := $root.Values.podSecurityContext }}
    {{- if $id }}
    {{ $field }}: {{ int64 $id }}
    {{- end }}
    {{- end }}
  {{- with $root.Values.imagePullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "toolgate.spread" -}}
topologySpreadConstraints:
  {{- with (get (first .).Values (last .)).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "toolgate.selector" $ | nindent 8 }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "toolgate.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What the gateway's and the operator's containers share. Ends with `env`, so that more can follow. */}}
{{- define "toolgate.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "toolgate.containerSecurity" . }}
terminationMessagePolicy: FallbackToLogsOnError
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 1
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  timeoutSeconds: 5
  failureThreshold: 6
env:
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  {{- include "toolgate.env" (dict
    "TOOLGATE_NAMESPACE" .Release.Namespace
    "TOOLGATE_WATCH_NAMESPACES" (join "," .Values.watchNamespaces)
    "TOOLGATE_KEYS_SECRET" .Values.keysSecret
    "RUST_LOG" .Values.logLevel
  ) | trim | nindent 2 }}
{{- end }}

{{/* Variables from a dict of values and {name, key} Secret references. Unset ones are left out. */}}
{{- define "toolgate.env" -}}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
{{- if $value.name }}
- name: {{ $name }}
  valueFrom: {secretKeyRef: {{ toJson $value }}}
{{- end }}
{{- else if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}
- name: {{ $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a `storage` value. */}}
{{- define "toolgate.dataClaim" -}}
volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .className }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests:
          storage: {{ .size }}
{{- end }}

{{- define "toolgate.url" -}}
{{- $gateway := .Values.gateway }}
{{- $scheme := empty $gateway.tls.secretName | ternary "http" "https" }}
{{- $gateway.url | default (printf "%s://toolgate.%s.svc:%d" $scheme .Release.Namespace (int $gateway.service.port)) }}
{{- end }}

{{/* The name of the Secret that the operator is to generate, if any. */}}
{{- define "toolgate.generatedRedisSecret" -}}
{{- if not (or .Values.redis.url .Values.redis.passwordSecret.name) }}toolgate-redis{{ end }}
{{- end }}

{{- define "toolgate.redisPassword" -}}
{{- with include "toolgate.generatedRedisSecret" . }}
{{- dict "name" . "key" "password" | toJson }}
{{- else }}
{{- toJson .Values.redis.passwordSecret }}
{{- end }}
{{- end }}
