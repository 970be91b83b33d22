{{- $labels := include "toolgate.labels" . | fromYaml }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: toolgate
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: toolgate
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
      toolgate.dev/metrics: "true"
  endpoints:
    - port: admin
      {{- with .interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        # The alerts and dashboards select by these job names.
        - action: replace
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: toolgate-$1
        # An alert then names a pod, where it would name an address.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: toolgate
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) (.labels | default dict) $labels | toYaml | nindent 4 }}
spec: {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- end }}

{{- $dashboards := .Values.monitoring.dashboards }}
{{- if $dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: toolgate-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) ($dashboards.labels | default dict) $labels | toYaml | nindent 4 }}
  {{- with $dashboards.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* The sidecar writes every chart's dashboards to one folder, under their keys. */}}
  toolgate-{{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
