"""The life of one install, from `helm install` to its removal, with real pods."""

import http.client
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from agent import (
    ORDERS,
    SERVICE,
    add_rule,
    approval,
    approve_and_run,
    call,
    condition,
    deny,
    every_replica,
    hold,
    replicas,
    shell,
    steady_load,
    wait_ready,
)
from cluster import (
    SYSTEM,
    TIMEOUT,
    Json,
    agent_token,
    apply,
    describe,
    documented,
    get,
    kubectl,
    node_folder,
    pods,
    policy,
    processes,
)
from steps import CHART, ROOT, equal, eventually, matches, refusal, run, run_steps
from test_chart import EVERY_OPTION, TEMPLATE

READ: list[Json] = [{"name": "read", "methods": ["GET"]}]
OTHER = "toolgate-test"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def identities(component: str) -> list[tuple[str, int]]:
    """Changes when a pod is replaced or restarts."""
    return [
        (pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"])
        for pod in pods(component)
    ]


def can(user: str, namespace: str, *action: str) -> bool:
    script = 'kubectl auth can-i "$@" || true'
    answer = run("bash", "-c", script, "-", "-n", namespace, f"--as={user}", *action).split()[0]
    return {"yes": True, "no": False}[answer]


def the_chart_installs_under_restricted_pod_security() -> None:
    for name in (SYSTEM, OTHER):
        apply(
            name, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED}}
        )
    matches(documented("Install"), f"http://{SERVICE}")
    equal(get(SYSTEM, "namespace", SYSTEM)["metadata"]["labels"].items() >= RESTRICTED.items(), True)
    ready = [pod["status"]["containerStatuses"][0]["ready"] for pod in get(SYSTEM, "pods")["items"]]
    equal(ready, [True] * 5)
    equal([restarts for _, restarts in identities("gateway") + identities("operator")], [0] * 4)


def the_api_server_accepts_every_option() -> None:
    # Under other names, as the install's own objects have fields that cannot change.
    rendered = re.sub(r"(?m)^  name: toolgate", "  name: other", run(*TEMPLATE, EVERY_OPTION))
    objects = [each for each in rendered.split("\n---\n") if "\nkind: CustomResourceDefinition" not in each]
    kubectl(SYSTEM, "label", "namespace", SYSTEM, "pod-security.kubernetes.io/warn=restricted")
    created = run(
        "kubectl",
        "create",
        "--dry-run=server",
        "--warnings-as-errors",
        "-f",
        "-",
        stdin="\n---\n".join(objects),
    )
    matches(created, "horizontalpodautoscaler")


def the_documented_example_works() -> None:
    output = documented("A first policy")
    matches(output, rf"orders +HTTP +Enforce +(True +)+http://{SERVICE}{ORDERS} ")
    equal(re.findall(r"(?m) (\d{3})$", output), ["200", "403", "428", "200"])
    matches(output, '(?s)GET /orders.*no_rule.*"done": "POST /refunds"')
    matches(shell('curl -s -w "%{http_code}" "$1"', SERVICE + ORDERS), "401$")


def network_policies_select_the_right_pods() -> None:
    documented("NetworkPolicies")
    matches(call(f"{ORDERS}/guarded"), "^200")
    for each in get(SYSTEM, "networkpolicies")["items"] + get("shop", "networkpolicies")["items"]:
        spec, home = each["spec"], each["metadata"]["namespace"]
        rules = spec.get("ingress", []) + spec.get("egress", [])
        for peer in [spec, *(peer for rule in rules for peer in rule.get("from", []) + rule.get("to", []))]:
            namespace = (
                peer.get("namespaceSelector", {})
                .get("matchLabels", {})
                .get("kubernetes.io/metadata.name", home)
            )
            if "podSelector" in peer and namespace != "kube-system":
                labels = ",".join(map("=".join, peer["podSelector"]["matchLabels"].items()))
                matches(kubectl(namespace, "get", "pods", "-l", labels, "-o", "name"), "^pod/")


def roles_allow_only_their_own_work() -> None:
    documented("Roles")
    for role in ("viewer", "policy-author"):
        kubectl("shop", "create", "rolebinding", role, f"--clusterrole=toolgate-{role}", f"--user={role}")
    gateway = f"system:serviceaccount:{SYSTEM}:toolgate-gateway"
    actions = [
        ("list", "approvalrequests"),
        ("patch", "approvalrequests"),
        ("create", "gatepolicies"),
        ("list", "secrets"),
    ]
    for user, expected in {
        "viewer": [True, False, False, False],
        "policy-author": [False, False, True, False],
        gateway: [True, False, False, False],
    }.items():
        equal((user, [can(user, "shop", *action) for action in actions]), (user, expected))
    name = hold("roles")
    matches(
        refusal("kubectl", "-n", "shop", *approval(name, "system:serviceaccount:shop:agent")),
        "its own request",
    )
    approve_and_run(name, "roles")


def ready_means_that_every_replica_enforces_it() -> None:
    for name in ("first", "second", "third"):
        deny(name)
        wait_ready()
        every_replica(f"{ORDERS}/{name}", "^403 .*denied")


def a_replica_that_lags_keeps_a_policy_from_ready() -> None:
    frozen = processes("toolgate")[0]
    os.kill(frozen, signal.SIGSTOP)
    try:
        deny("lagging")
        eventually(lambda: matches(condition("Ready"), "^False RollingOut: 1 of 2"))
    finally:
        os.kill(frozen, signal.SIGCONT)
    wait_ready()
    kubectl(SYSTEM, "wait", "pods", "--all", "--for=condition=Ready", TIMEOUT)
    every_replica(f"{ORDERS}/lagging", "^403 .*denied")


def a_policy_follows_its_secret() -> None:
    before = identities("gateway")
    secret: Json = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "orders", "labels": {"toolgate.dev/credential": "true"}},
        "stringData": {"key": "sample-orders-key"},
    }
    for change, reply in (
        (["patch", "-p", '{"stringData": {"key": "a-key-that-the-api-refuses"}}'], "^401 wrong key"),
        (["label", "toolgate.dev/credential-"], "^404 .*not_found"),
        (["delete"], "^404 .*not_found"),
    ):
        kubectl("shop", change[0], "secret/orders", *change[1:])
        eventually(lambda: every_replica(f"{ORDERS}/{time.time_ns()}", reply))  # noqa: B023
        if "404" in reply:
            eventually(lambda: matches(condition("Accepted"), "^False .*orders"))
            matches(condition("Ready"), "^False NotAccepted")
        apply("shop", secret)
        eventually(lambda: every_replica(f"{ORDERS}/{time.time_ns()}", "^200"))
    equal(identities("gateway"), before)


def a_broken_or_deleted_policy_touches_no_other() -> None:
    broken: list[Json] = [{"name": "read", "methods": ["GET"], "constraints": ["nonsense > 1"]}]
    apply(OTHER, policy("broken", broken), policy("edited", READ, path=""))
    wait_ready("edited", OTHER)
    apply(OTHER, policy("edited", broken, path=""))
    eventually(lambda: matches(condition("Accepted", "broken", OTHER), "^False .*nonsense"))
    eventually(lambda: matches(condition("Ready", "edited", OTHER), "^False LastGoodServed"))
    every_replica(f"/http/{OTHER}/broken/health", "^404 .*not_found")
    every_replica(f"/http/{OTHER}/edited/health", "^200")

    kubectl(OTHER, "delete", "gatepolicy/edited")
    eventually(lambda: every_replica(f"/http/{OTHER}/edited/health", "^404 .*not_found"))
    matches(condition("Ready"), "^True")
    every_replica(f"{ORDERS}/untouched", "^200")


def a_rolling_restart_loses_no_call_or_approval() -> None:
    name, before = hold("restart"), identities("gateway")
    with steady_load():
        kubectl(SYSTEM, "rollout", "restart", "statefulset/toolgate-gateway")
        kubectl(SYSTEM, "rollout", "status", "statefulset/toolgate-gateway", TIMEOUT)
    equal(set(identities("gateway")) & set(before), set())
    approve_and_run(name, "restart")


def a_standby_operator_takes_over() -> None:
    def leader() -> str:
        holder = get(SYSTEM, "lease/toolgate-operator")["spec"].get("holderIdentity", "")
        names = [pod["metadata"]["name"] for pod in pods("operator")]
        return next((str(name) for name in names if holder.startswith(name)), "")

    kubectl(SYSTEM, "delete", "pod", leader(), "--wait=false")
    eventually(lambda: matches(leader(), "^toolgate-operator-"))
    deny("failover")
    wait_ready()
    every_replica(f"{ORDERS}/failover", "^403 .*denied")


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


def limit_once(name: str) -> None:
    add_rule({"name": name, "methods": ["GET"], "paths": [f"/{name}"], "rateLimit": {"max": 1, "per": "24h"}})
    wait_ready()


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


def an_upgrade_changes_the_crd_and_restarts_nothing() -> None:
    before = identities("gateway"), get(SYSTEM, "secret/toolgate-keys")["data"]
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(CHART, Path(folder, CHART.relative_to(ROOT)))
        crd = chart / "files/manifests/crd-gatepolicies.yaml"
        crd.write_text(re.sub(r"(?m)^( +)failClosed:$", r"\1added: {type: string}\n\g<0>", crd.read_text()))
        documented("Upgrade", cwd=Path(folder))
    eventually(lambda: matches(kubectl("shop", "explain", "gatepolicy.spec.added"), "added <string>"))
    equal((identities("gateway"), get(SYSTEM, "secret/toolgate-keys")["data"]), before)
    matches(call(f"{ORDERS}/upgraded"), "^200")


def issue_certificate(host: str, namespace: str, secret: str, **more: str) -> str:
    """Puts a certificate from a new authority into a Secret, and returns the authority's."""
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(*request, "-subj", "/CN=Test CA", "-keyout", "ca.key", "-out", "ca.crt", cwd=folder)
        leaf = f"-subj /CN={host} -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
        files = "-CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt"
        run(*request, *leaf.split(), *files.split(), cwd=folder)
        data = {file: (folder / file).read_text() for file in ("ca.crt", "tls.crt", "tls.key")}
    put_secret(namespace, secret, data | more)
    return data["ca.crt"]


def put_secret(namespace: str, name: str, data: dict[str, str]) -> None:
    apply(namespace, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})


def new_gateway_certificate() -> None:
    authority = issue_certificate(SERVICE.split(":")[0], SYSTEM, "tls")
    shell("cat >/tmp/ca.crt", stdin=authority)


def every_replica_by_tls(path: str, pattern: str) -> None:
    for address in replicas():
        options = ["--cacert", "/tmp/ca.crt", "--connect-to", f"::{address}"]
        matches(call(path, *options, at=f"https://{SERVICE}"), pattern)


def an_upgrade_turns_on_tls_an_external_redis_and_namespaces() -> None:
    host, password = f"redis.{OTHER}.svc", "p@ss/w:rd#%"
    authority = issue_certificate(host, OTHER, "redis", password=password)
    put_secret(SYSTEM, "redis", {"ca.crt": authority, "password": password})
    image = pods("valkey")[0]["spec"]["containers"][0]["image"]
    server = Path(__file__).with_name("external-redis.yaml").read_text()
    kubectl(OTHER, "apply", "-f", "-", stdin=server.replace("VALKEY_IMAGE", image))
    new_gateway_certificate()
    values = {
        "gateway": {"tls": {"secretName": "tls"}},
        "redis": {
            "url": f"rediss://{host}:6379",
            "passwordSecret": {"name": "redis"},
            "caSecret": {"name": "redis"},
        },
        "watchNamespaces": ["shop"],
    }
    upgrade = ["--reset-then-reuse-values", "--wait", "--values=-"]
    run("helm", "upgrade", "toolgate", CHART, "-n", SYSTEM, *upgrade, stdin=json.dumps(values))
    kubectl(SYSTEM, "rollout", "status", "statefulset/toolgate-gateway", TIMEOUT)
    equal(pods("valkey"), [])


def tls_serves_agents_and_a_renewed_certificate_loads() -> None:
    url = f"https://{SERVICE}{ORDERS}"
    eventually(lambda: equal(get("shop", "gatepolicy/orders")["status"]["url"], url))
    every_replica_by_tls(f"{ORDERS}/tls", "^200")
    before = identities("gateway")
    new_gateway_certificate()
    # A change to a pod makes the kubelet refresh its volumes at once.
    kubectl(SYSTEM, "annotate", "pods", "-l", "app.kubernetes.io/component=gateway", "renewed=true")
    eventually(lambda: every_replica_by_tls(f"{ORDERS}/{time.time_ns()}", "^200"))
    equal(identities("gateway"), before)


def replicas_share_the_external_redis() -> None:
    limit_once("external")
    matches(call(f"{ORDERS}/external", "--cacert", "/tmp/ca.crt", at=f"https://{SERVICE}"), "^200")
    every_replica_by_tls(f"{ORDERS}/external", "^429 .*rate_limit")
    keys = kubectl(OTHER, "exec", "redis", "--", "valkey-cli", "--tls", "--insecure", "keys", "*")
    matches(keys, "toolgate:")


def other_namespaces_are_out_of_reach() -> None:
    operator = f"system:serviceaccount:{SYSTEM}:toolgate-operator"
    equal([can(operator, namespace, "list", "secrets") for namespace in ("shop", OTHER)], [True, False])
    eventually(lambda: every_replica_by_tls(f"/http/{OTHER}/open/health", "^404 .*not_found"))


def an_uninstall_keeps_what_a_reinstall_needs() -> None:
    def kept() -> list[str]:
        objects = get("shop", "gatepolicies,approvalrequests")["items"]
        objects += get(
            SYSTEM,
            "secret/toolgate-keys",
            "secret/toolgate-redis",
            "validatingadmissionpolicybinding/toolgate-decisions",
        )["items"]
        return [each["metadata"]["uid"] for each in objects + get(SYSTEM, "pvc")["items"]]

    name = hold("reinstall", "--cacert", "/tmp/ca.crt", at=f"https://{SERVICE}")
    before = kept()
    documented("Uninstall")
    eventually(lambda: equal(get(SYSTEM, "pods")["items"], []))
    equal(kept(), before)

    documented("Install")
    equal(kept(), before)
    wait_ready()
    eventually(lambda: matches(call(f"{ORDERS}/once"), "^429 .*rate_limit"))
    approve_and_run(name, "reinstall")


def the_audit_log_is_whole_after_all_that() -> None:
    run("toolgate", "audit", "verify", "--cluster", "-n", SYSTEM)
    shown = run("toolgate", "audit", "show", "--cluster", "-n", SYSTEM, "-o", "json")
    events = [json.loads(line) for line in shown.splitlines()]
    calls = [event for event in events if "call" in event]
    ran = [
        event for event in calls if event["call"].get("path") == "/refunds" and event["verdict"] == "ALLOW"
    ]
    approvers = {event["id"]: event["approval"]["by"] for event in ran}
    requests = get("shop", "approvalrequests")["items"]
    decided = [each["spec"]["decidedBy"] for each in requests if "decision" in each["spec"]]
    equal(sorted(approvers.values()), sorted(decided))
    # Each replica refused this once, before it was replaced three times.
    equal([event["verdict"] for event in calls if event["call"].get("path") == "/second"], ["BLOCK"] * 2)


def everything_can_be_removed() -> None:
    kubectl(SYSTEM, "delete", "namespace", "shop", OTHER, "--wait=false")
    documented("Uninstall")
    documented("Removing everything")
    equal(leftovers(), [])


def leftovers() -> list[str]:
    kinds = "namespaces,crd,clusterroles,clusterrolebindings,validatingadmissionpolicies"
    return re.findall(r"(?m)^.*toolgate(?!-test).*$", kubectl(SYSTEM, "get", kinds, "-o", "name"))


if __name__ == "__main__":
    if (
        found := leftovers()
        + kubectl(SYSTEM, "get", "namespace", "shop", OTHER, "--ignore-not-found", "-o", "name").split()
    ):
        sys.exit(f"this test needs a cluster without Toolgate, and would delete: {' '.join(found)}")
    try:
        run_steps(
            the_chart_installs_under_restricted_pod_security,
            the_api_server_accepts_every_option,
            the_documented_example_works,
            network_policies_select_the_right_pods,
            roles_allow_only_their_own_work,
            ready_means_that_every_replica_enforces_it,
            a_replica_that_lags_keeps_a_policy_from_ready,
            a_policy_follows_its_secret,
            a_broken_or_deleted_policy_touches_no_other,
            a_rolling_restart_loses_no_call_or_approval,
            a_standby_operator_takes_over,
            calls_and_approvals_go_on_without_the_operator,
            known_agents_go_on_without_the_api_server,
            the_failure_table_applies_while_valkey_is_down,
            an_upgrade_changes_the_crd_and_restarts_nothing,
            an_upgrade_turns_on_tls_an_external_redis_and_namespaces,
            tls_serves_agents_and_a_renewed_certificate_loads,
            replicas_share_the_external_redis,
            other_namespaces_are_out_of_reach,
            an_uninstall_keeps_what_a_reinstall_needs,
            the_audit_log_is_whole_after_all_that,
            everything_can_be_removed,
        )
    except Exception:
        describe()
        raise
