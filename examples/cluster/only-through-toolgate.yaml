# Stops the agent of quickstart.yaml from going round the gateway.
# NetworkPolicies add up: another one that selects these pods can open a route again.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: agents-call-only-toolgate, namespace: shop}
spec:
  podSelector:
    matchLabels: {app: agent}
  policyTypes: [Egress]
  # Add a rule for the agent's own model provider.
  egress:
    - ports: [{port: 3000, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: toolgate-system}
          podSelector:
            matchLabels: {app.kubernetes.io/name: toolgate, app.kubernetes.io/component: gateway}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
---
# The same from the other side, for an upstream in the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-toolgate-calls-orders, namespace: shop}
spec:
  podSelector:
    matchLabels: {app: orders}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: toolgate-system}
          podSelector:
            matchLabels: {app.kubernetes.io/name: toolgate, app.kubernetes.io/component: gateway}
