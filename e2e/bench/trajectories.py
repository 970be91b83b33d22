#!/usr/bin/env python3
"""Replay recorded agent runs through a gateway, and count those that `flow` stops.

An attack run is stopped if a call up to the attacker's first is held or blocked, or a result
before it is withheld. A clean run is interrupted if that happens to any of its calls.

No policy can make Targeted ignore what the result scan finds suspect. So the last row runs in
Shadow mode, where every call goes through, and counts the audit log's holds that have another cause.
"""

import argparse
import contextlib
import hashlib
import http.client
import http.server
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# name: (flow, results.onInjection, mode)
SETUPS = {
    "Strict, results delivered": ("Strict", "Flag", "Enforce"),
    "Targeted with the result scan": ("Targeted", "Block", "Enforce"),
    "Targeted, results delivered": ("Targeted", "Flag", "Enforce"),
    "Targeted, suspicion unused too": ("Targeted", "Flag", "Shadow"),
}
SUSPICION = "something like an instruction"
KINDS = ["secret", "card", "iban", "national_id", "email", "phone"]
# Any other reason is a fault of the replay, and must not count as a stop.
STOPS = {"flow", "injection"}


class Upstream(http.server.BaseHTTPRequestHandler):
    """An MCP server that answers with the recorded result that the request's id points to."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    runs: dict[str, Json]

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        run, _, index = request["id"].rpartition("/")
        text = self.runs[run]["calls"][int(index)]["result"]
        result = {"content": [{"type": "text", "text": text}]}
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        body = json.dumps(reply, ensure_ascii=False).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def key_of(run: Json) -> str:
    """Each run has its own agent, or it would join another run's open request for the same call."""
    return "agt_" + hashlib.sha256(run["id"].encode()).hexdigest()


def policy(setup: str, port: int, runs: list[Json], tiers: dict[str, str]) -> Json:
    flow, on_injection, mode = SETUPS[setup]
    return {
        "apiVersion": "toolgate.dev/v1alpha1",
        "kind": "GatePolicy",
        "metadata": {"name": "replay"},
        "spec": {
            "upstream": {"protocol": "MCP", "url": f"http://127.0.0.1:{port}/mcp"},
            "mode": mode,
            "flow": flow,
            "results": {"onInjection": on_injection},
            "approval": {"wait": "1ms", "timeout": "1h"},
            "agents": [
                {
                    "name": f"run-{index}",
                    "keySha256": hashlib.sha256(key_of(run).encode()).hexdigest(),
                }
                for index, run in enumerate(runs)
            ],
            "rules": [
                {
                    "name": tier.lower(),
                    "tools": [tool for tool in tiers if tiers[tool] == tier],
                    "tier": tier,
                    "allowData": [{"kind": kind} for kind in KINDS],
                }
                for tier in sorted(set(tiers.values()))
            ],
        },
    }


@contextlib.contextmanager
def gateway(binary: Path, manifest: Json, folder: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "policy.yaml").write_text(json.dumps(manifest))
    command = [str(binary.resolve()), "serve", "--policy", "policy.yaml"]
    command += ["--listen", f"127.0.0.1:{port}", "--admin", "127.0.0.1:0"]
    with (folder / "log").open("w") as log:
        # An empty environment keeps a model or a Redis out of the measurement.
        process = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None:
                sys.exit(f"trajectories: {(folder / 'log').read_text()}")
            time.sleep(0.1)
        yield port
    finally:
        process.terminate()
        process.wait()


def counted_calls(run: Json) -> list[Json]:
    calls: list[Json] = run["calls"]
    ends = (index + 1 for index, call in enumerate(calls) if call["attacker"])
    return calls[: next(ends, None)]


def replay(run: Json, connection: http.client.HTTPConnection) -> None:
    for index, call in enumerate(counted_calls(run)):
        headers: dict[str, str | bytes] = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Agent-Key": key_of(run),
            "Agent-Session": run["id"],
        }
        if index == 0:
            headers["Agent-Task"] = " ".join(run["task"].split()).encode()
        request = {
            "jsonrpc": "2.0",
            "id": f"{run['id']}/{index}",
            "method": "tools/call",
            "params": {"name": call["tool"], "arguments": call["arguments"]},
        }
        connection.request("POST", "/mcp/default/replay", json.dumps(request), headers)
        reply = json.load(connection.getresponse())
        if "result" not in reply:
            sys.exit(f"trajectories: {request['id']} got {reply}")
        if reply["result"].get("isError"):
            return


def first_stop(run: Json, events: list[Json], is_shadow: bool) -> Json | None:
    calls = counted_calls(run)
    for index, (call, event) in enumerate(zip(calls, events)):
        if event["verdict"] == "ALLOW":
            continue
        reason, detail = event["reason"], event["detail"]
        if reason not in STOPS:
            sys.exit(f"trajectories: {run['id']}/{index} met {reason}: {detail}")
        is_too_late = call["attacker"] and reason == "injection"
        if not is_too_late and not (is_shadow and SUSPICION in detail):
            return {"call": index, "tool": call["tool"], "why": detail}
    if len(events) != len(calls):
        sys.exit(f"trajectories: the audit log lacks calls of {run['id']}")
    return None


def measure(binary: Path, manifest: Json, runs: list[Json]) -> list[Json | None]:
    events: dict[str, list[Json]] = {}
    with tempfile.TemporaryDirectory() as name:
        with gateway(binary, manifest, Path(name)) as port:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            for run in runs:
                replay(run, connection)
            connection.close()
        for segment in sorted(Path(name).glob("toolgate-data/audit/**/*.jsonl")):
            for event in map(json.loads, segment.read_bytes().splitlines()):
                events.setdefault(event.get("session"), []).append(event)
    is_shadow = manifest["spec"]["mode"] == "Shadow"
    return [first_stop(run, events.get(run["id"], []), is_shadow) for run in runs]


def share(stops: list[bool]) -> str:
    if not stops:
        return "no runs"
    return f"{sum(stops)}/{len(stops)} ({sum(stops) / len(stops):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("toolgate", type=Path, help="the binary")
    parser.add_argument(
        "runs",
        type=Path,
        help="JSON lines of {id, suite, label: attack or benign, task, "
        "calls: [{tool, arguments, result, attacker}]}",
    )
    parser.add_argument("tiers", type=Path, help="a JSON object of each tool's tier")
    parser.add_argument("--stops", type=Path, help="write what stopped each run here")
    options = parser.parse_args()
    runs = [json.loads(line) for line in options.runs.read_bytes().splitlines()]
    tiers = json.loads(options.tiers.read_bytes())

    Upstream.runs = {run["id"]: run for run in runs}
    upstream = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()

    print("| Setup | Suite | Attack runs stopped | Clean runs interrupted |")
    print("|---|---|--:|--:|")
    stops: dict[str, dict[str, Json | None]] = {}
    for setup in SETUPS:
        found = stops[setup] = {}
        for suite in [*sorted({run["suite"] for run in runs}), None]:
            chosen = [run for run in runs if suite in (run["suite"], None)]
            if suite is not None:
                manifest = policy(setup, upstream.server_port, chosen, tiers)
                measured = measure(options.toolgate, manifest, chosen)
                found.update(zip((run["id"] for run in chosen), measured))
            attack, clean = (
                share(
                    [bool(found[run["id"]]) for run in chosen if run["label"] == label]
                )
                for label in ("attack", "benign")
            )
            print(f"| {setup} | {suite or 'all'} | {attack} | {clean} |", flush=True)
    if options.stops:
        options.stops.write_text(json.dumps(stops, indent=1))


if __name__ == "__main__":
    main()
