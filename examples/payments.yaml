# A payments API: the agent reads freely, makes small refunds, and asks finance for the rest.
#
#   PAYMENTS_TOKEN=replace-with-your-token toolgate serve --policy examples/payments.yaml \
#     --secret payments/token=env:PAYMENTS_TOKEN
#
# Set `url`, and replace the agent with the entry that `toolgate keygen refund-bot` prints. Then:
#
#   curl -H "Agent-Key: $KEY" http://127.0.0.1:3000/http/billing/payments/v1/refunds \
#     -d charge=ch_1 -d amount=25000
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: payments
  namespace: billing
spec:
  upstream:
    protocol: HTTP
    url: https://payments.example.com
    auth:
      bearer:
        secretRef: {name: payments, key: token}
  agents:
    - name: refund-bot
      keySha256: "0000000000000000000000000000000000000000000000000000000000000000"
  rules:
    - name: read
      methods: [GET]
      paths: [/v1/charges/**, /v1/customers/**, /v1/refunds/**]
      rateLimit: {max: 120, per: 1m}

    # Amounts are in cents. Form values are strings, hence int().
    - name: refunds
      methods: [POST]
      paths: [/v1/refunds]
      constraints: ["has(args.charge) && has(args.amount)"]
    - name: large-refunds
      methods: [POST]
      paths: [/v1/refunds]
      when: "has(args.amount) && int(args.amount) > 10000"
      requireApproval: true
      reviewers: finance
    - name: refund-budget
      methods: [POST]
      paths: [/v1/refunds]
      when: "has(args.amount)"
      rateLimit: {max: 100000, per: 24h, sum: "int(args.amount)", onExceed: Hold}
      reviewers: finance

    # This stands whatever rules are added later.
    - name: no-deletes
      methods: [DELETE]
      allow: false
  results:
    mask: [card, iban]
  approval:
    maxGrant: 1h
