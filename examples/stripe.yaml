# Stripe: the agent looks payments up, makes small refunds, and asks finance for the rest.
#
#   toolgate serve --policy examples/stripe.yaml --secret stripe/token=env:STRIPE_API_KEY
#
# On a Connect platform, the header Stripe-Account makes these calls act on a connected account.
apiVersion: toolgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: stripe
  namespace: billing
spec:
  upstream:
    protocol: HTTP
    url: https://api.stripe.com
    auth:
      bearer:
        secretRef: {name: stripe, key: token}
  agents:
    # Outside a cluster, use the entry that `toolgate keygen refund-bot` prints.
    - serviceAccount: refund-bot
  rules:
    - name: read
      methods: [GET]
      paths: ["/v1/{charges,customers,invoices,payment_intents,refunds}/**"]
      rateLimit: {max: 120, per: 1m}

    - name: refunds
      methods: [POST]
      paths: [/v1/refunds]
      constraints: ["has(args.charge) || has(args.payment_intent)"]

    # An amount is in the charge's smallest unit, such as cents. Without one, all is refunded.
    - name: large-refunds
      methods: [POST]
      paths: [/v1/refunds]
      when: "!has(args.amount) || int(args.amount) > 10000"
      requireApproval: true
      reviewers: finance

    # Many small refunds add up.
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
