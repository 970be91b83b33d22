# The rules that depend on who is asking, which a CRD cannot see. Needs Kubernetes 1.32 or later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolgate-decisions
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [toolgate.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [approvalrequests, approvalrequests/status]
  variables:
  - name: creates
    expression: request.operation == 'CREATE'
  - name: writesStatus
    expression: request.?subResource.orValue('') == 'status'
  # The CRD makes a decision final, so only the write that sets it needs checking.
  - name: decides
    expression: "!variables.creates && has(object.spec.decision) && !has(oldObject.spec.decision)"
  - name: user
    expression: request.userInfo.username
  - name: rbac
    expression: authorizer.group('toolgate.dev').resource('approvalrequests').namespace(request.namespace)
  # The operator has checked such a decision against the policy's Slack approvers.
  - name: relays
    expression: variables.decides && object.spec.?decidedBy.orValue('').startsWith('slack:')
  # An empty list must not mean that nobody is checked.
  - name: groups
    expression: >-
      !variables.decides || variables.relays ? []
      : size(object.spec.call.reviewers) == 0 ? ['default'] : object.spec.call.reviewers
  - name: lacksApprove
    expression: >-
      variables.user + ' may not decide this request: it needs the verb `approve` on approvalrequests in namespace '
      + request.namespace + ' for the reviewers group (RBAC resource name) '
  # Repeats the note and the grant, so that pasting the command does not lose them.
  - name: patch
    expression: >-
      '{"spec":{"decision":"' + object.spec.decision + '","decidedBy":' + strings.quote(variables.user)
      + (has(object.spec.note) ? ',"note":' + strings.quote(string(object.spec.note)) : '')
      + (has(object.spec.grantFor) ? ',"grantFor":"' + object.spec.grantFor + '"' : '') + '}}'
  # Only the first failure is reported, so the patch is offered last, to those who may send it.
  validations:
  - expression: >-
      !variables.creates || !(has(object.spec.decision) || has(object.spec.decidedBy)
      || has(object.spec.note) || has(object.spec.grantFor))
    message: an ApprovalRequest cannot be created with decision, decidedBy, note or grantFor already set
  - expression: "!variables.creates || variables.rbac.check('operate').allowed()"
    reason: Forbidden
    message: "only Toolgate creates ApprovalRequests: it takes the verb `operate` on approvalrequests"
  - expression: "!variables.writesStatus || variables.rbac.check('operate').allowed()"
    reason: Forbidden
    message: "only Toolgate writes the status: it takes the verb `operate` on approvalrequests. To decide, set spec.decision"
  # Administrators hold every verb, so it must be a ServiceAccount too.
  - expression: >-
      !variables.relays || variables.user.startsWith('system:serviceaccount:') && variables.rbac.check('relay').allowed()
    reason: Forbidden
    message: only the Toolgate operator records a decision as a Slack user
  - expression: "!variables.decides || object.spec.call.agentId != variables.user"
    reason: Forbidden
    message: "an agent cannot decide its own request: someone else must approve or deny it"
  # A loop would pass the cost limit, which fits two authorizer checks in an expression.
  # So there is one entry for each of the 16 groups that the CRD allows.
  - expression: size(variables.groups) <= 0 || variables.rbac.name(variables.groups[0]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[0]))
  - expression: size(variables.groups) <= 1 || variables.rbac.name(variables.groups[1]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[1]))
  - expression: size(variables.groups) <= 2 || variables.rbac.name(variables.groups[2]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[2]))
  - expression: size(variables.groups) <= 3 || variables.rbac.name(variables.groups[3]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[3]))
  - expression: size(variables.groups) <= 4 || variables.rbac.name(variables.groups[4]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[4]))
  - expression: size(variables.groups) <= 5 || variables.rbac.name(variables.groups[5]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[5]))
  - expression: size(variables.groups) <= 6 || variables.rbac.name(variables.groups[6]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[6]))
  - expression: size(variables.groups) <= 7 || variables.rbac.name(variables.groups[7]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[7]))
  - expression: size(variables.groups) <= 8 || variables.rbac.name(variables.groups[8]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[8]))
  - expression: size(variables.groups) <= 9 || variables.rbac.name(variables.groups[9]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[9]))
  - expression: size(variables.groups) <= 10 || variables.rbac.name(variables.groups[10]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[10]))
  - expression: size(variables.groups) <= 11 || variables.rbac.name(variables.groups[11]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[11]))
  - expression: size(variables.groups) <= 12 || variables.rbac.name(variables.groups[12]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[12]))
  - expression: size(variables.groups) <= 13 || variables.rbac.name(variables.groups[13]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[13]))
  - expression: size(variables.groups) <= 14 || variables.rbac.name(variables.groups[14]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[14]))
  - expression: size(variables.groups) <= 15 || variables.rbac.name(variables.groups[15]).check('approve').allowed()
    reason: Forbidden
    messageExpression: variables.lacksApprove + strings.quote(string(variables.groups[15]))
  # Should the CRD's limit grow, further groups must not go unchecked.
  - expression: size(variables.groups) <= 16
    message: a request with more than 16 reviewers groups cannot be decided
  - expression: "!variables.decides || variables.relays || object.spec.?decidedBy.orValue('') == variables.user"
    messageExpression: >-
      'spec.decidedBy must be your own user name. Send: kubectl patch approvalrequest ' + request.name
      + ' -n ' + request.namespace + " --type merge -p '" + variables.patch.replace("'", "'\\''") + "'"
    # Shown when a long note takes the message above past the API server's 5 KiB limit.
    message: spec.decidedBy must be your own user name, as `kubectl auth whoami` prints it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolgate-decisions
spec:
  policyName: toolgate-decisions
  validationActions: [Deny]
