"""Steps that upgrade, reconfigure and remove the install."""

import json
import re
import shutil
import tempfile
import time
from pathlib import Path

from agent import ORDERS, SERVICE, approve_and_run, call, hold, limit_once, replicas, shell, wait_ready
from cluster import OTHER, SYSTEM, TIMEOUT, apply, can, documented, get, identities, kubectl, leftovers, pods
from steps import CHART, ROOT, equal, eventually, matches, run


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
    shell('printf %s "$1" >/tmp/ca.crt', authority)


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

    def path() -> str:
        return f"{ORDERS}/external?n={time.time_ns()}"

    # Since the API server's outage, Kubernetes may still be catching up on both Services' endpoints.
    eventually(lambda: matches(call(path(), "--cacert", "/tmp/ca.crt", at=f"https://{SERVICE}"), "^200"))
    eventually(lambda: every_replica_by_tls(path(), "^429 .*rate_limit"))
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
