{{- if .Values.networkPolicy.enabled }}
{{- $peers := .Values.networkPolicy }}
{{- range $name := list "gateway" "operator" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "toolgate.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "toolgate.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  {{- if or (eq $name "gateway") $peers.monitoring }}
  ingress:
    {{- if eq $name "gateway" }}
    - ports: [{port: 3000, protocol: TCP}]
      {{- with $peers.agents }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- with $peers.monitoring }}
    - ports: [{port: 9090, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not .Values.redis.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "toolgate.metadata" (list . "valkey") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "toolgate.selector" (list . "valkey") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{- include "toolgate.selector" (list . "gateway") | nindent 14 }}
{{- end }}
{{- end }}
