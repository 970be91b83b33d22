"""Steps that compare a policy's status with what the gateways do."""

import time

from agent import ORDERS, condition, deny, every_replica, wait_ready
from cluster import OTHER, READ, SYSTEM, TIMEOUT, Json, apply, frozen, identities, kubectl, policy, processes
from steps import equal, eventually, matches


def ready_means_that_every_replica_enforces_it() -> None:
    for name in ("first", "second", "third"):
        deny(name)
        wait_ready()
        every_replica(f"{ORDERS}/{name}", "^403 .*denied")


def a_replica_that_lags_keeps_a_policy_from_ready() -> None:
    with frozen(processes("toolgate")[0]):
        deny("lagging")
        eventually(lambda: matches(condition("Ready"), "^False RollingOut: 1 of 2"))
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
