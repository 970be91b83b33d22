# A baseline: what no team's policy can allow. It restricts every other policy, even one in Shadow
# mode, and admits nothing. Its paths are the upstream's whole paths.
#
# Its cases call through the other examples, so test the folder: toolgate test examples
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: baseline
  namespace: toolgate-system # the install namespace
spec:
  baseline: true
  rules:
    - name: keep-repositories
      methods: [DELETE]
      paths: [/repos/*/*, /repositories/*]
      allow: false

    - name: no-payouts
      methods: [POST]
      paths: ["/v1/{payouts,transfers}/**"]
      allow: false

    - name: no-shells
      tools: [pods_exec, "{run,execute}_{command,shell}"]
      allow: false

    # This hold is decided in the install namespace, so not by the team.
    - name: kube-system
      tools: ["{pods,resources}_*"]
      when: "has(args.namespace) && args.namespace == 'kube-system'"
      requireApproval: true
      reviewers: platform
  approval:
    timeout: 15m
