"""Measure an install's speed and size, and print them as a Markdown table."""

import argparse
import http.client
import json
import re
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from cluster import (
    READ,
    SYSTEM,
    TIMEOUT,
    Json,
    agent_token,
    describe,
    documented,
    kubectl,
    node_folder,
    pods,
    policy,
    processes,
)
from steps import Failed, equal, eventually

POLICIES = "/apis/toolgate.dev/v1alpha1/namespaces/shop/gatepolicies"


class Api:
    """The API server on one connection, without kubectl's start-up time."""

    def __init__(self) -> None:
        trust = ssl.create_default_context(cafile=node_folder() / "certs/apiserver.crt")
        self.connection = http.client.HTTPSConnection("10.250.0.1", 6443, context=trust)

    def apply(self, manifest: Json) -> None:
        path = f"{POLICIES}/{manifest['metadata']['name']}?fieldManager=bench"
        headers = {"Authorization": "Bearer admin", "Content-Type": "application/apply-patch+yaml"}
        self.connection.request("PATCH", path, json.dumps(manifest), headers)
        reply = self.connection.getresponse()
        body = reply.read()
        if reply.status >= 300:
            raise Failed(body.decode())


class Replica:
    """One gateway, on one connection."""

    def __init__(self, pod: Json, token: str) -> None:
        self.connection = http.client.HTTPConnection(pod["status"]["podIP"], 3000, timeout=60)
        self.headers = {"Agent-Key": token}

    def status(self, name: str) -> int:
        self.connection.request("GET", f"/http/shop/{name}/health?n={time.time_ns()}", headers=self.headers)
        reply = self.connection.getresponse()
        reply.read()
        return reply.status

    def wait_for(self, name: str, status: int) -> None:
        eventually(lambda: equal(self.status(name), status), pause=0.002)


def replicas() -> list[Replica]:
    token = agent_token()
    return [Replica(pod, token) for pod in pods("gateway")]


def row(figure: str, value: str) -> None:
    print(f"| {figure} | {value} |", flush=True)


def spread(seconds: list[float]) -> str:
    ordered = sorted(seconds)
    p50, p99 = (1000 * ordered[int(len(ordered) * share)] for share in (0.5, 0.99))
    return f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, of {len(ordered):,}"


def memory(when: str) -> None:
    for figure, name in (
        ("gateway", "toolgate"),
        ("operator", "toolgate-operator"),
        ("Valkey", "valkey-server"),
    ):
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in processes(name))
        sizes = [f"{int(size) / 1024:.1f} MiB" for size in re.findall(r"VmRSS:\s+(\d+)", statuses)]
        row(f"Resident memory of each {figure}, {when}", ", ".join(sizes))


def idle(seconds: int) -> None:
    log = node_folder() / "operator-writes.jsonl"
    time.sleep(5)
    seen = len(log.read_text().splitlines())
    time.sleep(seconds)
    written = [json.loads(line)["objectRef"] for line in log.read_text().splitlines()[seen:]]
    renewals = sum(
        (each["resource"], each.get("name")) == ("leases", "toolgate-operator") for each in written
    )
    row(
        f"API writes of the idle operators in {seconds} s",
        f"{len(written) - renewals}, and {renewals} renewals of the leader's Lease",
    )
    memory("idle with one policy")


def enforcement(edits: int) -> None:
    api, gateways, times = Api(), replicas(), []
    for n in range(edits + 1):
        allow = n % 2 == 0
        start = time.perf_counter()
        api.apply(policy("edited", [READ[0] | {"allow": allow}], path=""))
        for gateway in gateways:
            gateway.wait_for("edited", 200 if allow else 403)
        times.append(time.perf_counter() - start)
    row("From sending an edit until every replica enforces it", spread(times[1:]))


def pod_start() -> float:
    """Timed from containerd's log, since Kubernetes keeps a pod's times in whole seconds."""
    pod = "pod/toolgate-gateway-1"
    kubectl(SYSTEM, "delete", pod)
    eventually(lambda: kubectl(SYSTEM, "wait", pod, "--for=condition=Ready", TIMEOUT), pause=0.05)
    ready = time.time()
    log = (node_folder() / "containerd.log").read_text()
    begun = re.findall(r'time="([^"]+)".*"RunPodSandbox for [^}]*Name:toolgate-gateway-1,[^}]*}"', log)[-1]
    return ready - datetime.fromisoformat(begun).timestamp()


def latency_during(work: Callable[[], None]) -> list[float]:
    """The times of calls, 100 a second at most, that take turns on the replicas."""
    gateways, done, times = replicas(), threading.Event(), list[float]()
    for gateway in gateways:
        gateway.wait_for("steady", 200)

    def call() -> None:
        while not done.wait(0.01):
            start = time.perf_counter()
            equal(gateways[len(times) % len(gateways)].status("steady"), 200)
            times.append(time.perf_counter() - start)

    with ThreadPoolExecutor() as pool:
        calls = pool.submit(call)
        try:
            work()
        finally:
            done.set()
        calls.result()
    return times


def many_policies(count: int) -> None:
    def create(n: int) -> None:
        rules = [
            {
                "name": f"r{r}",
                "methods": ["POST"],
                "paths": [f"/p{n}/r{r}/*"],
                "constraints": [f"int(args.amount) < {n + r}"],
            }
            for r in range(19)
        ]
        api.apply(policy(f"many-{n}", READ + rules, path=""))

    def converge() -> None:
        start = time.perf_counter()
        for n in range(count):
            create(n)
        applied = time.perf_counter() - start
        for gateway in replicas():
            gateway.wait_for(f"many-{count - 1}", 200)
        eventually(lambda: equal(unready(), 0), pause=1)
        ready = time.perf_counter() - start
        row(
            f"{count:,} policies of 20 rules, from sending the first until all are Ready",
            f"{ready:.1f} s, of which {applied:.1f} s to send them",
        )

    def unready() -> int:
        lines = kubectl("shop", "get", "gatepolicies", "--no-headers").splitlines()
        return sum(line.split().count("True") < 2 for line in lines)

    api = Api()
    api.apply(policy("steady", READ, path=""))
    before = latency_during(lambda: time.sleep(5))
    during = latency_during(converge)
    after = latency_during(lambda: time.sleep(5))
    for when, times in (("before", before), ("meanwhile", during), ("afterwards", after)):
        row(f"A call, upstream included, {when}", spread(times))
    memory("with those policies")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=200, help="policy edits to time")
    parser.add_argument("--policies", type=int, default=1000, help="policies to create at once")
    parser.add_argument("--starts", type=int, default=5, help="pod starts to time")
    parser.add_argument("--idle", type=int, default=60, help="seconds to watch the idle operators")
    options = parser.parse_args()

    documented("Install")
    kubectl("shop", "apply", "-f", "examples/cluster/quickstart.yaml")
    kubectl("shop", "wait", "--for=condition=Ready", "gatepolicy/orders", "pod/orders", TIMEOUT)
    print("| Figure | Measured |\n|---|---|")
    row("Image, uncompressed", f"{(node_folder() / 'toolgate.tar').stat().st_size / 1e6:.1f} MB")
    idle(options.idle)
    starts = [pod_start() for _ in range(options.starts)]
    row(
        "From the node starting a gateway's pod until it is Ready",
        f"{min(starts):.1f} to {max(starts):.1f} s, of {len(starts)}",
    )
    enforcement(options.edits)
    many_policies(options.policies)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        describe()
        raise
