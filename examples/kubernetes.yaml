# kubernetes-mcp-server: the agent investigates a cluster, makes small repairs in `staging`, and asks
# for any other change. Give the server narrow RBAC as well: that is what bounds an approved call.
#
#   npx kubernetes-mcp-server --bind-address 127.0.0.1 --port 8080 --disable-multi-cluster
#   toolgate serve --policy examples/kubernetes.yaml
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: kubernetes
spec:
  upstream:
    protocol: MCP
    url: http://127.0.0.1:8080/mcp
  agents:
    # Outside a cluster, use the entry that `toolgate keygen on-call` prints.
    - serviceAccount: on-call
  # Once the agent has read a result that is not `trusted`, every change waits for a person.
  flow: Strict
  rules:
    - name: overview
      tools: [namespaces_list, pods_list, pods_list_in_namespace, pods_top, nodes_top]
      tier: Read
      trusted: true

    # Strangers can get text into logs, events and annotations.
    - name: details
      tools: [pods_get, pods_log, events_list]
      tier: Read

    # Listing the kinds keeps Secrets out, however they are spelt.
    - name: workloads
      tools: [resources_get, resources_list]
      tier: Read
      constraints:
        - "has(args.kind) && args.kind in ['Deployment', 'StatefulSet', 'Job', 'Service', 'Ingress', 'Node']"

    - name: repair
      tools: [pods_delete, resources_scale]
      constraints: ["args.?scale.orValue(1) <= 10"]
      rateLimit: {max: 5, per: 10m, onExceed: Hold}
      trusted: true

    - name: outside-staging
      tools: [pods_delete, resources_scale]
      when: "args.?namespace.orValue('') != 'staging'"
      requireApproval: true

    # A manifest is one string to a rule, so a person reads it.
    - name: change
      tools: [resources_create_or_update, resources_delete]
      tier: Destructive
      requireApproval: true

    # It returns the server's kubeconfig.
    - name: no-kubeconfig
      tools: [configuration_view]
      allow: false
  approval:
    timeout: 15m
