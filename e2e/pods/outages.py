"""Steps that restart a part, or take it away, under load."""

import http.client
import time
from pathlib import Path

from agent import (
    ORDERS,
    approve_and_run,
    call,
    deny,
    every_replica,
    hold,
    limit_once,
    replicas,
    shell,
    steady_load,
    wait_ready,
)
from cluster import (
    OTHER,
    READ,
    SYSTEM,
    TIMEOUT,
    agent_token,
    apply,
    frozen,
    get,
    identities,
    kubectl,
    node_folder,
    pods,
    policy,
    processes,
)
from steps import equal, eventually, matches, refusal


def a_rolling_restart_loses_no_call_or_approval() -> None:
    name, before = hold("restart"), identities("gateway")
    with steady_load():
        kubectl(SYSTEM, "rollout", "restart", "statefulset/toolgate-gateway")
        kubectl(SYSTEM, "rollout", "status", "statefulset/toolgate-gateway", TIMEOUT)
    equal(set(identities("gateway")) & set(before), set())
    approve_and_run(name, "restart")


def leader() -> str:
    holder = get(SYSTEM, "lease/toolgate-operator")["spec"].get("holderIdentity", "")
    names = [str(pod["metadata"]["name"]) for pod in pods("operator")]
    leading = [name for name in names if holder.startswith(name)]
    equal(len(leading), 1)
    return leading[0]


def a_standby_replaces_a_leader_that_stops() -> None:
    kubectl(SYSTEM, "delete", "pod", leader(), "--wait=false")
    eventually(leader)
    deny("failover")
    wait_ready()
    every_replica(f"{ORDERS}/failover", "^403 .*denied")
    kubectl(SYSTEM, "rollout", "status", "deployment/toolgate-operator", TIMEOUT)


def a_standby_replaces_a_leader_that_hangs() -> None:
    hung = leader()
    variable = f"POD_NAME={hung}\0".encode()
    [pid] = [
        pid for pid in processes("toolgate-operator") if variable in Path(f"/proc/{pid}/environ").read_bytes()
    ]
    with frozen(pid):
        deny("hung")
        wait_ready()
        equal(leader() == hung, False)
    deny("woken")
    wait_ready()
    every_replica(f"{ORDERS}/woken", "^403 .*denied")


def scale(workload: str, count: int) -> None:
    kubectl(SYSTEM, "scale", workload, f"--replicas={count}")
    selector = f"app.kubernetes.io/component={workload.rsplit('-')[-1]}"
    eventually(lambda: equal(len(get(SYSTEM, "pods", "-l", selector)["items"]), count))
    kubectl(SYSTEM, "rollout", "status", workload, TIMEOUT)


def calls_and_approvals_go_on_without_the_operator() -> None:
    with steady_load():
        scale("deployment/toolgate-operator", 0)
        deny("later")
        approve_and_run(hold("no-operator"), "no-operator")
        every_replica(f"{ORDERS}/later", "^200")
        scale("deployment/toolgate-operator", 2)
        wait_ready()
    every_replica(f"{ORDERS}/later", "^403 .*denied")


def known_agents_go_on_without_the_api_server() -> None:
    switch = node_folder() / "api-off"
    addresses, before = replicas(), identities("gateway")
    known, unseen = agent_token(), agent_token()

    # From the node, since `kubectl exec` needs the API server.
    def statuses(token: str, method: str, path: str) -> list[int]:
        found = []
        for address in addresses:
            connection = http.client.HTTPConnection(address, timeout=60)
            connection.request(method, ORDERS + path, headers={"Agent-Key": token})
            found.append(connection.getresponse().status)
            connection.close()
        return found

    equal(statuses(known, "GET", "/before"), [200, 200])
    with steady_load():
        switch.touch()
        try:
            eventually(lambda: refusal("kubectl", "get", "--raw=/readyz"))
            # Past the 30 s for which a token's review stands anyway.
            outlasted = time.monotonic() + 31
            equal(statuses(unseen, "GET", "/unseen"), [503, 503])
            equal(statuses(known, "POST", "/refunds"), [503, 503])
            equal(statuses(known, "GET", "/first"), [403, 403])
            time.sleep(max(0, outlasted - time.monotonic()))
            equal(statuses(known, "GET", "/after"), [200, 200])
        finally:
            switch.unlink()
        eventually(lambda: shell("true"))
    deny("recovered")
    wait_ready()
    every_replica(f"{ORDERS}/recovered", "^403 .*denied")
    eventually(lambda: equal(statuses(unseen, "GET", f"/{time.time_ns()}"), [200, 200]))
    approve_and_run(hold("api-back"), "api-back")
    equal(identities("gateway"), before)


def the_failure_table_applies_while_valkey_is_down() -> None:
    valkey = ["exec", "toolgate-valkey-0", "--", "valkey-cli"]
    matches(kubectl(SYSTEM, *valkey, "config", "get", "maxmemory-policy"), "noeviction")
    matches(refusal("kubectl", "-n", SYSTEM, *valkey, "-e", "-a", "wrong", "ping"), "WRONGPASS")
    limited = [READ[0] | {"rateLimit": {"max": 1000, "per": "1m"}}]
    apply(OTHER, policy("open", limited, path="", failClosed=False))
    wait_ready("open", OTHER)
    limit_once("once")
    matches(call(f"{ORDERS}/once"), "^200")
    before = identities("gateway")
    with steady_load():
        scale("statefulset/toolgate-valkey", 0)
        every_replica(f"{ORDERS}/once", "^503 .*checker_failed")
        every_replica(f"/http/{OTHER}/open/health", "^200")
        scale("statefulset/toolgate-valkey", 1)
        # The count was on Valkey's volume.
        eventually(lambda: every_replica(f"{ORDERS}/once", "^429 .*rate_limit"))
    equal(identities("gateway"), before)
