# Fills in decidedBy, so that a patch need only set the decision. Optional, because Kubernetes 1.34
# serves this API only with --feature-gates=MutatingAdmissionPolicy=true and
# --runtime-config=admissionregistration.k8s.io/v1beta1=true.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: toolgate-stamp
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - apiGroups: [toolgate.dev]
      apiVersions: ["*"]
      operations: [UPDATE]
      resources: [approvalrequests]
  matchConditions:
  # A false name is left in place, for toolgate-decisions to refuse.
  - name: decides-without-a-name
    expression: has(object.spec.decision) && !has(oldObject.spec.decision) && !has(object.spec.decidedBy)
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "[JSONPatch{op: 'add', path: '/spec/decidedBy', value: request.userInfo.username}]"
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: toolgate-stamp
spec:
  policyName: toolgate-stamp
