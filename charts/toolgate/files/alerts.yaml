# A Prometheus rule file. It expects the scrape jobs toolgate-gateway and toolgate-operator.
# Where `for` is longer than the window, one short burst of failures cannot fire the alert.
groups:
  - name: toolgate-gateway
    rules:
      - alert: ToolgateGatewayDown
        expr: absent(up{job="toolgate-gateway"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway is answering, so agents cannot reach their tools.
          description: >-
            Look at the gateway pods' events and at `kubectl logs --previous`: a gateway that cannot
            start says why on its last line. If the pods are ready, Prometheus cannot reach their
            admin port, so check the ServiceMonitor's labels and any NetworkPolicy.

      - alert: ToolgateFailingClosed
        # Failed audit writes have their own alert.
        expr: sum by (check) (increase(toolgate_fail_closed_total{check!="audit"}[3m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.check }} check keeps failing.
          description: >-
            Calls that need this check are blocked or held, or go unchecked where a policy fails
            open. The gateway's log has the cause. For `state`, look at Redis; for `approvals`,
            `pins` and `authentication`, at the API server and the gateway's RBAC, or standalone at
            the data folder; for `risk_model` and `result_model`, at the model's endpoint, key and
            quota; for `result`, at an upstream whose replies cannot be decoded. Calls resume once
            the cause is gone.

      - alert: ToolgateSheddingLoad
        expr: sum(increase(toolgate_rejected_requests_total{reason="overloaded"}[3m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gateways keep refusing requests because they are overloaded.
          description: >-
            On the overview dashboard, see whether calls have grown or an upstream or model has
            slowed, which keeps calls in flight for longer. Give a runaway agent a rate limit. If
            the load is legitimate, add gateway replicas.

      - alert: ToolgateUpstreamFailing
        expr: >-
          (sum by (policy) (increase(toolgate_calls_total{reason="upstream_error"}[5m])) >= 3)
          / sum by (policy) (increase(toolgate_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of calls to {{ $labels.policy }} get no answer from
            its upstream.
          description: >-
            The upstream is unreachable or too slow; its own error replies do not count here. The
            `detail` of the policy's audit events says which. Check the service, DNS and egress
            rules, and `upstream.timeout`. A call that timed out may still have run, so look before
            repeating a write.

      - alert: ToolgateInjectionsBlocked
        # The scanner withholds a few ordinary results, so a busy policy always has some.
        expr: >-
          (sum by (policy) (increase(toolgate_calls_total{verdict="BLOCK", reason="injection"}[15m])) >= 3)
          / sum by (policy) (increase(toolgate_calls_total[15m])) > 0.01
        labels: {severity: warning}
        annotations:
          summary: Results from {{ $labels.policy }} are being withheld as prompt injection.
          description: >-
            The tools ran, but the agents did not see these results. Find the calls with `toolgate
            audit show`, and read the source that they fetched. If it is hostile, remove it and
            review what those agents did next, since the scan misses some attacks. If it is honest
            text, adjust the policy's result scan.

      - alert: ToolgateSecretBlocked
        expr: sum by (policy) (increase(toolgate_calls_total{verdict="BLOCK", reason="secret"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent tried to send a secret through {{ $labels.policy }}.
          description: >-
            The call did not run, but the agent holds a credential, and its model's provider may
            have seen it. Find the agent and the kind of secret with `toolgate audit show`, work out
            where the agent read it, and rotate it. If the tool is meant to receive such values,
            name them in the rule's `allowData`.

      - alert: ToolgateApprovalWaiting
        expr: max by (policy) (toolgate_approval_oldest_pending_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A request under {{ $labels.policy }} has waited {{ $value | humanizeDuration }}.
          description: >-
            An agent is stalled until someone decides or the request expires. Ask the policy's
            reviewers to run `kubectl approve` in its namespace. If they never heard of it, check the
            policy's Slack channel, and that they have the `approve` verb for its `reviewers` group.

      - alert: ToolgateReviewersNotNotified
        expr: sum by (policy) (increase(toolgate_calls_total{reason="notification_failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Held calls under {{ $labels.policy }} were blocked because Slack could not be told.
          description: >-
            The operator's log has Slack's error. Check that the policy's `approval.slack.channel`
            exists, that the app is a member of it, and that the operator has valid Slack tokens.
            The blocked calls did not run; their agents must send them again.

      - alert: ToolgatePolicyReloadFailed
        expr: sum(increase(toolgate_policy_reload_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A gateway could not load a policy change.
          description: >-
            The last good version stays in force, so a rule that was just tightened does not apply
            yet. The gateway's log names the policy and the fault. Fix or revert the change. This
            alert ends after 15 minutes either way, so confirm that the policy is `Ready`.

      - alert: ToolgateRevisionsDiffer
        expr: >-
          count by (policy) (count by (policy, revision) (toolgate_policy_info)) > 1
          or count by (policy) (toolgate_policy_info) < scalar(sum(up{job="toolgate-gateway"}))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Not every gateway runs the same revision of {{ $labels.policy }}.
          description: >-
            A call's verdict depends on the replica that gets it. Query `toolgate_policy_info` to
            find the one that is behind or lacks the policy, and read its log. If it cannot reach
            the API server, restore that or replace the pod. If it refused the change, fix the
            policy first, because a new pod has no last good version to fall back on.

  - name: toolgate-audit
    rules:
      - alert: ToolgateAuditFailing
        expr: increase(toolgate_audit_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Gateway {{ $labels.instance }} cannot write its audit log.
          description: >-
            It blocks calls, except under policies that fail open. Its log has the error, most
            often a full or read-only volume. Grow or repair the volume, and the gateway recovers by
            itself. Avoid restarting it, because events that are not yet written wait in its memory.

      - alert: ToolgateAuditEventsLost
        expr: increase(toolgate_events_dropped_total{sink="audit"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Gateway {{ $labels.instance }} has lost audit events.
          description: >-
            Its log was unwritable for so long that the backlog in memory overflowed, and some calls
            have no record. Repair the volume, run `toolgate audit verify`, and tell whoever relies
            on the log when the gap began and ended. The events receiver, if you have one, may hold
            the missing events.

      - alert: ToolgateAuditSpaceLow
        expr: >-
          toolgate_audit_free_bytes < 256 * 1024 * 1024
          or (toolgate_audit_free_bytes and predict_linear(toolgate_audit_free_bytes[6h], 86400) < 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Gateway {{ $labels.instance }} has {{ $value | humanize1024 }}B left for its audit log.
          description: >-
            The volume is nearly full, or will be within a day at this rate, and then calls are
            blocked. Grow it, or archive old segments and set `TOOLGATE_AUDIT_RETENTION`; nothing is
            deleted without it. Do not remove single segments by hand, since verification reports
            them as missing.

      - alert: ToolgateEventsNotShipped
        expr: sum(increase(toolgate_events_dropped_total{sink="receiver"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events keep failing to reach the events receiver.
          description: >-
            Calls and the audit log are unaffected, but failed batches are not sent again. The
            gateway's log has the error. Check the receiver, `TOOLGATE_EVENTS_URL` and its token,
            then fill the receiver's gap from `toolgate audit show`.

  # Leave this group out for a standalone gateway, which has no operator.
  - name: toolgate-operator
    rules:
      - alert: ToolgateNoLeader
        expr: absent(toolgate_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No operator is leading.
          description: >-
            Gateways go on with the policies that they have, but policy changes, grants, Slack and
            clean-up wait. Check that an operator pod is running, and read its log. If all are on
            standby, check that they can update the Lease `toolgate-operator` in their namespace.

      - alert: ToolgatePolicyInvalid
        expr: >-
          max(toolgate_operator_policies{state="invalid"} and on (instance) toolgate_operator_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Invalid policies: {{ $value }}."
          description: >-
            Find them with `kubectl get gatepolicies -A`; `kubectl describe` gives the fault. After
            a broken edit the last good version stays in force. A policy that never compiled, or
            whose Secret is missing or lacks the label `toolgate.dev/credential`, is not served.

      - alert: ToolgateReconcileFailing
        expr: sum(increase(toolgate_operator_reconciles_total{result="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to reconcile.
          description: >-
            Some policy changes or approval requests are not being processed. The leader's log names
            the object and the error. Look for missing RBAC in a watched namespace, a quota on
            Secrets in the install namespace, or an admission policy that refuses its writes.

      - alert: ToolgateSlackFailing
        expr: sum(increase(toolgate_operator_slack_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to reach Slack.
          description: >-
            Reviewers may see no requests, or their clicks may not arrive; `kubectl approve` still
            works for those that are pending. The operator's log has the error. Check both tokens,
            the operator's egress and Slack's status. To keep held calls from being blocked in a
            long outage, take `approval.slack` out of the policies.
