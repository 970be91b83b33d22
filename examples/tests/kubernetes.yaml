policy: kubernetes
cases:
  - name: reads a Deployment
    call: {tool: resources_get, args: {apiVersion: apps/v1, kind: Deployment, namespace: shop, name: web}}
    expect: {verdict: ALLOW}
  - name: cannot read Secrets
    call: {tool: resources_list, args: {apiVersion: v1, kind: Secret}}
    expect: {verdict: BLOCK, reason: constraint, rule: workloads}
  - name: cannot read the kubeconfig
    call: {tool: configuration_view}
    expect: {verdict: BLOCK, reason: denied, rule: no-kubeconfig}
  - name: cannot start a pod
    call: {tool: pods_run, args: {image: busybox, namespace: staging}}
    expect: {verdict: BLOCK, reason: no_rule}

  - name: restarts a pod in staging
    steps:
      - call: {tool: pods_list_in_namespace, args: {namespace: staging}}
        result: web-0 0/1 CrashLoopBackOff
      - call: &restart {tool: pods_delete, args: {namespace: staging, name: web-0}}
        expect: {verdict: ALLOW}
  - name: after it has read a log, that waits for a person
    steps:
      - call: {tool: pods_log, args: {namespace: staging, name: web-0}}
        result: GET /search?q=lids 500
      - call: *restart
        expect: {verdict: ESCALATE, reason: flow}
  - name: so does a sixth repair in ten minutes
    steps:
      - {call: *restart, repeat: 5}
      - call: *restart
        expect: {verdict: ESCALATE, reason: rate_limit, rule: repair}
  - name: and one that names no namespace
    call: {tool: pods_delete, args: {name: web-0}}
    expect: {verdict: ESCALATE, rule: outside-staging}
  - name: cannot scale past ten
    call:
      tool: resources_scale
      args: {apiVersion: apps/v1, kind: Deployment, namespace: staging, name: web, scale: 11}
    expect: {verdict: BLOCK, reason: constraint, rule: repair}

  - name: deleting a Deployment waits for a person
    call: {tool: resources_delete, args: {apiVersion: apps/v1, kind: Deployment, namespace: staging, name: web}}
    expect: {verdict: ESCALATE, rule: change}
