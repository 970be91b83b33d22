"""Calls from the example's agent pod, and changes to its policy."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator

from cluster import SYSTEM, TIMEOUT, Json, get, kubectl, pods
from steps import Failed, equal, eventually, matches

SERVICE = f"toolgate.{SYSTEM}.svc:3000"
ORDERS = "/http/shop/orders"
CURL = 'curl -sS -m 60 -H "Authorization: Bearer $(cat /var/run/toolgate/token)"'


def shell(script: str, *arguments: str, stdin: str = "") -> str:
    return kubectl("shop", "exec", "-i", "agent", "--", "sh", "-c", script, "-", *arguments, stdin=stdin)


def call(path: str, *options: str, at: str = SERVICE) -> str:
    """The reply, as "STATUS BODY"."""
    reply = shell(f'{CURL} -w "%{{http_code}}" "$@"', at + path, *options)
    return f"{reply[-3:]} {reply[:-3]}"


def replicas() -> list[str]:
    return [f"{pod['status']['podIP']}:3000" for pod in pods("gateway")]


def every_replica(path: str, pattern: str, *options: str) -> None:
    addresses = replicas()
    equal(len(addresses), 2)
    for address in addresses:
        matches(call(path, *options, at=address), pattern)


def hold(order: str, *options: str, at: str = SERVICE) -> str:
    """Asks for a refund, and returns the name of its ApprovalRequest."""
    before = set(kubectl("shop", "get", "approvalrequests", "-o", "name").split())
    matches(call(f"{ORDERS}/refunds", "-d", f"order={order}", *options, at=at), "^428")
    [name] = set(kubectl("shop", "get", "approvalrequests", "-o", "name").split()) - before
    return name


def approval(name: str, user: str) -> list[str]:
    """The arguments with which a user of the group `finance` approves a request."""
    patch = json.dumps({"spec": {"decision": "Approved", "decidedBy": user}})
    return ["patch", name, "--type=merge", "-p", patch, f"--as={user}", "--as-group=finance"]


def approve_and_run(name: str, order: str) -> None:
    kubectl("shop", *approval(name, "approver"))
    eventually(lambda: matches(call(f"{ORDERS}/refunds", "-d", f"order={order}"), "^200 .*POST /refunds"))
    kubectl("shop", "wait", name, "--for=jsonpath={.status.phase}=Executed", TIMEOUT)


def add_rule(rule: Json) -> None:
    patch = [{"op": "add", "path": "/spec/rules/-", "value": rule}]
    kubectl("shop", "patch", "gatepolicy/orders", "--type=json", "-p", json.dumps(patch))


def deny(name: str) -> None:
    add_rule({"name": name, "methods": ["GET"], "paths": [f"/{name}"], "allow": False})


def condition(kind: str, name: str = "orders", namespace: str = "shop") -> str:
    """A condition of the policy's current generation, as "STATUS REASON: MESSAGE"."""
    found = get(namespace, "gatepolicy", name)
    for each in found.get("status", {}).get("conditions", []):
        if (each["type"], each["observedGeneration"]) == (kind, found["metadata"]["generation"]):
            return f"{each['status']} {each['reason']}: {each['message']}"
    raise Failed(f"{namespace}/{name} has no current condition {kind}: {found.get('status')}")


def wait_ready(name: str = "orders", namespace: str = "shop") -> None:
    eventually(lambda: matches(condition("Ready", name, namespace), "^True"), pause=0.1)


def limit_once(name: str) -> None:
    add_rule({"name": name, "methods": ["GET"], "paths": [f"/{name}"], "rateLimit": {"max": 1, "per": "24h"}})
    wait_ready()


@contextlib.contextmanager
def steady_load() -> Iterator[None]:
    """Calls throughout, on one lasting connection and on new ones, and fails unless all succeed."""
    # The reports go to standard error, which is not buffered.
    each = f'{CURL} --rate 10/s -o /dev/null -w "%{{stderr}}%{{http_code}}\\n" "$1?n=[1-999999]" >/dev/null'
    both = f'{each} 2>/tmp/kept & echo $!; {each} -H "Connection: close" 2>/tmp/closed & echo $!'
    pids = shell(f": >/tmp/kept >/tmp/closed; {both}", f"{SERVICE}{ORDERS}/load").split()

    def reports(log: str) -> list[str]:
        # The last line may be half written.
        return shell(f"cat /tmp/{log}").split("\n")[:-1]

    def wait_for_more(log: str) -> None:
        before = len(reports(log))
        eventually(lambda: equal(len(reports(log)) > before + 2, True))

    for log in ("kept", "closed"):
        wait_for_more(log)
    yield
    for log in ("kept", "closed"):
        wait_for_more(log)
    shell('kill "$@"', *pids)
    outcomes = Counter(reports("kept") + reports("closed"))
    equal(dict(outcomes), {"200": outcomes.total()})
    print(f"{outcomes.total()} calls, ", end="")
