{{- /*
The CRDs, admission policies and ClusterRoles. Helm never upgrades what is in crds/, so they are here.
The validating policies outlive an uninstall with the CRDs: without them, `patch` alone would decide
the requests that stay behind.
*/}}
{{- $kept := list "CustomResourceDefinition" "ValidatingAdmissionPolicy" "ValidatingAdmissionPolicyBinding" }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" }}
{{- $labels := include "toolgate.labels" . | fromYaml }}

{{- $mutating := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $mutating = . }}
{{- end }}
{{- end }}

{{- range $path, $_ := .Files.Glob "files/manifests/**.yaml" }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $path) -1 }}
{{- with fromYaml . }}
{{- $_ := merge (required (print $path " does not parse") .metadata) (dict "labels" $labels) }}
{{- if has .kind $kept }}
{{- $_ := merge .metadata (dict "annotations" $keep) }}
{{- end }}
{{- if hasPrefix "MutatingAdmissionPolicy" .kind }}
{{- $_ := set . "apiVersion" $mutating }}
{{- end }}
{{- if .apiVersion }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
