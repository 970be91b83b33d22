policy: billing/stripe
cases:
  - name: looks up charges
    call: {method: GET, path: "/v1/charges?customer=cus_1"}
    expect: {verdict: ALLOW}
  - name: cannot read the balance
    call: {method: GET, path: /v1/balance}
    expect: {verdict: BLOCK, reason: no_rule}

  - name: refunds up to 100.00
    call: &small {method: POST, path: /v1/refunds, form: {charge: ch_1, amount: "10000"}}
    expect: {verdict: ALLOW}
  - name: a larger refund waits for finance
    call: &large {method: POST, path: /v1/refunds, form: {charge: ch_1, amount: "10001"}}
    expect: {verdict: ESCALATE, rule: large-refunds}
  - name: it runs once approved
    call: *large
    approve: true
    expect: {verdict: ALLOW}
  - name: a full refund waits too
    call: {method: POST, path: /v1/refunds, form: {payment_intent: pi_1}}
    expect: {verdict: ESCALATE, rule: large-refunds}
  - name: a refund must name a payment
    call: {method: POST, path: /v1/refunds, form: {amount: "500"}}
    expect: {verdict: BLOCK, reason: constraint, rule: refunds}
  - name: a second amount cannot hide in the query
    call: {method: POST, path: "/v1/refunds?amount=900000", form: {charge: ch_1, amount: "500"}}
    expect: {verdict: BLOCK, reason: constraint}

  - name: small refunds stop at 1,000.00 a day
    steps:
      - {call: *small, repeat: 10}
      - call: *small
        expect: {verdict: ESCALATE, reason: rate_limit, rule: refund-budget}
      - call: *small
        after: 25h
        expect: {verdict: ALLOW}

  - name: cannot delete a customer
    call: {method: DELETE, path: /v1/customers/cus_1}
    expect: {verdict: BLOCK, reason: denied, rule: no-deletes}
