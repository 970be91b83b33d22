# Each test names every alert that is firing, by way of ALERTS: `alert_rule_test` would need a second
# copy of each annotation. Samples are a minute apart.
rule_files: [../../charts/toolgate/files/alerts.yaml]
tests:
  - name: a healthy hour is quiet, despite old failures and ordinary refusals
    interval: 1m
    input_series:
      - &gateway {series: 'up{job="toolgate-gateway", instance="g0"}', values: 1x60}
      - &leader {series: 'toolgate_operator_leader{instance="o0"}', values: 1x60}
      - {series: 'toolgate_operator_leader{instance="o1"}', values: 0x60}
      - {series: 'toolgate_operator_policies{instance="o0", state="invalid"}', values: 0x60}
      - {series: 'toolgate_operator_policies{instance="o1", state="invalid"}', values: 2x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="ALLOW"}', values: 0+1000x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="denied"}', values: 0+50x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="injection"}', values: 0+1x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="upstream_error"}', values: 0+5x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="secret"}', values: 4x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="SHADOW_BLOCK", reason="secret"}', values: 0+1x60}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="notification_failed"}', values: 4x60}
      - {series: 'toolgate_fail_closed_total{check="state"}', values: 4x60}
      - {series: 'toolgate_rejected_requests_total{reason="unauthorized"}', values: 0+9x60}
      - {series: 'toolgate_approval_oldest_pending_seconds{policy="a/b"}', values: 0+50x60}
      - {series: 'toolgate_policy_info{instance="g0", policy="a/b", revision="1"}', values: 1x60}
      - {series: 'toolgate_policy_reload_failures_total', values: 4x60}
      - {series: 'toolgate_audit_errors_total', values: 4x60}
      - {series: 'toolgate_events_dropped_total{sink="audit"}', values: 4x60}
      - {series: 'toolgate_audit_free_bytes{instance="g0"}', values: 9000000000-100000x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: one burst of failures is quiet
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_fail_closed_total{check="state"}', values: 0x20 50x39}
      - {series: 'toolgate_rejected_requests_total{reason="overloaded"}', values: 0x20 50x39}
      - {series: 'toolgate_events_dropped_total{sink="receiver"}', values: 0x20 50x39}
      - {series: 'toolgate_operator_reconciles_total{result="error"}', values: 0x20 50x39}
      - {series: 'toolgate_operator_slack_failures_total', values: 0x20 50x39}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="upstream_error"}', values: 0x20 50x39}
      - {series: 'toolgate_operator_policies{instance="o0", state="invalid"}', values: 0x20 1x5 0x33}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: rare failures of a little-used policy are quiet
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="injection"}', values: 0x20 1x39}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="upstream_error"}', values: 0+0.2x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a rollout, a lost replica and a change of leader are quiet
    interval: 1m
    input_series:
      - *gateway
      - {series: 'up{job="toolgate-gateway", instance="g1"}', values: 1x40 0x19}
      - {series: 'toolgate_policy_info{instance="g0", policy="a/b", revision="1"}', values: 1x20 stale}
      - {series: 'toolgate_policy_info{instance="g0", policy="a/b", revision="2"}', values: _x21 1x39}
      - {series: 'toolgate_policy_info{instance="g1", policy="a/b", revision="1"}', values: 1x23 stale}
      - {series: 'toolgate_policy_info{instance="g1", policy="a/b", revision="2"}', values: _x24 1x16 stale}
      - {series: 'toolgate_operator_leader{instance="o0"}', values: 1x20 0x39}
      - {series: 'toolgate_operator_leader{instance="o1"}', values: 0x22 1x37}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: no gateway answers, and every operator is on standby
    interval: 1m
    input_series:
      - {series: 'up{job="toolgate-gateway", instance="g1"}', values: 0x10}
      - {series: 'toolgate_operator_leader{instance="o0"}', values: 0x10}
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="ToolgateGatewayDown"}', value: 1}
          - {labels: '{alertname="ToolgateNoLeader"}', value: 1}

  - name: every pod is gone
    interval: 1m
    input_series:
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="ToolgateGatewayDown"}', value: 1}
          - {labels: '{alertname="ToolgateNoLeader"}', value: 1}

  - name: Redis stays down
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_fail_closed_total{check="state"}', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="ToolgateFailingClosed", check="state"}', value: 1}

  - name: overload lasts
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_rejected_requests_total{reason="overloaded"}', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="ToolgateSheddingLoad"}', value: 1}

  - name: one upstream fails a fifth of its calls, beside a busy one
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="upstream_error"}', values: 0+2x15}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="ALLOW"}', values: 0+8x15}
      - {series: 'toolgate_calls_total{policy="a/busy", verdict="ALLOW"}', values: 0+1000x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ToolgateUpstreamFailing", policy="a/b"}', value: 1}

  - name: several results are withheld
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="injection"}', values: 0x9 4}
      - {series: 'toolgate_calls_total{policy="a/b", verdict="ALLOW"}', values: 0+10x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgateInjectionsBlocked", policy="a/b"}', value: 1}

  - name: one secret is blocked
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="secret"}', values: 0x9 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgateSecretBlocked", policy="a/b"}', value: 1}

  - name: a request waits for over an hour
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_approval_oldest_pending_seconds{policy="a/b"}', values: 3400+60x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ToolgateApprovalWaiting", policy="a/b"}', value: 1}

  - name: one held call cannot be posted
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_calls_total{policy="a/b", verdict="BLOCK", reason="notification_failed"}', values: 0x9 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgateReviewersNotNotified", policy="a/b"}', value: 1}

  - name: one reload fails
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_policy_reload_failures_total', values: 0x9 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgatePolicyReloadFailed"}', value: 1}

  - name: a replica is behind on one policy and lacks another
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'up{job="toolgate-gateway", instance="g1"}', values: 1x15}
      - {series: 'toolgate_policy_info{instance="g0", policy="a/b", revision="2"}', values: 1x15}
      - {series: 'toolgate_policy_info{instance="g1", policy="a/b", revision="1"}', values: 1x15}
      - {series: 'toolgate_policy_info{instance="g0", policy="a/new", revision="1"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="ToolgateRevisionsDiffer", policy="a/b"}', value: 1}
          - {labels: '{alertname="ToolgateRevisionsDiffer", policy="a/new"}', value: 1}

  - name: failed audit writes fire one alert
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_audit_errors_total{instance="g0"}', values: 0+1x10}
      - {series: 'toolgate_fail_closed_total{check="audit"}', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgateAuditFailing", instance="g0"}', value: 1}

  - name: one audit event is lost
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_events_dropped_total{instance="g0", sink="audit"}', values: 0x9 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ToolgateAuditEventsLost", instance="g0", sink="audit"}', value: 1}

  - name: one volume is nearly full, and another is filling fast
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_audit_free_bytes{instance="g0"}', values: 200000000x20}
      - {series: 'toolgate_audit_free_bytes{instance="g1"}', values: 9000000000-10000000x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolgateAuditSpaceLow", instance="g0"}', value: 1}
          - {labels: '{alertname="ToolgateAuditSpaceLow", instance="g1"}', value: 1}

  - name: the events receiver stays down
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_events_dropped_total{sink="receiver"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolgateEventsNotShipped"}', value: 1}

  - name: a policy stays invalid
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_operator_policies{instance="o0", state="invalid"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolgatePolicyInvalid"}', value: 1}

  - name: reconciles keep failing
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_operator_reconciles_total{result="error"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolgateReconcileFailing"}', value: 1}

  - name: Slack stays unreachable
    interval: 1m
    input_series:
      - *gateway
      - *leader
      - {series: 'toolgate_operator_slack_failures_total', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolgateSlackFailing"}', value: 1}
