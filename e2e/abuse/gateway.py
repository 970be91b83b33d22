"""A running `toolgate serve`, its policies, and requests to it."""

import asyncio
import contextlib
import hashlib
import json
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from checks import ensure, until
from wire import JSON, Connection, Message, encode

KEYS = {"bot": "agt_" + "1" * 64, "other": "agt_" + "2" * 64}
CREDENTIAL = "stored-credential-of-the-upstream"


def policy(name: str, url: str, *rules: Mapping[str, object], **spec: object) -> str:
    """Admits both agents and every call, beside `rules`. Only the policy `mcp` speaks MCP."""
    everything = {"tools": ["*"], "prompts": ["*"]} if name == "mcp" else {"paths": ["/**"]}
    agents = [{"name": a, "keySha256": hashlib.sha256(key.encode()).hexdigest()} for a, key in KEYS.items()]
    upstream = {
        "protocol": "MCP" if name == "mcp" else "HTTP",
        "url": url,
        "auth": {"bearer": {"secretRef": {"name": "upstream", "key": "token"}}},
    }
    spec = {"upstream": upstream, "agents": agents, "rules": [{"name": "all", **everything}, *rules], **spec}
    kind = {"apiVersion": "toolgate.dev/v1alpha1", "kind": "GatePolicy", "metadata": {"name": name}}
    return f"---\n{json.dumps({**kind, 'spec': spec})}\n"


def request(line: str, body: object = b"", headers: Mapping[str, str] = {}, agent: str = "bot") -> Message:
    usual = {"host": "gateway.test", "agent-key": KEYS[agent], **(JSON if body != b"" else {})}
    return Message(f"{line} HTTP/1.1", {**usual, **headers}, encode(body))


def api(
    line: str, body: object = b"", headers: Mapping[str, str] = {}, agent: str = "bot", name: str = "api"
) -> Message:
    return request(line.replace(" ", f" /http/default/{name}", 1), body, headers, agent)


def mcp(method: str, params: object, headers: Mapping[str, str] = {}) -> Message:
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    accept = {"accept": "application/json, text/event-stream"}
    return request("POST /mcp/default/mcp", message, {**accept, **headers})


def tool(arguments: object, name: str = "t") -> Message:
    return mcp("tools/call", {"name": name, "arguments": arguments})


def envelope(url: str, key: str) -> Message:
    return request(
        "POST /proxy", {"targetUrl": url, "method": "POST", "intent": "Test", "idempotencyKey": key}
    )


class Gateway:
    def __init__(self, binary: Path, manifests: Path, data: Path, log: Path, flags: Sequence[str]) -> None:
        self.binary, self.data, self.log = binary, data, log
        self.port = 0
        self.is_killed = False
        self.connections: list[Connection] = []
        addresses = ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
        files = [f"--policy={manifests}", f"--data-dir={data}", "--secret=upstream/token=env:CREDENTIAL"]
        with log.open("wb") as output:
            # Two workers on any machine, so that a load means the same everywhere.
            self.process = subprocess.Popen(
                [str(binary), "serve", *addresses, *files, *flags],
                env={"CREDENTIAL": CREDENTIAL, "TOKIO_WORKER_THREADS": "2"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    async def started(self) -> None:
        def listens() -> bool:
            ensure(self.process.poll() is None, f"the gateway did not start: {self.log.read_text()}")
            found = re.search(r"for agents on http://127\.0\.0\.1:(\d+)\D", self.log.read_text())
            self.port = int(found[1]) if found else 0
            return bool(found)

        await until("the gateway to listen", listens)

    async def connect(self, narrow: bool = False) -> Connection:
        """On a narrow connection the kernel takes little of a reply off the gateway's hands."""
        connection = Connection(socket.socket())
        self.connections.append(connection)
        if narrow:
            connection.link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        await asyncio.get_running_loop().sock_connect(connection.link, ("127.0.0.1", self.port))
        return connection

    async def call(self, message: Message) -> Message:
        with contextlib.closing(await self.connect()) as connection:
            # A refusal can come before the body is sent.
            with contextlib.suppress(ConnectionError):
                await connection.send(message)
            return await connection.receive()

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs another `toolgate` command on this gateway's data folder."""
        return subprocess.run(
            [self.binary, *arguments],
            env={"TOOLGATE_DATA_DIR": str(self.data)},
            input="",
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )

    def peak_memory(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def hang_up(self) -> None:
        while self.connections:
            self.connections.pop().close()

    def kill(self) -> None:
        self.is_killed = True
        self.process.kill()
        self.process.wait()
