{{- /* Takes (list $ COMPONENT ROLE NAMESPACE). With no namespace, the role is bound cluster-wide. */}}
{{- define "toolgate.binding" }}
{{- $root := first . }}
{{- $role := index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not (last .) }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ $role }}
  {{- with last . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "toolgate.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: toolgate-{{ index . 1 }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{- $watched := list "" }}
{{- with .Values.watchNamespaces }}
{{- $watched = append . $.Release.Namespace | uniq }}
{{- end }}
{{- range $name := list "gateway" "operator" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "toolgate.metadata" (list $ $name) | nindent 2 }}
{{- include "toolgate.binding" (list $ $name (printf "toolgate-%s-install" $name) $.Release.Namespace) }}
{{- range $watched }}
{{- include "toolgate.binding" (list $ $name (printf "toolgate-%s" $name) .) }}
{{- end }}
{{- end }}
{{- include "toolgate.binding" (list . "gateway" "toolgate-gateway-auth" "") }}
