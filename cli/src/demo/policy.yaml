apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: shop
spec:
  upstream:
    protocol: MCP
    url: UPSTREAM_URL
  agents:
    - name: support-bot
      keySha256: "KEY_SHA256"
  rules:
    - name: read
      tools: [get_order, read_ticket]
      tier: Read
    - name: reply-to-customers
      tools: [send_email]
      constraints: ["args.to.endsWith('@example.com')"]
    - name: refunds
      tools: [refund_order]
    - name: large-refunds
      tools: [refund_order]
      when: "args.amount > 100"
      tier: Destructive
      requireApproval: true
  approval:
    timeout: 15m
