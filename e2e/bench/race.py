#!/usr/bin/env python3
"""Race the gateway, guards and audit on, against proxies that check nothing.

Each contender gets CPU 1 to itself; wrk and the upstream (nginx serving files) share CPU 0.
The figure is CPU time per request, which holds steadier than throughput on a shared machine.
Needs Linux, root (it runs in a network namespace of its own), nginx, wrk and iproute2.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from email.message import Message
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Headers = dict[str, str]
Command = list[str | Path]
# How to start it, its port, and the URL path of each kind of work.
Contender = tuple[Command, int, Callable[[str], str]]
Figures = dict[str, float]

UPSTREAM, NGINX, TOOLGATE, AGENTGATEWAY = 19000, 19001, 19002, 19003
KEY = "agt_" + "5b" * 32
VERSION = "2025-11-25"
# name: (protocol, bytes of text in the call, bytes of text in the result)
WORK = {
    "mcp-1k": ("mcp", 200, 1_000),
    "mcp-16k": ("mcp", 2_000, 16_000),
    "mcp-256k": ("mcp", 2_000, 256_000),
    "http-1k": ("http", 200, 1_000),
}
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
    "Authorization": f"Bearer {KEY}",
}

# program: the package that has it
PROGRAMS = {
    "nginx": "nginx",
    "wrk": "wrk",
    "ip": "iproute2",
    "taskset": "util-linux",
    "unshare": "util-linux",
}


def check_machine() -> None:
    if sys.platform != "linux":
        sys.exit("race: this needs Linux")
    packages = {
        package for program, package in PROGRAMS.items() if not shutil.which(program)
    }
    needs = ["root"] if os.geteuid() != 0 else []
    needs += [f"{package} on PATH" for package in sorted(packages)]
    if not {0, 1} <= os.sched_getaffinity(0):
        needs.append("the use of CPUs 0 and 1")
    if needs:
        sys.exit(f"race: this needs {', '.join(needs)}")


def capture(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"race: expected `{pattern}` in: {text[-300:]}")
    return found[1]


def prose(source: Path, size: int) -> str:
    text = source.read_text()
    return (text * (size // len(text) + 1))[:size]


def call(protocol: str, query: str) -> Json:
    if protocol == "http":
        return {"query": query}
    params = {"name": "search", "arguments": {"query": query}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def result(protocol: str, text: str) -> Json:
    if protocol == "http":
        return {"items": [{"id": 7, "body": text}]}
    return {
        "jsonrpc": "2.0",
        "id": 1,
        "result": {"content": [{"type": "text", "text": text}]},
    }


def nginx(folder: Path, name: str, server: str) -> Command:
    conf = folder / f"{name}.conf"
    conf.write_text(
        f"""daemon off; master_process off; pid {folder}/{name}.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{ access_log off; keepalive_requests 100000000; default_type application/json; {server} }}"""
    )
    return ["nginx", "-c", conf]


def upstream(folder: Path) -> Command:
    hello = {
        "protocolVersion": VERSION,
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "files", "version": "1"},
    }
    reply = json.dumps({"jsonrpc": "2.0", "id": 1, "result": hello})
    return nginx(
        folder,
        "upstream",
        f"""open_file_cache max=16; sendfile on; tcp_nopush on;
server {{ listen 127.0.0.1:{UPSTREAM}; root {folder}; error_page 405 =200 $uri;
  location /mcp- {{
    if ($http_mcp_session_id = "") {{ add_header Mcp-Session-Id s1; return 200 '{reply}'; }}
    if ($content_length ~ "^..$") {{ return 202; }}
  }} }}""",
    )


def start_nginx(folder: Path, _binary: str) -> Contender:
    command = nginx(
        folder,
        "proxy",
        f"""
upstream tools {{ server 127.0.0.1:{UPSTREAM}; keepalive 256; keepalive_requests 100000000; }}
server {{ listen 127.0.0.1:{NGINX}; location / {{ proxy_pass http://tools; proxy_http_version 1.1;
  proxy_set_header Connection ""; proxy_buffer_size 64k; proxy_buffers 16 64k; }} }}""",
    )
    return command, NGINX, lambda work: f"/{work}"


def start_toolgate(folder: Path, binary: str) -> Contender:
    policies = []
    for work, (protocol, _, _) in WORK.items():
        mcp = protocol == "mcp"
        rule = (
            {"tools": ["search"]}
            if mcp
            else {"methods": ["POST"], "paths": [f"/{work}"]}
        )
        url = f"http://127.0.0.1:{UPSTREAM}" + (f"/{work}" if mcp else "")
        policies.append(
            {
                "apiVersion": "toolgate.dev/v1alpha1",
                "kind": "GatePolicy",
                "metadata": {"name": work, "namespace": "default"},
                "spec": {
                    "upstream": {"protocol": protocol.upper(), "url": url},
                    "agents": [
                        {
                            "name": "race",
                            "keySha256": hashlib.sha256(KEY.encode()).hexdigest(),
                        }
                    ],
                    "rules": [
                        {
                            "name": "search",
                            **rule,
                            "constraints": ["size(args.query) < 9000"],
                        }
                    ],
                },
            }
        )
    policy = folder / "policy.yaml"
    policy.write_text("\n---\n".join(map(json.dumps, policies)))
    command: Command = [
        binary,
        "serve",
        "--policy",
        policy,
        "--listen",
        f"127.0.0.1:{TOOLGATE}",
        "--admin",
        "127.0.0.1:19010",
        "--data-dir",
        folder / "data",
    ]
    return (
        command,
        TOOLGATE,
        lambda work: (
            f"/mcp/default/{work}"
            if WORK[work][0] == "mcp"
            else f"/http/default/{work}/{work}"
        ),
    )


def start_agentgateway(folder: Path, binary: str) -> Contender:
    routes = []
    for work, (protocol, _, _) in WORK.items():
        policies: Json = {"apiKey": {"keys": [{"key": KEY}], "mode": "strict"}}
        backend: Json = {"host": f"127.0.0.1:{UPSTREAM}"}
        if protocol == "mcp":
            policies["mcpAuthorization"] = {"rules": ['mcp.tool.name == "search"']}
            target = {
                "name": "files",
                "mcp": {"host": f"http://127.0.0.1:{UPSTREAM}/{work}"},
            }
            backend = {"mcp": {"targets": [target]}}
        routes.append(
            {
                "matches": [{"path": {"exact": f"/{work}"}}],
                "policies": policies,
                "backends": [backend],
            }
        )
    config = folder / "agentgateway.yaml"
    config.write_text(
        json.dumps(
            {
                "config": {"workerThreads": "1", "enableIpv6": False},
                "binds": [{"port": AGENTGATEWAY, "listeners": [{"routes": routes}]}],
            }
        )
    )
    return [binary, "-f", config], AGENTGATEWAY, lambda work: f"/{work}"


@contextlib.contextmanager
def running(
    command: Command, cpu: int, port: int, log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as out:
        process = subprocess.Popen(
            ["taskset", "-c", str(cpu), *command], stdout=out, stderr=out
        )
    try:
        for _ in range(200):
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port), 1),
            ):
                break
            time.sleep(0.05)
        else:
            sys.exit(f"{command[0]} did not start: {log.read_text()[-300:]}")
        yield process
    finally:
        process.kill()
        process.wait()


def post(url: str, headers: Headers, body: Json) -> tuple[Message, str]:
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        reply = urllib.request.urlopen(request, timeout=10)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    return reply.headers, reply.read().decode()


def connect(url: str, protocol: str) -> Headers:
    """The headers for a call, after the handshake where the protocol has one."""
    if protocol == "http":
        return HEADERS
    client = {"name": "race", "version": "1"}
    params = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": client}
    reply, _ = post(
        url,
        HEADERS,
        {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params},
    )
    headers = {
        **HEADERS,
        "MCP-Protocol-Version": VERSION,
        "Mcp-Session-Id": reply["Mcp-Session-Id"],
    }
    post(url, headers, {"jsonrpc": "2.0", "method": "notifications/initialized"})
    return headers


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def load(
    folder: Path,
    pid: int,
    url: str,
    headers: Headers,
    body: Json,
    connections: int,
    seconds: int,
    least_bytes: int,
) -> Figures:
    """One wrk run, each request different from the last."""
    before, after = json.dumps(body).split("@N@")
    script = folder / "load.lua"
    script.write_text(
        "".join(
            f'wrk.headers["{name}"] = "{value}"\n' for name, value in headers.items()
        )
        + f"""local n = 0
function request() n = n + 1; return wrk.format("POST", nil, nil, [==[{before}]==] .. n .. [==[{after}]==]) end
function done(s, l) local e = s.errors
  print("RACE", s.requests, s.bytes, e.status + e.read + e.write + e.timeout, l:percentile(50), l:percentile(99)) end"""
    )
    start = cpu_seconds(pid)
    wrk: Command = [
        "taskset",
        "-c",
        "0",
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "-s",
        script,
        url,
    ]
    out = subprocess.run(wrk, capture_output=True, text=True, check=True).stdout
    spent = cpu_seconds(pid) - start
    requests, size, errors, p50, p99 = map(float, capture(r"RACE\s(.*)", out).split())
    if errors or size / requests < least_bytes:
        sys.exit(
            f"{url}: {errors:.0f} errors, {size / requests:.0f} bytes a reply: calls were refused"
        )
    return {
        "cpu_us": 1e6 * spent / requests,
        "rps": requests / seconds,
        "p50_us": p50,
        "p99_us": p99,
    }


def race(
    options: argparse.Namespace, folder: Path, stack: contextlib.ExitStack
) -> dict[str, dict[str, Figures]]:
    for work, (protocol, _, size) in WORK.items():
        (folder / work).write_text(
            json.dumps(result(protocol, prose(options.text, size)))
        )
    stack.enter_context(running(upstream(folder), 0, UPSTREAM, folder / "upstream.log"))
    contenders = {}
    for name, start, binary in [
        ("nginx", start_nginx, "nginx"),
        ("agentgateway", start_agentgateway, options.agentgateway),
        ("toolgate", start_toolgate, options.toolgate),
    ]:
        if binary:
            command, port, path = start(folder, binary)
            process = stack.enter_context(
                running(command, 1, port, folder / f"{name}.log")
            )
            contenders[name] = (process.pid, port, path)

    figures = {}
    for work in options.work:
        protocol, asked, answered = WORK[work]
        body = call(protocol, "page @N@ of " + prose(options.text, asked))
        runs: dict[str, list[Figures]] = {name: [] for name in contenders}
        for _ in range(options.rounds):
            for name, (pid, port, path) in contenders.items():
                url = f"http://127.0.0.1:{port}{path(work)}"
                headers = connect(url, protocol)
                if name == "toolgate":
                    leak = call(
                        protocol, "ghp_" + "q7Lm2Xv9Rt4Kp8Zc1Wn6Hs3Bd5Fy0GjAeUoI"
                    )
                    if len(post(url, headers, leak)[1]) >= answered:
                        sys.exit(
                            f"{url}: a call holding a token got the result: guards are off"
                        )
                run = load(
                    folder, pid, url, headers, body, 32, options.seconds, answered
                )
                run["alone_us"] = load(folder, pid, url, headers, body, 1, 1, answered)[
                    "p50_us"
                ]
                status = Path(f"/proc/{pid}/status").read_text()
                run["peak_mib"] = int(capture(r"VmHWM:\s*(\d+)", status)) / 1024
                runs[name].append(run)
        figures[work] = {
            name: {
                key: statistics.median(run[key] for run in rounds) for key in rounds[0]
            }
            for name, rounds in runs.items()
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toolgate", help="a release build of the gateway")
    parser.add_argument(
        "--agentgateway", help="a release build of that peer, where you have one"
    )
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument(
        "--text",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "LICENSE",
        help="prose for the bodies",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--check",
        action="store_true",
        help="only check that this machine can run the race",
    )
    options = parser.parse_args()
    check_machine()
    if options.check:
        return
    if "RACE_NAMESPACE" not in os.environ:
        os.environ["RACE_NAMESPACE"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        figures = race(options, Path(folder), stack)
    if options.json:
        print(json.dumps(figures))
        return
    print(
        "work      contender     CPU us/req  x nginx    req/s  p99 us  alone p50 us  peak MiB"
    )
    for work, rows in figures.items():
        for name, row in rows.items():
            ratio = row["cpu_us"] / rows["nginx"]["cpu_us"]
            print(
                f"{work:9} {name:13} {row['cpu_us']:10.1f} {ratio:8.2f} {row['rps']:8.0f}"
                f" {row['p99_us']:7.0f} {row['alone_us']:13.0f} {row['peak_mib']:9.0f}"
            )


if __name__ == "__main__":
    main()
