"""The life of one install, from `helm install` to its removal, with real pods."""

import sys

import installing
import outages
import status
import upgrading
from cluster import OTHER, SYSTEM, describe, kubectl, leftovers
from steps import run_steps

if __name__ == "__main__":
    if (
        found := leftovers()
        + kubectl(SYSTEM, "get", "namespace", "shop", OTHER, "--ignore-not-found", "-o", "name").split()
    ):
        sys.exit(f"this test needs a cluster without Toolgate, and would delete: {' '.join(found)}")
    try:
        run_steps(
            installing.the_chart_installs_under_restricted_pod_security,
            installing.the_api_server_accepts_every_option,
            installing.the_documented_example_works,
            installing.network_policies_select_the_right_pods,
            installing.roles_allow_only_their_own_work,
            status.ready_means_that_every_replica_enforces_it,
            status.a_replica_that_lags_keeps_a_policy_from_ready,
            outages.a_rolling_restart_loses_no_call_or_approval,
            outages.a_standby_replaces_a_leader_that_stops,
            outages.a_standby_replaces_a_leader_that_hangs,
            outages.calls_and_approvals_go_on_without_the_operator,
            outages.the_failure_table_applies_while_valkey_is_down,
            outages.known_agents_go_on_without_the_api_server,
            # These need none of Kubernetes' own controllers, which are slow to come back after that.
            status.a_policy_follows_its_secret,
            status.a_broken_or_deleted_policy_touches_no_other,
            upgrading.an_upgrade_changes_the_crd_and_restarts_nothing,
            upgrading.an_upgrade_turns_on_tls_an_external_redis_and_namespaces,
            upgrading.tls_serves_agents_and_a_renewed_certificate_loads,
            upgrading.replicas_share_the_external_redis,
            upgrading.other_namespaces_are_out_of_reach,
            upgrading.an_uninstall_keeps_what_a_reinstall_needs,
            upgrading.the_audit_log_is_whole_after_all_that,
            upgrading.everything_can_be_removed,
        )
    except Exception:
        describe()
        raise
