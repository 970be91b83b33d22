# `approve`, `operate` and `relay` are custom verbs, which admission-decisions.yaml checks.

# Bind cluster-wide, or in each watched namespace. It has neither `patch` nor `approve`, so a gateway
# cannot decide what it holds.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-gateway
rules:
- apiGroups: [toolgate.dev]
  resources: [approvalrequests]
  verbs: [get, list, watch, create, operate]
- apiGroups: [toolgate.dev]
  resources: [approvalrequests/status]
  verbs: [update]
---
# Bind cluster-wide.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-gateway-auth
rules:
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
---
# Bind with a RoleBinding in the install namespace: cluster-wide it would expose every Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-gateway-install
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch, delete]
# Pinned tools, and suspensions.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update]
---
# Bind cluster-wide, or in each watched namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-operator
rules:
- apiGroups: [toolgate.dev]
  resources: [gatepolicies]
  verbs: [get, list, watch]
- apiGroups: [toolgate.dev]
  resources: [gatepolicies/status]
  verbs: [patch]
- apiGroups: [toolgate.dev]
  resources: [approvalrequests]
  # `patch` and `relay` record decisions from Slack. Without `approve` it can record none as itself.
  verbs: [get, list, watch, patch, delete, operate, relay]
- apiGroups: [toolgate.dev]
  resources: [approvalrequests/status]
  verbs: [update]
# Credentials live beside their policies, and RBAC cannot narrow this to labelled Secrets.
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
# Bind with a RoleBinding in the install namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-operator-install
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch, delete]
---
# Decides for every reviewers group. For one group only, copy this role and move `approve` to a rule
# of its own with `resourceNames: [GROUP]`; on the other verbs those would be names of requests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-approver
rules:
- apiGroups: [toolgate.dev]
  resources: [approvalrequests]
  verbs: [get, list, watch, patch, approve]
---
# Held calls show their whole body, so this is not aggregated into the built-in `view` role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-viewer
rules:
- apiGroups: [toolgate.dev]
  resources: [gatepolicies, approvalrequests]
  verbs: [get, list, watch]
---
# An author can send any Secret labelled as a credential in the policy's namespace to any URL,
# so this is not aggregated into the built-in `edit` role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-policy-author
rules:
- apiGroups: [toolgate.dev]
  resources: [gatepolicies]
  verbs: [get, list, watch, create, update, patch, delete]
---
# For `toolgate suspend` and `resume`. Bind with a RoleBinding in the install namespace, beside a
# cluster-wide toolgate-viewer. It can also delete the ConfigMaps that pin tools.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolgate-suspender
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, create, update, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list]
