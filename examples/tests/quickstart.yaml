# The policy in ../cluster/quickstart.yaml.
policy: shop/orders
cases:
  - name: reads orders
    call: {method: GET, path: /orders}
    expect: {verdict: ALLOW}
  - name: cannot delete an order
    call: {method: DELETE, path: /orders/7}
    expect: {verdict: BLOCK, reason: no_rule}
  - name: a refund waits for a person
    call: {method: POST, path: /refunds, form: {order: 7}}
    expect: {verdict: ESCALATE, rule: refunds}
