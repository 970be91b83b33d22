cases:
  - name: no policy deletes a repository
    policy: github
    call: {method: DELETE, path: /repos/example-org/app}
    expect: {verdict: BLOCK, reason: denied, rule: baseline/keep-repositories}
  - name: no policy pays money out
    policy: billing/stripe
    call: {method: POST, path: /v1/payouts, form: {amount: "500", currency: eur}}
    expect: {verdict: BLOCK, reason: denied, rule: baseline/no-payouts}
  - name: no policy opens a shell
    policy: kubernetes
    call: {tool: pods_exec, args: {namespace: staging, name: web-0, command: [ls]}}
    expect: {verdict: BLOCK, reason: denied, rule: baseline/no-shells}
  - name: a read that the team allows waits in kube-system
    policy: kubernetes
    call: {tool: pods_log, args: {namespace: kube-system, name: coredns-0}}
    expect: {verdict: ESCALATE, rule: baseline/kube-system}
