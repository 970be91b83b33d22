{{- range list "gateway" "operator" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "toolgate.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "toolgate.selector" (list $ .) | nindent 6 }}
{{- end }}
