{{- $service := .Values.gateway.service -}}
apiVersion: v1
kind: Service
metadata:
  name: toolgate
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "toolgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "toolgate.selector" (list . "gateway") | nindent 4 }}
  ports:
    - name: {{ empty .Values.gateway.tls.secretName | ternary "http" "https" }}
      port: {{ $service.port }}
      targetPort: agents
{{- range list "gateway" "operator" }}
---
apiVersion: v1
kind: Service
metadata: {{- include "toolgate.metadata" (list $ .) | nindent 2 }}
    toolgate.dev/metrics: "true"
spec:
  clusterIP: None
  selector: {{- include "toolgate.selector" (list $ .) | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
{{- end }}
